//! Convolutions and matrix products. A row of a matrix is a pixel with one tap.
//!
//! 8-bit layers multiply packed signed bytes. With the zero points `zx` and `zw`, and `n` products,
//! `Σ (x - zx)(w - zw) = Σ xw - zx Σ w - zw Σ x + n zx zw`.

use nnbake_compiler::ir::{Conv, Epilogue, Scalar, Window};

use super::channels::Channels;
use super::sums::BlockedSums;
use super::tiling::Tiling;
use super::weights::{Layout, excess};
use super::{Obstacle, Step};
use crate::access::number;
use crate::expression::literal;
use crate::shader::{Kernel, Shader, emit};

const ONES: &str = "0x01010101u";

struct Products {
    layout: Layout,
    tiling: Tiling,
    pixels: usize,
    /// `None` if each pixel reads just its own.
    window: Option<Window>,
    /// Present if the layer is 8-bit.
    bytes: Option<Bytes>,
}

/// The zero points are those of the signed bytes.
#[derive(Clone, Copy)]
struct Bytes {
    input_excess: i32,
    input_zero: i32,
    weight_zero: i32,
    /// Whether the bias has `zx Σ w` taken off.
    is_folded: bool,
}

impl<'a> Step<'a> {
    pub(super) fn products(
        &self,
        conv: Option<&Conv>,
        epilogue: &Epilogue,
    ) -> Result<Vec<Kernel<'a>>, Obstacle> {
        let (weights, result) = (self.operand_type(1), self.result_type());
        let (groups, depth) = (
            conv.map_or(1, |conv| conv.groups),
            weights.shape[weights.shape.len() - 1],
        );
        let outputs = Channels {
            groups,
            each: weights.shape[0] / groups,
        };
        let layout = Layout {
            element: weights.element,
            outputs,
            taps: weights.count() / outputs.count() / depth,
            depth,
        };
        let window = conv
            .map(|conv| conv.window)
            .filter(|window| !window.is_pointwise());

        let mut shader = self.unary_shader(if conv.is_some() { "conv" } else { "matmul" });
        let packer = self.bind_weights(&mut shader, layout);
        let is_folded = self.bind_bias(&mut shader, epilogue.requantization.as_ref());
        let bytes = epilogue.requantization.as_ref().map(|it| {
            let input_excess = excess(self.operand_type(0).element);
            let weight_zero = it.weight_zero - excess(weights.element);
            Bytes {
                input_excess,
                input_zero: it.input_zero - input_excess,
                weight_zero,
                is_folded,
            }
        });
        if let Some(window) = window {
            self.define_window(&mut shader, window.stride, window.padding);
        }
        self.define_finish(&mut shader, epilogue, outputs)?;
        shader.alias("Sum", &format!("vec4<{}>", number(result.element)));

        let pixels = result.count() / outputs.count();
        let tiling = Tiling::new(pixels, outputs, depth.div_ceil(4));
        Ok(packer
            .into_iter()
            .chain([Products {
                layout,
                tiling,
                pixels,
                window,
                bytes,
            }
            .kernel(shader)])
            .collect())
    }
}

