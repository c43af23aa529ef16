//! Convolutions and matrix products. A row of a matrix counts as a pixel whose window has one tap.
//!
//! 8-bit layers multiply packed signed bytes. With the zero points `zx` and `zw`, and `n` products,
//! `Σ (x - zx)(w - zw) = Σ xw - zx Σ w - zw Σ x + n zx zw`.
//!
//! A batched matrix product has weights for each batch of rows. A tile stays within one batch.

use nnbake_compiler::ir::{LinearLayer, Scalar, Size, Window};

use super::sums::BlockedSums;
use super::tiling::Tiling;
use super::weights::{WeightLayout, ZeroPoints};
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::literal;
use crate::shader::{Shader, ShaderBuilder};
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

struct Products {
    layout: WeightLayout,
    tiling: Tiling,
    /// The pixels of the result, in one batch.
    pixels: Size,
    batches: Size,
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
        let (batches, pixels) = self.batches_and_pixels(layer)?;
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
            tiling: Tiling::new(pixels.extent(), layout, layout.taps * layout.iterations()),
            pixels,
            batches,
            window,
            zero_points: ZeroPoints::of(layer),
            is_bias_folded,
        };
        let mut shaders = Vec::from_iter(packing_shader);
        shaders.push(products.finish(shader));
        Ok(shaders)
    }

    /// The batches that have weights of their own, and the pixels of the result in each.
    fn batches_and_pixels(&self, layer: &LinearLayer<'a>) -> Result<(Size, Size), Obstacle> {
        let mut matrix = self.graph.ty(layer.weights).sizes();
        let batches = if layer.is_batched() {
            matrix.remove(0)
        } else {
            Size::ONE
        };
        if matrix.iter().any(Size::is_ranged) {
            return Err("the shape of its weights follows a range".into());
        }
        let elements = self.result_type().element_count();
        let pixels = elements.div_exact(&(&batches * layer.outputs()));
        Ok((
            batches,
            pixels.expect("the verifier checks that the batches are equal"),
        ))
    }
}

impl Products {
    fn finish<'a>(&self, mut shader: ShaderBuilder<'a>) -> Shader<'a> {
        shader.size("PIXELS", &self.pixels);
        shader.size("QUADS", self.layout.outputs.quads());
        shader.size("ITERATIONS", self.layout.iterations());
        self.define_load(&mut shader.code);
        let Tiling {
            bands, band_width, ..
        } = self.tiling;
        let tiles = &self.batches * bands * band_width * self.band_length();
        self.tiling
            .splits
            .for_each_item(shader, &tiles, "Sum", |code| {
                self.locate_tile(code);
                self.accumulate(code);
                self.store(code);
            })
    }

    /// The tiles along the pixels of a band.
    fn band_length(&self) -> Size {
        self.pixels.div_ceil(self.tiling.pixels as i64)
    }

    fn is_batched(&self) -> bool {
        self.layout.batches > 1
    }

    /// The index in the whole tensor of a `pixel` of this tile's batch.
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

    /// Declares this invocation's tile: its first `quad`, and for each pixel `pixelN` and the
    /// `originN` of its input. Beyond the result's edge, `quad` and `originN` are clamped, so that
    /// loads stay in bounds.
    fn locate_tile(&self, code: &mut Code) {
        let Tiling {
            pixels,
            quads,
            band_width,
            bands,
            ..
        } = self.tiling;
        emit!(
            code,
            "let band = item / {};",
            wgsl(&(self.band_length() * band_width))
        );
        let band_length = wgsl(&self.band_length());
        if self.is_batched() {
            emit!(code, "let batch = band / {bands};");
        }
        emit!(
            code,
            "let first_pixel = item / {band_width} % {band_length} * {pixels};
            let first_quad = (band % {bands} * {band_width} + item % {band_width}) * {quads};
            let quad = min(first_quad, QUADS - {quads});"
        );
        for p in 0..pixels {
            emit!(code, "let pixel{p} = first_pixel + {p};");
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
        let splits = self.tiling.splits;
        let taps = self.layout.taps;
        let iterations = self.layout.iterations();
        let depth_loop = |code: &mut Code| {
            splits.for_each_term(code, 0..iterations, 1, |code| {
                code.lines("let iteration = term;");
                self.add_products(code, &sums);
            });
        };
        match self.window {
            None => {
                for p in 0..self.tiling.pixels {
                    let start = self.first_input_channel(&format!("origin{p}"));
                    emit!(code, "let start{p} = {start};");
                }
                depth_loop(code);
            }
            Some(window) if iterations.is_multiple_of(splits.count) => {
                code.block(format!("for (var tap = 0u; tap < {taps}; tap++)"), |code| {
                    self.locate_tap(code, window);
                    depth_loop(code);
                });
            }
            // The splits cannot share the channels evenly, so they share the taps too.
            Some(window) => splits.for_each_term(code, 0..taps * iterations, 1, |code| {
                code.lines("let tap = term / ITERATIONS;");
                code.lines("let iteration = term % ITERATIONS;");
                self.locate_tap(code, window);
                self.add_products(code, &sums);
            }),
        }
        sums.finish(code);
    }

    fn sum_variables(&self) -> Vec<String> {
        let sums = self.tiling.sums();
        sums.map(|(p, q)| format!("sum{p}_{q}")).collect()
    }

    fn blocked_sums(&self) -> BlockedSums {
        if self.zero_points.is_some() {
            return BlockedSums::none();
        }
        let terms = (self.layout.taps * self.layout.depth).div_ceil(self.tiling.splits.count);
        let per_iteration = self.layout.channels_per_iteration();
        BlockedSums::of_products(self.sum_variables(), "Sum", terms, per_iteration)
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

    /// One `iteration` of the innermost loop, which goes over the input channels.
    fn add_products(&self, code: &mut Code, sums: &BlockedSums) {
        // The iterations' worth of packed weights that come before this one's.
        let position = match self.window {
            Some(_) => "(tap * ITERATIONS + iteration)",
            None if self.is_batched() => "(batch * ITERATIONS + iteration)",
            None => "iteration",
        };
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
    }

    fn add_float_products(&self, code: &mut Code, position: &str) {
        let rows = self.layout.channels_per_iteration();
        emit!(code, "let row = {position} * {rows} * QUADS + quad;");
        for q in 0..self.tiling.quads {
            for row in 0..rows {
                let offset = row * self.layout.outputs.quads() + q;
                emit!(code, "let w{row}_{q} = weights_quad(row + {offset});");
            }
            for p in 0..self.tiling.pixels {
                if self.is_aligned() {
                    let weights = format!("w0_{q}, w1_{q}, w2_{q}, w3_{q}");
                    emit!(
                        code,
                        "sum{p}_{q} = multiply_add(sum{p}_{q}, x{p}, {weights});"
                    );
                } else {
                    emit!(code, "sum{p}_{q} += x{p} * w0_{q};");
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

    fn store(&self, code: &mut Code) {
        let constant_term = self.constant_term();
        let add = |a: &str, b: &str| format!("{a} + {b}");
        let splits = self.tiling.splits;
        splits.combine(code, &self.sum_variables(), add, |code| {
            for p in 0..self.tiling.pixels {
                let pixel = self.pixel_in_tensor(format!("pixel{p}"));
                code.block(
                    format!("if pixel{p} < PIXELS && first_quad < QUADS"),
                    |code| {
                        for q in 0..self.tiling.quads {
                            emit!(
                                code,
                                "epilogue({pixel}, quad + {q}, sum{p}_{q}{constant_term});"
                            );
                        }
                    },
                );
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
