//! From a graph to a program for the CPU: a kernel or a loop for each step, and the bytes that they read.

#![allow(missing_docs)]

mod compact;
mod constants;
mod conv;
mod copies;
mod dot;
mod elementwise;
mod extension;
mod float_rescale;
mod fusion;
mod linear_sum;
mod memory;
mod panels;
mod pool;
mod ranking;
mod triples;
mod wide;
mod windows;
mod winograd;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use constants::Constants;
pub use copies::{Repeat, State};
pub use extension::ExtensionCall;
use fusion::Stage;
use nnbake_compiler::extension::Extension;
use nnbake_compiler::ir::{Bounds, Conv, ElementType, Fold, Graph, Multiplier, NodeId, Op, Value};
use nnbake_compiler::plan::{Loop, Plan};
use nnbake_compiler::sensitivity::Outputs;
use nnbake_compiler::{Error, Options, Result, passes};
use nnbake_runtime::kernels::{self, ByteRange, Grid, Memory, Place};

use crate::gpu::Gpu;
use crate::target::{Kernels, Target};

pub struct Program {
    pub target: Target,
    /// After all passes.
    pub graph: Graph,
    pub plan: Plan,
    pub steps: Vec<Step>,
    pub state: Option<State>,
    pub constants: Vec<u8>,
    pub arena_bytes: usize,
    pub input_places: Vec<Place>,
    pub output_places: Vec<Place>,
    /// Whether a run returns a `Result`. Passes do not change it, so that no signature depends on them.
    pub can_fail: bool,
    /// Those that a step calls, with their kernels.
    pub extensions: Vec<(Arc<Extension>, syn::File)>,
    /// Present with the option `gpu`.
    pub gpu: Option<Box<Gpu>>,
    pub warnings: Vec<String>,
    /// Whether the code gets a second way to run, which reports the end of each step.
    pub is_profiled: bool,
}

pub struct Step {
    pub node: NodeId,
    pub action: Action,
    /// What this step added to the constants.
    pub constant_bytes: usize,
}

pub enum Action {
    Kernel(Call),
    /// A loop nest to print, with the place of each operand and the arena offset of the result.
    Loop {
        nest: Loop,
        operands: Vec<Place>,
        output: usize,
    },
    Fold {
        fold: Fold,
        input: Place,
        output: usize,
    },
    /// The next step does this one too.
    Deferred,
    /// None if the result is in place already.
    Copies(Vec<Call>),
    Check {
        input: Place,
        output: usize,
    },
    Repeat(Box<Repeat>),
    Extension(ExtensionCall),
}

/// A kernel of the runtime, and its descriptor.
pub struct Call {
    /// Its path within the runtime's `kernels`.
    pub function: String,
    /// As Rust source, which is what its `Debug` form is.
    pub descriptor: String,
    /// Lets tests run a kernel on thousands of shapes without compiling each.
    pub run: Box<dyn Fn(&mut Memory<'_>)>,
}

impl Call {
    fn new<D: fmt::Debug + 'static>(function: &str, kernel: fn(&D, &mut Memory<'_>), descriptor: D) -> Self {
        let text = format!("{descriptor:?}");
        Self {
            function: function.to_owned(),
            descriptor: text,
            run: Box::new(move |memory| kernel(&descriptor, memory)),
        }
    }
}

impl Action {
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(call) => &call.function,
            Self::Deferred => "with_next",
            Self::Loop { .. } => "loop",
            Self::Fold { .. } => "fold",
            Self::Copies(copies) if copies.is_empty() => "in_place",
            Self::Copies(_) => "copy_rows",
            Self::Check { .. } => "check_indices",
            Self::Repeat(_) => "while",
            Self::Extension(_) => "extension",
        }
    }

    /// Whether its error is only small beside its largest result, and not beside the terms of each.
    pub fn is_noisy(&self) -> bool {
        self.name() == "winograd_f32"
    }
}

/// The [`Action`] that calls a kernel.
macro_rules! call {
    ($($kernel:ident)::+($descriptor:expr)) => {
        $crate::lower::Action::Kernel($crate::lower::Call::new(
            &[$(stringify!($kernel)),+].join("::"),
            nnbake_runtime::kernels::$($kernel)::+,
            $descriptor,
        ))
    };
}
use call;

impl Program {
    /// Optimizes, plans and lowers a verified graph.
    pub fn new(mut graph: Graph, options: &Options) -> Result<Self> {
        if options.concerns_gpu() && !options.gpu {
            return Err(Error::new(
                "`placement`, `device_profile` and `quantization_enabled` need the option `gpu`",
            ));
        }
        let can_fail = graph.can_fail();
        let mut warnings = passes::prepare(&mut graph, options)?;
        warnings.extend(Target::new(options)?.warning());
        let gpu =
            options.gpu.then(|| Gpu::new(graph.clone(), options, &mut warnings).map(Box::new)).transpose()?;
        Ok(Self { can_fail, gpu, warnings, ..Self::for_cpu(graph, options, Outputs::Final)? })
    }