impl Products {
    fn kernel<'a>(&self, mut shader: Shader<'a>) -> Kernel<'a> {
        let (
            Tiling {
                pixel_lanes,
                quad_lanes,
                parts,
                ..
            },
            outputs,
        ) = (self.tiling, self.layout.outputs);
        let (block_pixels, block_quads) = (
            pixel_lanes * self.tiling.pixels,
            quad_lanes * self.tiling.quads,
        );
        let (quad_blocks, steps) = (
            outputs.quads().div_ceil(block_quads),
            self.layout.depth.div_ceil(self.channels_per_step()),
        );
        shader.sizes([
            ("PIXELS", self.pixels),
            ("QUADS", outputs.quads()),
            ("STEPS", steps),
        ]);
        self.define_load(&mut shader);

        // An index that does not mention the lane is one that a driver knows to be uniform.
        let own = |lanes: usize, term: String| {
            if lanes > 1 {
                format!(" + {term}")
            } else {
                String::new()
            }
        };
        emit!(
            shader,
            "fn compute(block: u32, lane: u32) {{
                let first_pixel = block / {quad_blocks} * {block_pixels}{};
                let own_quad = block % {quad_blocks} * {block_quads}{};
                let quad = min(own_quad, QUADS - {});
                let part = {};",
            own(pixel_lanes, format!("lane % {pixel_lanes}")),
            own(
                quad_lanes,
                format!(
                    "lane / {pixel_lanes} % {quad_lanes} * {}",
                    self.tiling.quads
                )
            ),
            self.tiling.quads,
            if parts > 1 {
                format!("lane / {}", pixel_lanes * quad_lanes)
            } else {
                "0u".to_owned()
            }
        );
        for pixel in 0..self.tiling.pixels {
            emit!(
                shader,
                "let pixel{pixel} = first_pixel + {};",
                pixel * pixel_lanes
            );
            let place = format!("min(pixel{pixel}, PIXELS - 1)");
            emit!(
                shader,
                "let place{pixel} = {};",
                if self.window.is_some() {
                    format!("corner({place})")
                } else {
                    place
                }
            );
        }
        self.tiling
            .sums()
            .for_each(|(pixel, quad)| emit!(shader, "var sum{pixel}_{quad} = Sum();"));
        self.emit_loops(&mut shader);
        self.emit_stores(&mut shader);
        shader.in_workgroups(
            self.pixels.div_ceil(block_pixels) * quad_blocks,
            self.tiling.lanes(),
        )
    }

    fn is_aligned(&self) -> bool {
        self.layout.depth.is_multiple_of(4)
    }

    fn channels_per_step(&self) -> usize {
        if self.is_aligned() || self.bytes.is_some() {
            4
        } else {
            1
        }
    }

    fn blocked_sums(&self) -> BlockedSums {
        if self.bytes.is_some() {
            return BlockedSums::none();
        }
        let variables = self
            .tiling
            .sums()
            .map(|(pixel, quad)| format!("sum{pixel}_{quad}"))
            .collect();
        let terms = self.layout.taps * self.layout.depth.div_ceil(self.tiling.parts);
        BlockedSums::of_products(variables, "Sum", terms, self.channels_per_step())
    }

    /// Defines `load`, which gives the inputs of one step. Past the depth, 8-bit ones are 0.
    fn define_load(&self, shader: &mut Shader<'_>) {
        let depth = self.layout.depth;
        let (ty, body) = match (self.bytes, self.is_aligned()) {
            (None, true) => ("vec4<f32>", "return select(vec4(0.0), input_quad(start / 4 + turn), is_inside);".to_owned()),
            (None, false) => ("f32", "return select(0.0, input_at(start + turn), is_inside);".to_owned()),
            (Some(Bytes { input_excess, input_zero, .. }), true) => {
                let (flip, zero) = (repeated(input_excess), repeated(input_zero));
                ("u32", format!("return select({zero}, input[start / 4 + turn] ^ {flip}, is_inside);"))
            }
            (Some(Bytes { input_excess, input_zero, .. }), false) => (
                "u32",
                format!(
                    "let bytes = input_gather(start + run_from(turn * 4, {depth} - 1)) - {input_excess};
                    let padded = select(vec4({input_zero}), bytes, is_inside);
                    return pack_low_bytes(select(vec4(0), padded, run_from(turn * 4, {depth}) < vec4({depth})));"
                ),
            ),
        };
        emit!(
            shader,
            "fn load(start: u32, turn: u32, is_inside: bool) -> {ty} {{\n{body}\n}}"
        );
    }

    fn emit_loops(&self, shader: &mut Shader<'_>) {
        let Layout {
            outputs,
            depth,
            taps,
            ..
        } = self.layout;
        let (pixels, channels) = (0..self.tiling.pixels, depth * outputs.groups);
        let group = if outputs.groups > 1 {
            format!(" + quad / {} * {depth}", outputs.quads_per_group())
        } else {
            String::new()
        };
        let sums = self.blocked_sums();
        shader.append(&sums.declare());
        if let Some(Window {
            size: [_, width],
            dilation: [down, across],
            ..
        }) = self.window
        {
            emit!(shader, "for (var tap = 0u; tap < {taps}; tap++) {{");
            emit!(
                shader,
                "let offset = vec2(tap / {width} * {down}, tap % {width} * {across});"
            );
            for p in pixels.clone() {
                emit!(
                    shader,
                    "let at{p} = place{p}.yz + offset;
                    let is_inside{p} = all(at{p} < vec2(HEIGHT, WIDTH));
                    let start{p} = select(0, (place{p}.x * HEIGHT + at{p}.x) * WIDTH + at{p}.y, is_inside{p}) * {channels}{group};"
                );
            }
        } else {
            pixels
                .clone()
                .for_each(|p| emit!(shader, "let start{p} = place{p} * {channels}{group};"));
        }
        emit!(
            shader,
            "for (var turn = part; turn < STEPS; turn += {}) {{",
            self.tiling.parts
        );
        for p in pixels {
            let is_inside = if self.window.is_some() {
                format!("is_inside{p}")
            } else {
                "true".to_owned()
            };
            emit!(shader, "let x{p} = load(start{p}, turn, {is_inside});");
        }
        let step = if self.window.is_some() {
            "(tap * STEPS + turn)"
        } else {
            "turn"
        };
        match self.bytes {
            None => self.emit_float_step(shader, step),
            Some(bytes) => self.emit_byte_step(shader, step, bytes),
        }
        shader.append(&sums.carry());
        emit!(
            shader,
            "{}",
            if self.window.is_some() { "}\n}" } else { "}" }
        );
        shader.append(&sums.finish());
    }

    fn emit_float_step(&self, shader: &mut Shader<'_>, step: &str) {
        let components = if self.is_aligned() {
            &[".x", ".y", ".z", ".w"][..]
        } else {
            &[""]
        };
        emit!(
            shader,
            "let row = {step} * {} * QUADS + quad;",
            components.len()
        );
        for (row, component) in components.iter().enumerate() {
            for quad in 0..self.tiling.quads {
                emit!(
                    shader,
                    "let w{row}_{quad} = weights_quad(row + {});",
                    row * self.layout.outputs.quads() + quad
                );
                (0..self.tiling.pixels).for_each(|p| {
                    emit!(shader, "sum{p}_{quad} += x{p}{component} * w{row}_{quad};")
                });
            }
        }
    }

    fn emit_byte_step(&self, shader: &mut Shader<'_>, step: &str, bytes: Bytes) {
        let (needs_weights, needs_inputs) = (
            !bytes.is_folded && bytes.input_zero != 0,
            bytes.weight_zero != 0,
        );
        for quad in 0..self.tiling.quads {
            emit!(
                shader,
                "let w{quad} = weights_quad({step} * QUADS + quad + {quad});"
            );
        }
        for (p, quad) in self.tiling.sums() {
            let weights = needs_weights
                .then(|| format!(" - dot_bytes({}, w{quad})", repeated(bytes.input_zero)));
            let inputs = needs_inputs
                .then(|| format!(" - dot_word(x{p}, {ONES}) * ({})", bytes.weight_zero));
            let corrections: String = weights.into_iter().chain(inputs).collect();
            emit!(
                shader,
                "sum{p}_{quad} += dot_bytes(x{p}, w{quad}){corrections};"
            );
        }
    }

    fn emit_stores(&self, shader: &mut Shader<'_>) {
        let (lanes, parts) = (self.tiling.lanes(), self.tiling.parts);
        let (owners, sums) = (lanes / parts, || {
            self.tiling.sums().zip((0..).step_by(lanes))
        });
        if parts > 1 {
            sums().for_each(|((p, quad), start)| {
                emit!(shader, "parts[{start} + lane] = sum{p}_{quad};")
            });
            emit!(shader, "workgroupBarrier();");
        }
        emit!(shader, "if part == 0 && own_quad < QUADS {{");
        if parts > 1 {
            emit!(
                shader,
                "for (var other = lane + {owners}; other < {lanes}; other += {owners}) {{"
            );
            sums().for_each(|((p, quad), start)| {
                emit!(shader, "sum{p}_{quad} += parts[{start} + other];")
            });
            emit!(shader, "}}");
        }
        let count = (self.layout.taps * self.layout.depth) as i32;
        let zeros = self
            .bytes
            .map(|it| count.wrapping_mul(it.input_zero * it.weight_zero))
            .filter(|&it| it != 0);
        let zeros = zeros.map_or(String::new(), |zeros| {
            format!(" + ({})", literal(Scalar::Int(zeros)))
        });
        for p in 0..self.tiling.pixels {
            emit!(shader, "if pixel{p} < PIXELS {{");
            (0..self.tiling.quads).for_each(|quad| {
                emit!(
                    shader,
                    "finish(pixel{p}, quad + {quad}, sum{p}_{quad}{zeros});"
                )
            });
            emit!(shader, "}}");
        }
        emit!(shader, "}}\n}}");
        if parts > 1 {
            emit!(
                shader,
                "var<workgroup> parts: array<Sum, {}>;",
                lanes * sums().count()
            );
        }
    }
}

/// A word with this byte four times.
fn repeated(byte: i32) -> String {
    format!("{:#010x}u", u32::from_le_bytes([byte as u8; 4]))
}
