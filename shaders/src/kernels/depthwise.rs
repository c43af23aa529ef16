//! Convolutions whose every output channel reads one input channel.
//!
//! Neighbouring invocations take neighbouring quads of channels, so that their loads are
//! contiguous. Each computes a *tile* of a few pixels in a row, and loads every input and weight
//! for it once.

use std::collections::BTreeSet;

use nnbake_compiler::ir::{Data, ElementType, Graph, LinearLayer, NodeId, Size, Window};

use super::channels::Channels;
use super::epilogue::Bias;
use super::products::OPERATIONS_PER_LOAD;
use super::splits::BUSY_INVOCATIONS;
use super::sums::BlockedSums;
use super::{NodeLowering, Obstacle};
use crate::access::{quad_type, saturate};
use crate::shader::{Shader, ShaderBuilder};
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

/// The taps of one row are unrolled.
const MAX_WINDOW_WIDTH: usize = 64;

const MAX_TILE_PIXELS: usize = 4;

/// Roughly the scalar operations of rescaling a quad of integers.
const OPERATIONS_PER_RESCALE: usize = 128;

/// Keeps the names of a layer apart from those of the product that it is fused into.
const FUSED_PREFIX: &str = "depthwise_";

#[derive(Clone)]
pub struct Depthwise<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    window: Window,
    /// Those of the result.
    channels: Channels,
    /// The width of the result.
    columns: Size,
    tile_pixels: usize,
    quad_type: String,
    /// What the names of its bindings start with.
    prefix: &'static str,
}

impl<'a> NodeLowering<'a> {
    pub(super) fn depthwise(&self, depthwise: &Depthwise<'a>) -> Result<Shader<'a>, Obstacle> {
        let layer = &depthwise.layer;
        let mut shader = self.start_shader("depthwise", layer.input);
        self.define_operands(&mut shader, depthwise);
        self.define_epilogue(&mut shader, layer, depthwise.channels, depthwise.bias())?;
        depthwise.define_compute(&mut shader.code);
        let [rows, ..] = self.result_type().sizes_around(2);
        let tiles = rows * depthwise.tiles_per_row() * depthwise.channels.quads();
        Ok(shader.for_each_index("compute", tiles))
    }

    /// Defines the loads of the result as `name`, for a layer that is [fused](Depthwise::fused).
    pub(super) fn define_depthwise(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        depthwise: &Depthwise<'a>,
    ) -> Result<(), Obstacle> {
        let Depthwise {
            layer,
            channels,
            prefix,
            quad_type: ty,
            ..
        } = depthwise;
        self.bind(shader, &format!("{prefix}input"), layer.input);
        self.define_operands(shader, depthwise);
        let epilogue =
            self.epilogue_statements(shader, prefix, layer, *channels, depthwise.bias())?;
        let element = self.result_type().element;
        let quads = channels.quads();
        let header = format!("fn {name}_quad(index: u32) -> {ty}");
        shader.code.block(header, |code| {
            emit!(code, "let pixel = index / {quads};");
            emit!(code, "let quad = index % {quads};");
            depthwise.accumulate(code);
            code.lines("let sum = sum0;");
            code.lines(&epilogue);
            emit!(code, "return {};", saturate("values", element));
        });
        Ok(())
    }

    /// Binds the weights, and defines the loads of the input.
    fn define_operands(&self, shader: &mut ShaderBuilder<'a>, depthwise: &Depthwise<'a>) {
        let Depthwise {
            layer,
            weights,
            window,
            prefix,
            ..
        } = *depthwise;
        let ty = self.graph.ty(layer.weights);
        let pack = move || pack_weights(weights.bytes(), ty.element.size(), layer.depth());
        shader.bind_derived(&format!("{prefix}weights"), ty.element, ty.count(), pack);
        self.define_window(shader, window.stride, window.padding);
        depthwise.define_load(&mut shader.code);
    }
}

/// Transposes `[channel, tap]` to `[tap, channel]`, for elements of `size` bytes.
fn pack_weights(weights: &[u8], size: usize, taps: usize) -> Vec<u8> {
    let mut packed = Vec::with_capacity(weights.len());
    for tap in 0..taps {
        for channel in weights.chunks(size * taps) {
            packed.extend_from_slice(&channel[tap * size..][..size]);
        }
    }
    packed
}

impl<'a> Depthwise<'a> {
    /// `None` if this kernel does not apply to the node.
    pub fn of(graph: &'a Graph, id: NodeId) -> Option<Self> {
        let layer = graph.linear_layer(id)?;
        let window = layer.conv?.window;
        let [_, width] = window.size;
        let has_plain_weights = layer.epilogue.weight_scaling.is_none()
            && layer.element(layer.weights) != ElementType::I16;
        if layer.group_channels() > 1 || width > MAX_WINDOW_WIDTH || !has_plain_weights {
            return None;
        }
        let result = graph.ty(layer.result());
        let channels = Channels::ungrouped(layer.outputs());
        let columns = result.size(2);
        // A wider tile loads less for each product, but leaves fewer invocations.
        let widest = layer.pixels() * channels.quads() / BUSY_INVOCATIONS;
        let most_tiles = columns.extent().div_ceil(widest.clamp(1, MAX_TILE_PIXELS));
        Some(Self {
            layer,
            weights: graph.constant(layer.weights)?,
            window,
            channels,
            tile_pixels: columns.extent().div_ceil(most_tiles),
            columns,
            quad_type: quad_type(result.element),
            prefix: "",
        })
    }

