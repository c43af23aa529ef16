//! Convolutions and matrix products. A row of a matrix counts as a pixel whose window has one tap.
//!
//! 8-bit layers multiply packed signed bytes. With the zero points `zx` and `zw`, and `n` products,
//! `Σ (x - zx)(w - zw) = Σ xw - zx Σ w - zw Σ x + n zx zw`.
//!
//! A batched matrix product has weights for each batch of rows. A workgroup stays within one batch.

use nnbake_compiler::ir::{LinearLayer, Scalar, Window};

use super::sums::BlockedSums;
use super::tiling::Tiling;
use super::weights::{WeightLayout, ZeroPoints};
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::literal;
use crate::shader::{Shader, ShaderBuilder};
use crate::writer::{Code, emit};

struct Products {
    layout: WeightLayout,
    tiling: Tiling,
    /// The pixels of the result, in one batch.
    pixels: usize,
    /// `None` if each pixel of the result reads only the same pixel of the input.
    window: Option<Window>,
    /// Present if the layer is 8-bit.
    zero_points: Option<ZeroPoints>,
    /// Whether `zx Σ w` was subtracted from the bias at build time.
    is_bias_folded: bool,
}

impl<'a> NodeLowering<'a> {
    /// The layer's shader, after one that packs the weights if they are not constant.
    pub(super) fn products(&self, layer: &LinearLayer<'a>) -> Result<Vec<Shader<'a>>, Obstacle> {
        let result = self.result_type();
        let layout = WeightLayout::of(layer);
        let pixels = result.count() / layout.outputs.count() / layout.batches;
        let window = layer.conv.map(|conv| conv.window);
        let window = window.filter(|window| !window.is_pointwise());

        let kernel = if layer.conv.is_some() {
            "conv"
        } else {
            "matmul"
        };
        let mut shader = self.start_shader(kernel, layer.input);
        let packing_shader = self.bind_weights(&mut shader, layer, layout);
        let is_bias_folded = self.bind_bias(&mut shader, layer, layout);
        if let Some(window) = window {
            self.define_window(&mut shader, window.stride, window.padding);
        }
        self.define_epilogue(&mut shader, layer, layout.outputs)?;
        shader.alias("Sum", &quad_type(result.element));

        let products = Products {
            layout,
            tiling: Tiling::new(pixels, layout.outputs, layout.depth.div_ceil(4)),
            pixels,
            window,
            zero_points: ZeroPoints::of(layer),
            is_bias_folded,
        };
        let mut shaders = Vec::from_iter(packing_shader);
        shaders.push(products.finish(shader));
        Ok(shaders)
    }
}

impl Products {
    fn finish<'a>(&self, mut shader: ShaderBuilder<'a>) -> Shader<'a> {
        let iterations = self.layout.depth.div_ceil(self.channels_per_iteration());
        shader.constant_u32("PIXELS", self.pixels);
        shader.constant_u32("QUADS", self.layout.outputs.quads());
        shader.constant_u32("ITERATIONS", iterations);

