//! Shaders that copy bytes between buffers: into and out of a loop's body, and into states.

use nnbake_compiler::ir::{ElementType, Size};
use nnbake_gpu::limits::MAX_BINDINGS;
use nnbake_gpu::plan::Plan;

use crate::shader::{Binding, BufferContents, Shader, ShaderBuilder, VEC4_BYTES};
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

/// Each move has two bindings, and a [`Role`] has up to two.
pub const MOVES_PER_SHADER: usize = MAX_BINDINGS / 2 - 1;

const WORD_BYTES: usize = 4;

/// One of the plan's buffers, and the most bytes of the tensor in it.
#[derive(Clone, Copy)]
pub struct Place {
    pub buffer: usize,
    pub bytes: usize,
}

pub struct Move {
    pub source: Place,
    pub target: Place,
    /// How many it copies.
    pub bytes: Size,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    /// The source has a slice for each iteration.
    FromSlice,
    /// The target has.
    ToSlice,
}

/// What a shader does beside its moves. A counter is a buffer with the number of an iteration.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Plain,
    /// Sets a counter to 0.
    Start {
        counter: usize,
    },
    /// Takes its slices by `counter`, and writes that plus `increment` to `next`. Those are two
    /// buffers, since other workgroups may still have to read the first.
    Iterate {
        counter: usize,
        next: usize,
        increment: u32,
        /// The loop's count, if it starts from the last slice.
        reversed_count: Option<&'a Size>,
    },
    /// Does nothing if a layer has failed.
    Store,
}

/// No buffer may be both a source and a target.
pub fn shader(moves: &[Move], role: Role<'_>) -> Shader<'static> {
    let mut shader = ShaderBuilder::new("move");
    let mut bind = |name: &str, place: Place, is_written| {
        shader.bind(Binding {
            name: name.to_owned(),
            contents: BufferContents::Buffer(place.buffer),
            element: ElementType::U32,
            count: place.bytes.div_ceil(WORD_BYTES).max(1),
            is_written,
        });
    };
    for (number, copy) in moves.iter().enumerate() {
        bind(&format!("source{number}"), copy.source, false);
        bind(&format!("target{number}"), copy.target, true);
    }
    let word = |buffer| Place {
        buffer,
        bytes: WORD_BYTES,
    };
    let prelude = match role {
        Role::Plain => String::new(),
        Role::Start { counter } => {
            bind("counter", word(counter), true);
            "if index == 0 { set_counter_at(0, 0); }".to_owned()
        }
        Role::Iterate {
            counter,
            next,
            increment,
            reversed_count,
        } => {
            bind("counter", word(counter), false);
            bind("next", word(next), true);
            let slice = match reversed_count {
                Some(count) => format!("{} - 1 - counter_at(0)", wgsl(count)),
                None => "counter_at(0)".to_owned(),
            };
            format!(
                "if index == 0 {{ set_next_at(0, counter_at(0) + {increment}); }}
                let slice = {slice};"
            )
        }
        Role::Store => {
            bind("status", word(Plan::STATUS), false);
            "if status_at(0) != 0 { return; }".to_owned()
        }
    };

    let mut invocations = Size::ONE;
    shader.code.block("fn compute(index: u32)", |code| {
        code.lines(&prelude);
        for (number, copy) in moves.iter().enumerate() {
            invocations = invocations.most(&copy.write(code, number));
        }
    });
    shader.for_each_index("compute", invocations)
}

impl Move {
    /// Writes an invocation's share, in the widest unit that slices start at. Gives the number of
    /// invocations that have one.
    fn write(&self, code: &mut Code, number: usize) -> Size {
        let starts_at =
            |unit: usize| self.part == Part::Whole || self.bytes.div_exact(&unit.into()).is_some();
        let (unit, accessor) = if starts_at(VEC4_BYTES) {
            (VEC4_BYTES, "quad")
        } else if starts_at(WORD_BYTES) {
            (WORD_BYTES, "at")
        } else {
            return self.write_bytewise(code, number);
        };
        let units = self.bytes.div_ceil(unit as i64);
        let in_slice = format!("slice * {} + index", wgsl(&units));
        let [from, to] = self.on_sliced_side(&in_slice, "index");
        emit!(
            code,
            "if index < {} {{ set_target{number}_{accessor}({to}, source{number}_{accessor}({from})); }}",
            wgsl(&units)
        );
        units
    }

    /// An invocation has one word of the target, and keeps those of its bytes that are outside the
    /// slice.
    fn write_bytewise(&self, code: &mut Code, number: usize) -> Size {
        let bytes = wgsl(&self.bytes);
        let start = format!("slice * {bytes}");
        let [from, to] = self.on_sliced_side(&start, "0u");
        emit!(
            code,
            "if ({to} / 4 + index) * 4 < {to} + {bytes} {{
                let word = {to} / 4 + index;
                var bits = target{number}_at(word);
                for (var lane = 0u; lane < 4; lane++) {{
                    // It wraps around before the slice.
                    let offset = word * 4 + lane - {to};
                    if offset < {bytes} {{
                        let at = {from} + offset;
                        let moved = (source{number}_at(at / 4) >> (at % 4 * 8)) & 0xffu;
                        bits = (bits & ~(0xffu << (lane * 8))) | (moved << (lane * 8));
                    }}
                }}
                set_target{number}_at(word, bits);
            }}"
        );
        self.bytes.div_ceil(WORD_BYTES as i64) + 1
    }

    /// For the source and for the target: `sliced` if it has slices, and else `plain`.
    fn on_sliced_side<'a>(&self, sliced: &'a str, plain: &'a str) -> [&'a str; 2] {
        [Part::FromSlice, Part::ToSlice].map(|part| if self.part == part { sliced } else { plain })
    }
}