    /// Plans and lowers a graph that is optimized already.
    pub(crate) fn for_cpu(mut graph: Graph, options: &Options, outputs: Outputs) -> Result<Self> {
        let can_fail = graph.can_fail();
        let target = Target::new(options)?;
        match target.kernels {
            Kernels::Vector { bytes } => passes::lower_for_vectors(&mut graph, bytes)?,
            Kernels::Compact { .. } => passes::lower_for_microcontrollers(&mut graph)?,
        }
        let (plan, mut constants) =
            (memory::plan(&graph, &target, outputs)?, Constants::new(target.alignment()));
        let mut lowering = Lowering::new(&graph, &plan, &target, &mut constants);
        let (input_places, steps) = (lowering.place_inputs(), lowering.steps()?);
        let output_places = graph.outputs().iter().map(|&(_, value)| lowering.place(value)).collect();
        // Kernels only ever read what is past the last value.
        let state = lowering.state(plan.arena_bytes);
        constants.reserve(0)?;
        let mut constants = constants.bytes;
        constants.resize(constants.len() + target.overread(), 0);
        let arena_bytes = (plan.arena_bytes + target.overread()).next_multiple_of(target.alignment());
        let extensions = extension::sources(&graph)?;
        let (gpu, warnings) = (None, Vec::new());
        Ok(Self {
            target,
            graph,
            plan,
            steps,
            state,
            constants,
            arena_bytes,
            input_places,
            output_places,
            can_fail,
            extensions,
            gpu,
            warnings,
            is_profiled: false,
        })
    }

    /// Each run of constant bytes that the code embeds, with what its file's name ends in.
    pub fn blobs(&self) -> Vec<(String, &[u8])> {
        let on_gpu = self.gpu.iter().flat_map(|gpu| gpu.blobs());
        std::iter::once((String::new(), &self.constants[..])).chain(on_gpu).collect()
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    target: &'a Target,
    constants: &'a mut Constants,
    /// Inputs, and constants that are stored as they are.
    places: HashMap<Value, Place>,
}

impl<'a> Lowering<'a> {
    fn new(graph: &'a Graph, plan: &'a Plan, target: &'a Target, constants: &'a mut Constants) -> Self {
        Self { graph, plan, target, constants, places: HashMap::new() }
    }

    fn steps(&mut self) -> Result<Vec<Step>> {
        self.plan.steps.iter().map(|&id| self.step(id)).collect()
    }

    /// An input stays in the caller's slice if every reader takes unaligned bytes and keeps inside them.
    /// A small plan needs it in the arena, since a result may lie over it.
    fn place_inputs(&mut self) -> Vec<Place> {
        let inputs = self.graph.inputs();
        let place = |(index, (_, value))| {
            let arena = self.offset(value);
            let is_exact = |(id, _)| match self.graph.node(id).op {
                Op::Border { .. } => true,
                Op::Map(_) => self.graph.ty(value).element.is_byte() && self.graph.operands(id).len() == 1,
                Op::MatMul(_) => {
                    dot::suits(self.graph, id)
                        && !self.graph.is_wide_layer(id)
                        && self.plan.scratch(id).is_none()
                }
                _ => false,
            };
            let place = if !memory::is_small(self.target) && self.graph.uses(value).all(is_exact) {
                Place::Borrowed { index, arena }
            } else {
                Place::Arena(arena)
            };
            self.places.insert(value, place);
            place
        };
        inputs.into_iter().enumerate().map(place).collect()
    }