        let code = &mut shader.code;
        let workgroup_size = self.tiling.workgroup_size();
        if self.tiling.depth_splits > 1 {
            let count = workgroup_size * self.tiling.sums().count();
            emit!(code, "var<workgroup> partials: array<Sum, {count}>;");
        }
        self.define_load(code);
        code.block("fn compute(workgroup: u32, invocation: u32)", |code| {
            self.locate_tile(code);
            self.accumulate(code);
            self.store(code);
        });
        let workgroups = self.layout.batches * self.workgroups_per_batch();
        shader.for_each_workgroup(workgroups, workgroup_size)
    }

    fn is_batched(&self) -> bool {
        self.layout.batches > 1
    }

    /// The workgroups that cover all channels of the same pixels.
    fn workgroups_across_quads(&self) -> usize {
        let quads = self.layout.outputs.quads();
        quads.div_ceil(self.tiling.workgroup_quads())
    }

    fn workgroups_per_batch(&self) -> usize {
        self.pixels.div_ceil(self.tiling.workgroup_pixels()) * self.workgroups_across_quads()
    }

    /// The index in the whole tensor of a `pixel` of this workgroup's batch.
    fn pixel_in_tensor(&self, pixel: String) -> String {
        if self.is_batched() {
            format!("(batch * PIXELS + {pixel})")
        } else {
            pixel
        }
    }

    /// Whether a pixel's input channels are whole quads.
    fn is_aligned(&self) -> bool {
        self.layout.depth.is_multiple_of(4)
    }

    fn channels_per_iteration(&self) -> usize {
        if self.is_aligned() || self.zero_points.is_some() {
            4
        } else {
            1
        }
    }

    /// Defines `load`, which gives one iteration's inputs from the pixel whose channels begin at
    /// `start`. Padding reads as the zero point, and bytes beyond the last channel as 0.
    fn define_load(&self, code: &mut Code) {
        let ty = match self.zero_points {
            Some(_) => "u32",
            None if self.is_aligned() => "vec4<f32>",
            None => "f32",
        };
        let header = format!("fn load(start: u32, iteration: u32, is_inside: bool) -> {ty}");
        code.block(header, |code| match self.zero_points {
            None if self.is_aligned() => {
                code.lines(
                    "return select(vec4(0.0), input_quad(start / 4 + iteration), is_inside);",
                );
            }
            None => code.lines("return select(0.0, input_at(start + iteration), is_inside);"),
            Some(zero_points) if self.is_aligned() => {
                let sign_bits = splat_byte(zero_points.input_offset);
                let zero = splat_byte(zero_points.input);
                let word = format!("input[start / 4 + iteration] ^ {sign_bits}");
                emit!(code, "return select({zero}, {word}, is_inside);");
            }
            Some(zero_points) => {
                let depth = self.layout.depth;
                let offset = zero_points.input_offset;
                let zero = zero_points.input;
                let indices = format!("start + quad_indices(iteration * 4, {depth} - 1)");
                let is_channel = format!("quad_indices(iteration * 4, {depth}) < vec4({depth})");
                emit!(
                    code,
                    "let bytes = input_gather({indices}) - {offset};
                    let padded = select(vec4({zero}), bytes, is_inside);
                    return pack_low_bytes(select(vec4(0), padded, {is_channel}));"
                );
            }
        });
    }

    /// Declares this invocation's tile: its first `quad`, its `split` of the depth, and for each
    /// pixel `pixelN` and the `originN` of its input. Beyond the result's edge, `quad` and
    /// `originN` are clamped, so that loads stay in bounds.
    fn locate_tile(&self, code: &mut Code) {
        let Tiling {
            pixels,
            quads,
            pixel_invocations,
            quad_invocations,
            depth_splits,
        } = self.tiling;
        let mut workgroup = "workgroup";
        if self.is_batched() {
            let per_batch = self.workgroups_per_batch();
            emit!(code, "let batch = workgroup / {per_batch};");
            emit!(code, "let workgroup_in_batch = workgroup % {per_batch};");
            workgroup = "workgroup_in_batch";
        }

        // An index mentions `invocation` only if it has to. Otherwise a driver knows it is uniform.
        let across = self.workgroups_across_quads();
        let mut first_pixel = format!(
            "{workgroup} / {across} * {}",
            self.tiling.workgroup_pixels()
        );
        if pixel_invocations > 1 {
            first_pixel += &format!(" + invocation % {pixel_invocations}");
        }
        let mut first_quad = format!("{workgroup} % {across} * {}", self.tiling.workgroup_quads());
        if quad_invocations > 1 {
            first_quad +=
                &format!(" + invocation / {pixel_invocations} % {quad_invocations} * {quads}");
        }
        let split = if depth_splits > 1 {
            format!("invocation / {}", self.tiling.invocations_per_split())
        } else {
            "0u".to_owned()
        };
        emit!(
            code,
            "let first_pixel = {first_pixel};
            let first_quad = {first_quad};
            let quad = min(first_quad, QUADS - {quads});
            let split = {split};"
        );
        for p in 0..pixels {
            emit!(
                code,
                "let pixel{p} = first_pixel + {};",
                p * pixel_invocations
            );
            let clamped = self.pixel_in_tensor(format!("min(pixel{p}, PIXELS - 1)"));
            if self.window.is_some() {
                emit!(code, "let origin{p} = window_origin({clamped});");
            } else {
                emit!(code, "let origin{p} = {clamped};");
            }
        }
    }

    /// Declares `sumP_Q` for each pixel and quad of the tile, and adds up their products.
    fn accumulate(&self, code: &mut Code) {
        for (p, q) in self.tiling.sums() {
            emit!(code, "var sum{p}_{q} = Sum();");
        }
        let sums = self.blocked_sums();
        sums.declare(code);
        if let Some(window) = self.window {
            let taps = self.layout.taps;
            code.block(format!("for (var tap = 0u; tap < {taps}; tap++)"), |code| {
                self.locate_tap(code, window);
                self.depth_loop(code, &sums);
            });
        } else {
            for p in 0..self.tiling.pixels {
                let start = self.first_input_channel(&format!("origin{p}"));
                emit!(code, "let start{p} = {start};");
            }
            self.depth_loop(code, &sums);
        }
        sums.finish(code);
    }

    fn blocked_sums(&self) -> BlockedSums {
        if self.zero_points.is_some() {
            return BlockedSums::none();
        }
        let variables = self.tiling.sums().map(|(p, q)| format!("sum{p}_{q}"));
        let terms = self.layout.taps * self.layout.depth.div_ceil(self.tiling.depth_splits);
        BlockedSums::of_products(
            variables.collect(),
            "Sum",
            terms,
            self.channels_per_iteration(),
        )
    }

    /// The index of the first element that this tile's group reads in a `pixel` of the input.
    fn first_input_channel(&self, pixel: &str) -> String {
        let WeightLayout { outputs, depth, .. } = self.layout;
        let mut index = format!("{pixel} * {}", depth * outputs.groups);
        if outputs.groups > 1 {
            index += &format!(" + quad / {} * {depth}", outputs.quads_per_group());
        }
        index
    }

    /// Declares `is_insideN` and `startN` for the input that each pixel reads at this `tap`.
    fn locate_tap(&self, code: &mut Code, window: Window) {
        let [_, width] = window.size;
        let [dilation_y, dilation_x] = window.dilation;
        emit!(
            code,
            "let offset = vec2(tap / {width} * {dilation_y}, tap % {width} * {dilation_x});"
        );
        for p in 0..self.tiling.pixels {
            let pixel = format!("(origin{p}.x * HEIGHT + at{p}.x) * WIDTH + at{p}.y");
            let start = self.first_input_channel(&format!("select(0, {pixel}, is_inside{p})"));
            emit!(
                code,
                "let at{p} = origin{p}.yz + offset;
                let is_inside{p} = all(at{p} < vec2(HEIGHT, WIDTH));
                let start{p} = {start};"
            );
        }
    }

    /// The innermost loop, over this invocation's split of the input channels.
    fn depth_loop(&self, code: &mut Code, sums: &BlockedSums) {
        // The iterations' worth of packed weights that come before this one's.
        let position = match self.window {
            Some(_) => "(tap * ITERATIONS + iteration)",
            None if self.is_batched() => "(batch * ITERATIONS + iteration)",
            None => "iteration",
        };
        let splits = self.tiling.depth_splits;
        let header =
            format!("for (var iteration = split; iteration < ITERATIONS; iteration += {splits})");
        code.block(header, |code| {
            for p in 0..self.tiling.pixels {
                if self.window.is_some() {
                    emit!(code, "let x{p} = load(start{p}, iteration, is_inside{p});");
                } else {
                    emit!(code, "let x{p} = load(start{p}, iteration, true);");
                }
            }
            match self.zero_points {
                None => self.add_float_products(code, position),
                Some(zero_points) => self.add_byte_products(code, position, zero_points),
            }
            sums.carry(code);
        });
    }

    fn add_float_products(&self, code: &mut Code, position: &str) {
        let components: &[&str] = if self.is_aligned() {
            &[".x", ".y", ".z", ".w"]
        } else {
            &[""]
        };
        let rows = components.len();
        emit!(code, "let row = {position} * {rows} * QUADS + quad;");
        for (row, component) in components.iter().enumerate() {
            for q in 0..self.tiling.quads {
                let offset = row * self.layout.outputs.quads() + q;
                emit!(code, "let w{row}_{q} = weights_quad(row + {offset});");
                for p in 0..self.tiling.pixels {
                    emit!(code, "sum{p}_{q} += x{p}{component} * w{row}_{q};");
                }
            }
        }
    }

    /// Adds `xw - zx w - zw x`.
    fn add_byte_products(&self, code: &mut Code, position: &str, zero_points: ZeroPoints) {
        for q in 0..self.tiling.quads {
            emit!(
                code,
                "let w{q} = weights_quad({position} * QUADS + quad + {q});"
            );
        }
        for (p, q) in self.tiling.sums() {
            let mut terms = format!("dot_bytes(x{p}, w{q})");
            if zero_points.input != 0 && !self.is_bias_folded {
                terms += &format!(" - dot_bytes({}, w{q})", splat_byte(zero_points.input));
            }
            if zero_points.weight != 0 {
                terms += &format!(
                    " - dot_word(x{p}, {}) * ({})",
                    splat_byte(1),
                    zero_points.weight
                );
            }
            emit!(code, "sum{p}_{q} += {terms};");
        }
    }

    /// The invocations of the first split add the other splits' sums to theirs, and store them.
    fn store(&self, code: &mut Code) {
        let is_split = self.tiling.depth_splits > 1;
        if is_split {
            self.share_partial_sums(code);
        }
        let constant_term = self.constant_term();
        code.block("if split == 0 && first_quad < QUADS", |code| {
            if is_split {
                self.add_partial_sums(code);
            }
            for p in 0..self.tiling.pixels {
                let pixel = self.pixel_in_tensor(format!("pixel{p}"));
                code.block(format!("if pixel{p} < PIXELS"), |code| {
                    for q in 0..self.tiling.quads {
                        emit!(
                            code,
                            "epilogue({pixel}, quad + {q}, sum{p}_{q}{constant_term});"
                        );
                    }
                });
            }
        });
    }

    fn share_partial_sums(&self, code: &mut Code) {
        for (index, (p, q)) in self.tiling.sums().enumerate() {
            let start = index * self.tiling.workgroup_size();
            emit!(code, "partials[{start} + invocation] = sum{p}_{q};");
        }
        code.lines("workgroupBarrier();");
    }

    fn add_partial_sums(&self, code: &mut Code) {
        let size = self.tiling.workgroup_size();
        let stride = self.tiling.invocations_per_split();
        let header =
            format!("for (var other = invocation + {stride}; other < {size}; other += {stride})");
        code.block(header, |code| {
            for (index, (p, q)) in self.tiling.sums().enumerate() {
                emit!(code, "sum{p}_{q} += partials[{} + other];", index * size);
            }
        });
    }

    /// ` + n zx zw`, or nothing if that is 0.
    fn constant_term(&self) -> String {
        let products = (self.layout.taps * self.layout.depth) as i32;
        let term = self.zero_points.map_or(0, |zero_points| {
            products.wrapping_mul(zero_points.input * zero_points.weight)
        });
        if term == 0 {
            String::new()
        } else {
            format!(" + ({})", literal(Scalar::Int(term)))
        }
    }
}

/// The literal of a word that holds this byte four times.
fn splat_byte(byte: i32) -> String {
    format!("{:#010x}u", u32::from_le_bytes([byte as u8; 4]))
}