    /// The form that computes one quad at a time, in the loads of another kernel. `None` unless the
    /// channels are whole quads.
    pub fn fused(&self) -> Option<Self> {
        self.channels.count().is_multiple_of(4).then(|| Self {
            tile_pixels: 1,
            prefix: FUSED_PREFIX,
            ..self.clone()
        })
    }

    pub fn invocations(&self) -> usize {
        (self.layer.pixels() * self.channels.quads()).div_ceil(self.tile_pixels)
    }

    /// Roughly the scalar operations that computing each result once takes.
    pub fn operations(&self) -> usize {
        let [height, width] = self.window.size;
        let [_, stride] = self.window.stride;
        let pixels = self.tile_pixels;
        let inputs = width + (pixels - 1) * stride.min(width);
        let per_row = (inputs + width) * OPERATIONS_PER_LOAD + 4 * pixels * width;
        let rescales = usize::from(self.layer.epilogue.requantization.is_some()) * pixels;
        let per_tile = height * per_row + rescales * OPERATIONS_PER_RESCALE;
        self.invocations().saturating_mul(per_tile)
    }

    fn bias(&self) -> Bias<'a> {
        let layer = self.layer;
        match layer.graph.constant(layer.bias) {
            Some(data) if layer.element(layer.bias) == ElementType::I32 => {
                Bias::Integers(Box::new(|| data.bytes().to_vec()))
            }
            _ => Bias::Operand,
        }
    }

    fn tiles_per_row(&self) -> Size {
        self.columns.div_ceil(self.tile_pixels as i64)
    }

    /// Defines `load`, which gives a quad's inputs less their zero point, or zeros in the padding.
    fn define_load(&self, code: &mut Code) {
        let ty = &self.quad_type;
        let input = format!("{}input", self.prefix);
        let groups = self.layer.groups();
        let depth_multiplier = self.channels.count() / groups;
        let requantization = self.layer.epilogue.requantization.as_ref();
        let input_zero = requantization.map_or(0, |requantization| requantization.input_zero);
        code.block(
            format!("fn load(image: u32, y: u32, x: u32, quad: u32) -> {ty}"),
            |code| {
                code.lines("let pixel = (image * HEIGHT + min(y, HEIGHT - 1)) * WIDTH + min(x, WIDTH - 1);");
                if depth_multiplier == 1 {
                    self.channels.declare_indices(code);
                    emit!(
                        code,
                        "let values = {};",
                        self.channels.load(&input, "pixel")
                    );
                } else if groups == 1 {
                    emit!(code, "let values = vec4({input}_at(pixel));");
                } else {
                    let last = self.channels.count() - 1;
                    let channels = format!("quad_indices(quad * 4, {last}) / {depth_multiplier}");
                    emit!(
                        code,
                        "let values = {input}_gather(pixel * {groups} + {channels});"
                    );
                }
                let centered = subtract("values", input_zero);
                emit!(code, "return select({ty}(), {centered}, all(vec2(y, x) < vec2(HEIGHT, WIDTH)));");
            },
        );
    }