    fn step(&mut self, id: NodeId) -> Result<Step> {
        let (node, before) = (self.graph.node(id), self.constants.bytes.len());
        let action = match &node.op {
            _ if self.plan.is_deferred(id) => Ok(Action::Deferred),
            _ if self.plan.group(self.graph, id).len() > 1 => self.fused(id),
            Op::Conv(Conv { epilogue, .. }) | Op::MatMul(epilogue) if self.target.is_compact() => {
                self.compact_layer(id, epilogue)
            }
            Op::Pool(pool) if self.target.is_compact() => self.compact_pool(id, pool),
            Op::Conv(_) | Op::MatMul(_) => self.layer(Stage::plain(id)),
            Op::Border { padding, zero } => {
                let border = self.border(self.graph.operands(id)[0], id.into(), *padding, *zero);
                let is_copy = !self.plan.is_in_place_border(self.graph, id);
                border.map(|it| call!(border(kernels::Border { input: it.input.filter(|_| is_copy), ..it })))
            }
            Op::Pool(pool) => self.pool(id, pool),
            Op::Softmax(softmax) => Ok(self.softmax(id, *softmax)),
            Op::View(_) if self.plan.is_in_place_slice(self.graph, id) => Ok(Action::Copies(Vec::new())),
            Op::Concat { axis } => Ok(self.concat(id, *axis)),
            Op::Fold(fold) => {
                let (input, output) = (self.place(self.graph.operands(id)[0]), self.offset(id.into()));
                Ok(Action::Fold { fold: fold.clone(), input, output })
            }
            Op::Check => Ok(Action::Check {
                input: self.place(self.graph.operands(id)[0]),
                output: self.offset(id.into()),
            }),
            Op::TopK => Ok(self.top_k(id)),
            Op::Suppress { overlap } => Ok(self.suppress(id, *overlap)),
            Op::While(body) => self.repeat(id, &body.0),
            Op::Map(_) | Op::View(_) => Ok(self.elementwise(id)),
            Op::Extension(_) => Ok(self.extension(id)),
            Op::Input
            | Op::Output
            | Op::State(_)
            | Op::Store
            | Op::Constant(_)
            | Op::Reshape
            | Op::Retype => {
                unreachable!("these are no steps")
            }
        };
        let action =
            action.map_err(|error| error.within(format_args!("{} {:?}", node.op.name(), node.name)))?;
        Ok(Step { node: id, action, constant_bytes: self.constants.bytes.len() - before })
    }

    /// Picks the vector kernel of a convolution or matrix product.
    fn layer(&mut self, stage: Stage) -> Result<Action> {
        let (id, is_wide) = (stage.layer, self.graph.is_wide_layer(stage.layer));
        match (&self.graph.node(id).op, self.plan.scratch(id)) {
            _ if is_wide && !wide::is_packable(self.graph, id) => Ok(self.wide(id)),
            (Op::Conv(conv), Some(scratch)) => self.winograd(stage, conv, scratch.start),
            (Op::Conv(conv), None) => Ok(self.conv(stage, conv, None)?.call(conv.groups > 1)),
            (Op::MatMul(epilogue), Some(scratch)) => self.repacked(id, epilogue, scratch.start),
            (Op::MatMul(epilogue), None) if !is_wide && dot::suits(self.graph, id) => self.dot(id, epilogue),
            (Op::MatMul(epilogue), None) => Ok(self.packed_matmul(stage, epilogue)?.call(false)),
            _ => unreachable!("no other step is a layer"),
        }
    }

    /// A tap for each of so many floats in a row.
    fn consecutive_taps(&mut self, count: usize) -> usize {
        self.store(&(0..count as u32).map(|tap| 4 * tap).collect::<Vec<_>>())
    }

    /// Where a value that is no constant starts in the arena.
    fn offset(&self, value: Value) -> usize {
        self.plan.location(value).expect("the plan places all but constants").offset
    }

    /// Where a value starts. A constant is stored on first use.
    fn place(&mut self, value: Value) -> Place {
        let value =
            Some(self.graph.origin(value)).filter(|&it| self.graph.constant(it).is_some()).unwrap_or(value);
        if let Some(&place) = self.places.get(&value) {
            return place;
        }
        let Some(data) = self.graph.constant(value) else { return Place::Arena(self.offset(value)) };
        let place = Place::Constant(self.store(data.bytes()));
        self.places.insert(value, place);
        place
    }

    /// A batch of images, dense or inside a border.
    fn grid(&mut self, value: Value) -> Result<Grid> {
        let ty = self.graph.ty(value);
        let [_, height, width, channels] = ty.dimensions()?;
        let pixel = channels * ty.element.size();
        let [image, row] = self.plan.pitches(value).unwrap_or([height * width * pixel, width * pixel]);
        Ok(Grid { place: self.place(value), steps: [image, row, pixel] })
    }

    /// Appends to the constants, and returns the offset.
    fn store<T: Pod>(&mut self, elements: &[T]) -> usize {
        self.constants.store(bytemuck::cast_slice(elements))
    }
}

fn float_clamp(bounds: Bounds) -> [f32; 2] {
    [bounds.low as f32, bounds.high as f32]
}

/// What an `i8` adds to become the `u8` with the same meaning, if `element` is that.
fn unsigned_excess(element: ElementType) -> i32 {
    if element == ElementType::U8 { 128 } else { 0 }
}

fn byte_range(element: ElementType, zero_point: i32, clamp: Bounds) -> ByteRange {
    let signed = |value: i32| (value - unsigned_excess(element)) as i8;
    let Bounds { low, high } = clamp.then(element.range().into());
    ByteRange {
        zero_point: signed(zero_point),
        clamp: [signed(low as i32), signed(high as i32)],
        unsigned: element == ElementType::U8,
    }
}

fn runtime_multiplier(Multiplier { mantissa, exponent }: Multiplier) -> kernels::Multiplier {
    kernels::Multiplier { mantissa, exponent }
}
