//! Convolutions and matrix products. A row of a matrix counts as a pixel whose window has one tap.
//!
//! A sum has a *term* for each tap and each [`Iteration`] over the input channels. Every shader
//! defines three functions for a term, which the loop of each [`Tiling`] calls:
//!
//! | Function | Gives |
//! | --- | --- |
//! | `load_inputs(start, iteration, is_inside)` | The `Inputs` of the pixel whose channels begin at `start` |
//! | `load_weights(batch, term, quad)` | The `Weights` of a quad of outputs |
//! | `add_products(sum, x, w)` | A quad's `Sum` with the products of those |
//!
//! A batched matrix product has weights for each batch of rows. A tile stays within one batch.

mod blocks;
mod cached;
mod direct;
mod iteration;
mod packing;
mod staged;
mod tiling;
mod weights;

use nnbake_compiler::ir::{ElementType, Graph, LinearLayer, NodeId, Scalar, Size, Window};

pub use blocks::has_whole_words;
use iteration::{Iteration, ZeroPoints};
use tiling::{Cost, Tile, Tiling};
pub use tiling::{FILLING_INVOCATIONS, OPERATIONS_PER_LOAD};

use super::channels::Channels;
use super::epilogue::Bias;
use super::splits::Splits;
use super::sums::BlockedSums;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::literal;
use crate::shader::{Shader, ShaderBuilder};
use crate::writer::{Code, emit};

#[derive(Clone)]
pub struct Product {
    /// Those that have weights of their own.
    batches: Size,
    /// The pixels of the result, in one batch.
    pixels: Size,
    output_count: Size,
    groups: usize,
    /// `None` if each pixel of the result reads only the same pixel of the input.
    window: Option<Window>,
    /// The input channels of a group.
    depth: Size,
    iteration: Iteration,
    /// Present if it multiplies integers.
    zero_points: Option<ZeroPoints>,
    /// Whether the weights were laid out at build time, with neighbouring outputs side by side.
    has_packed_weights: bool,
    /// Whether its loads compute a depthwise layer, so that none should be repeated.
    computes_inputs: bool,
}

impl<'a> NodeLowering<'a> {
    pub(super) fn product(&self, layer: &LinearLayer<'a>) -> Result<Shader<'a>, Obstacle> {
        let mut product = Product::of_layer(layer);
        let is_other_layer = |&id: &NodeId| id != self.id && self.graph.linear_layer(id).is_some();
        if self.step.nodes.iter().any(is_other_layer) {
            product = product.computing_inputs();
        }
        if layer.element(layer.weights) == ElementType::I16 {
            return Err("shaders have no weights of i16".into());
        }
        let is_ranged = product.depth.is_ranged() || product.output_count.is_ranged();
        if product.zero_points.is_some() && is_ranged {
            return Err("it multiplies integers by weights whose shape follows a range".into());
        }
        let kernel = if layer.conv.is_some() {
            "conv"
        } else {
            "matmul"
        };
        let mut shader = self.start_shader(kernel, layer.input);
        self.define_weights(&mut shader, layer, &product)?;
        let bias = weights::folded_bias(layer, &product);
        let is_bias_folded = bias.is_some();
        if let Some(window) = product.window {
            self.define_window(&mut shader, window.stride, window.padding);
        }
        self.define_epilogue(
            &mut shader,
            layer,
            product.outputs(),
            bias.unwrap_or(Bias::Operand),
        )?;
        Ok(product.finish(shader, is_bias_folded))
    }
}

impl Product {
    /// For a convolution, a matrix product or a 4-bit product.
    pub fn of(graph: &Graph, id: NodeId) -> Self {
        match graph.linear_layer(id) {
            Some(layer) => Self::of_layer(&layer),
            None => Self::of_blocks(graph, id),
        }
    }

    fn of_layer(layer: &LinearLayer<'_>) -> Self {
        let [batches, output_count, depth] = match layer.conv {
            Some(_) => [1, layer.outputs(), layer.group_channels()].map(Size::from),
            None => layer.matrix_sizes(),
        };
        let pixels = layer.pixel_count().div_exact(&batches);
        let window = layer.conv.map(|conv| conv.window);
        let input = layer.element(layer.input);
        let is_scalar = input == ElementType::F32
            && layer.epilogue.weight_scaling.is_none()
            && depth.fixed().is_some_and(|depth| depth % 4 != 0);
        let product = Self {
            batches,
            pixels: pixels.expect("the verifier checks that the batches are equal"),
            output_count,
            groups: layer.groups(),
            window: window.filter(|window| !window.is_pointwise()),
            depth,
            iteration: Iteration {
                input,
                channels: if is_scalar { 1 } else { 4 },
            },
            zero_points: ZeroPoints::of(layer),
            has_packed_weights: layer.graph.constant(layer.weights).is_some(),
            computes_inputs: false,
        };
        product.with_wide_loads().unwrap_or(product)
    }

    /// With 16 bytes in each load of the input. That leaves fewer terms to split, so it is `None` if
    /// the GPU would then be short of invocations.
    fn with_wide_loads(&self) -> Option<Self> {
        let mut wide = self.clone();
        wide.iteration.channels = 16;
        if !self.iteration.input.is_byte() || !wide.is_aligned() {
            return None;
        }
        let needed = self.cost().invocations.min(FILLING_INVOCATIONS);
        (wide.cost().invocations >= needed).then_some(wide)
    }

    /// The same with a depthwise layer in its loads, which computes a quad at a time.
    pub fn computing_inputs(mut self) -> Self {
        self.computes_inputs = true;
        self.iteration.channels = 4;
        self
    }

    pub fn cost(&self) -> Cost {
        Tiling::new(self).cost(self)
    }