    fn define_compute(&self, code: &mut Code) {
        let tiles_per_row = wgsl(&self.tiles_per_row());
        let tile_pixels = self.tile_pixels;
        let quads = self.channels.quads();
        code.block("fn compute(index: u32)", |code| {
            emit!(code, "let quad = index % {quads};");
            self.channels.declare_indices(code);
            emit!(
                code,
                "let column = index / {quads} % {tiles_per_row} * {tile_pixels};
                let pixel = index / {quads} / {tiles_per_row} * COLUMNS + column;"
            );
            self.accumulate(code);
            self.store(code);
        });
    }

    /// Declares `sumP` for each pixel of the tile that starts at `pixel`, and adds up its products.
    fn accumulate(&self, code: &mut Code) {
        let [height, _] = self.window.size;
        let [dilation_y, _] = self.window.dilation;
        code.lines("let origin = window_origin(pixel);");
        for p in 0..self.tile_pixels {
            emit!(code, "var sum{p} = {}();", self.quad_type);
        }
        let sums = self.blocked_sums();
        sums.declare(code);
        code.block(format!("for (var i = 0u; i < {height}; i++)"), |code| {
            emit!(code, "let y = origin.y + i * {dilation_y};");
            self.add_row(code);
            sums.carry(code);
        });
        sums.finish(code);
    }

    fn blocked_sums(&self) -> BlockedSums {
        if self.layer.element(self.layer.input) != ElementType::F32 {
            return BlockedSums::none();
        }
        let [height, width] = self.window.size;
        let variables = (0..self.tile_pixels).map(|p| format!("sum{p}")).collect();
        BlockedSums::of_products(variables, "vec4<f32>", height * width, width)
    }

    /// Adds the products of row `i` of the window to each sum of the tile.
    fn add_row(&self, code: &mut Code) {
        let [_, width] = self.window.size;
        let [_, stride] = self.window.stride;
        let [_, dilation] = self.window.dilation;
        let requantization = self.layer.epilogue.requantization.as_ref();
        let weight_zero = requantization.map_or(0, |requantization| requantization.weight_zero);
        let name = format!("{}weights", self.prefix);
        let mut loaded = BTreeSet::new();
        for tap in 0..width {
            let weights = self.channels.load(&name, &format!("(i * {width} + {tap})"));
            emit!(code, "let w{tap} = {};", subtract(&weights, weight_zero));
            for p in 0..self.tile_pixels {
                // This can wrap only for a pixel beyond the last column, which is not stored.
                let offset = (p * stride + tap * dilation) as u32;
                if loaded.insert(offset) {
                    emit!(
                        code,
                        "let x{offset} = load(origin.x, y, origin.z + {offset}, quad);"
                    );
                }
                emit!(code, "sum{p} += x{offset} * w{tap};");
            }
        }
    }

    fn store(&self, code: &mut Code) {
        let last_tile_start = (self.tiles_per_row() - 1) * self.tile_pixels;
        for p in 0..self.tile_pixels {
            let call = format!("epilogue(pixel + {p}, quad, sum{p});");
            if (&last_tile_start + p + 1).is_at_most(&self.columns) {
                code.lines(&call);
            } else {
                code.block(format!("if column + {p} < COLUMNS"), |code| {
                    code.lines(&call)
                });
            }
        }
    }
}

fn subtract(quad: &str, zero_point: i32) -> String {
    if zero_point == 0 {
        quad.to_owned()
    } else {
        format!("{quad} - ({zero_point})")
    }
}