    fn outputs(&self) -> Channels {
        Channels {
            groups: self.groups,
            per_group: self.output_count.extent() / self.groups,
            is_ranged: self.output_count.is_ranged(),
        }
    }

    /// The quads of a pixel of the result.
    fn quads(&self) -> Size {
        if self.output_count.is_ranged() {
            self.output_count.div_ceil(4)
        } else {
            self.outputs().quads().into()
        }
    }

    fn taps(&self) -> usize {
        self.window.map_or(1, |window| window.size.iter().product())
    }

    /// Those of one tap.
    fn iterations(&self) -> Size {
        self.depth.div_ceil(self.iteration.channels as i64)
    }

    fn terms(&self) -> Size {
        self.iterations() * self.taps()
    }

    /// Whether no iteration reaches past the depth, in any run.
    fn is_aligned(&self) -> bool {
        let channels = self.iteration.channels.into();
        self.depth.div_exact(&channels).is_some()
    }

    /// The shader has `load_weights` and `epilogue`, and the binding `input`.
    fn finish<'a>(&self, mut shader: ShaderBuilder<'a>, is_bias_folded: bool) -> Shader<'a> {
        shader.alias("Sum", &quad_type(self.iteration.input));
        self.iteration.define_types(&mut shader);
        shader.size("PIXELS", &self.pixels);
        shader.size("OUTPUTS", &self.output_count);
        shader.size("QUADS", self.quads());
        shader.size("DEPTH", &self.depth);
        shader.size("ITERATIONS", self.iterations());
        let code = &mut shader.code;
        let padding = self.zero_points.map_or(0, |zero_points| zero_points.input);
        self.define_load(code, "load_inputs", "input", self.iteration.input, padding);
        self.define_add_products(code, is_bias_folded);
        match Tiling::new(self) {
            Tiling::Direct(direct) => direct.finish(self, shader),
            Tiling::Staged(staged) => staged.finish(self, shader),
            Tiling::Cached(cached) => cached.finish(self, shader),
        }
    }

    /// Declares `originN`, from which the `pixel` of this `batch` reads. Beyond the result's edge it
    /// is clamped, so that loads stay in bounds.
    fn locate_pixel(&self, code: &mut Code, n: usize, pixel: &str) {
        let clamped = format!("batch * PIXELS + min({pixel}, PIXELS - 1)");
        match self.window {
            Some(_) => emit!(code, "let origin{n} = window_origin({clamped});"),
            None => emit!(code, "let origin{n} = {clamped};"),
        }
    }

    /// Declares `is_insideN` and `startN` for the input that each of so many `pixels` reads. With a
    /// window it takes the variable `tap`, and with groups `quad`.
    fn locate_inputs(&self, code: &mut Code, pixels: usize) {
        let mut channels = "DEPTH".to_owned();
        if self.groups > 1 {
            let group = format!("quad / {}", self.outputs().quads_per_group());
            channels = format!("{} * DEPTH + {group} * DEPTH", self.groups);
        }
        let Some(window) = self.window else {
            for n in 0..pixels {
                emit!(code, "let is_inside{n} = true;");
                emit!(code, "let start{n} = origin{n} * {channels};");
            }
            return;
        };
        let [_, width] = window.size;
        let [dilation_y, dilation_x] = window.dilation;
        emit!(
            code,
            "let offset = vec2(tap / {width} * {dilation_y}, tap % {width} * {dilation_x});"
        );
        for n in 0..pixels {
            let pixel = format!("(origin{n}.x * HEIGHT + at{n}.x) * WIDTH + at{n}.y");
            emit!(
                code,
                "let at{n} = origin{n}.yz + offset;
                let is_inside{n} = all(at{n} < vec2(HEIGHT, WIDTH));
                let start{n} = select(0, {pixel}, is_inside{n}) * {channels};"
            );
        }
    }

    /// Declares the sums of a tile, for an invocation that shares each among so many `splits`.
    fn declare_sums(&self, code: &mut Code, tile: Tile, splits: usize) -> BlockedSums {
        // Not `Sum()`: naga's HLSL cannot have the zeros of both a type and its alias.
        let ty = quad_type(self.iteration.input);
        for variable in tile.variables() {
            emit!(code, "var {variable} = {ty}();");
        }
        if self.zero_points.is_some() {
            return BlockedSums::none();
        }
        let products = (self.taps() * self.depth.extent()).div_ceil(splits);
        let per_term = self.iteration.channels;
        let sums = BlockedSums::of_products(tile.variables(), "vec4<f32>", products, per_term);
        sums.declare(code);
        sums
    }

    fn combine_and_store(&self, code: &mut Code, tile: Tile, splits: Splits) {
        let add = |a: &str, b: &str| format!("{a} + {b}");
        splits.combine(code, &tile.variables(), add, |code| {
            self.store(code, tile, 1)
        });
    }

    /// Stores the sums of a tile, which starts at `first_pixel` and `first_quad` and whose quads are
    /// `quad_stride` apart.
    fn store(&self, code: &mut Code, tile: Tile, quad_stride: usize) {
        let constant_term = self.constant_term();
        for (p, q) in tile.sums() {
            let pixel = format!("first_pixel + {p}");
            let quad = format!("first_quad + {}", q * quad_stride);
            code.block(format!("if {pixel} < PIXELS && {quad} < QUADS"), |code| {
                emit!(
                    code,
                    "epilogue(batch * PIXELS + {pixel}, {quad}, sum{p}_{q}{constant_term});"
                );
            });
        }
    }

    /// ` + n zx zw`, or nothing if that is 0.
    fn constant_term(&self) -> String {
        let products = (self.taps() * self.depth.extent()) as i32;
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
