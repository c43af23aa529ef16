//! Convolutions whose every output channel reads one input channel.
//!
//! Neighbouring invocations take neighbouring quads of channels, so that their loads are
//! contiguous. Each computes a *tile* of a few pixels in a row, and loads every input and weight
//! for it once.

use std::collections::BTreeSet;

use nnbake_compiler::ir::{LinearLayer, Size, Window};

use super::channels::Channels;
use super::splits::BUSY_INVOCATIONS;
use super::sums::BlockedSums;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::shader::Shader;
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

/// The taps of one row are unrolled.
const MAX_WINDOW_WIDTH: usize = 64;

const MAX_TILE_PIXELS: usize = 4;

struct Depthwise<'a> {
    layer: LinearLayer<'a>,
    window: Window,
    /// Those of the result.
    channels: Channels,
    /// The width of the result.
    columns: Size,
    tiles_per_row: Size,
    tile_pixels: usize,
    quad_type: String,
}

impl<'a> NodeLowering<'a> {
    /// `None` if this kernel does not apply to the layer.
    pub(super) fn depthwise(
        &self,
        layer: &LinearLayer<'a>,
    ) -> Result<Option<Shader<'a>>, Obstacle> {
        let (Some(conv), Some(data)) = (layer.conv, self.graph.constant(layer.weights)) else {
            return Ok(None);
        };
        let weights = self.graph.ty(layer.weights);
        let [height, width] = conv.window.size;
        let reads_one_channel = layer.depth() == height * width;
        if !reads_one_channel || width > MAX_WINDOW_WIDTH {
            return Ok(None);
        }

        let result = self.result_type();
        let channels = Channels::ungrouped(layer.outputs());
        let mut shader = self.start_shader("depthwise", layer.input);
        shader.bind_derived("weights", weights.element, weights.count(), move || {
            pack_weights(data.bytes(), weights.element.size(), height * width)
        });
        self.bind(&mut shader, "bias", layer.bias);
        self.define_window(&mut shader, conv.window.stride, conv.window.padding);
        self.define_epilogue(&mut shader, layer, channels)?;

        let [rows, columns, _] = result.sizes_around(2);
        // A wider tile loads less for each product, but leaves fewer invocations.
        let widest = layer.pixels() * channels.quads() / BUSY_INVOCATIONS;
        let most_tiles = columns.extent().div_ceil(widest.clamp(1, MAX_TILE_PIXELS));
        let tile_pixels = columns.extent().div_ceil(most_tiles);
        let tiles_per_row = columns.div_ceil(tile_pixels as i64);
        let tiles = rows * &tiles_per_row;
        let depthwise = Depthwise {
            layer: *layer,
            window: conv.window,
            channels,
            columns,
            tiles_per_row,
            tile_pixels,
            quad_type: quad_type(result.element),
        };
        depthwise.define_load(&mut shader.code);
        depthwise.define_compute(&mut shader.code);
        Ok(Some(
            shader.for_each_index("compute", tiles * channels.quads()),
        ))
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

impl Depthwise<'_> {
    /// Defines `load`, which gives a quad's inputs less their zero point, or zeros in the padding.
    fn define_load(&self, code: &mut Code) {
        let ty = &self.quad_type;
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
                        self.channels.load("input", "pixel")
                    );
                } else if groups == 1 {
                    code.lines("let values = vec4(input_at(pixel));");
                } else {
                    let last = self.channels.count() - 1;
                    let channels = format!("quad_indices(quad * 4, {last}) / {depth_multiplier}");
                    emit!(
                        code,
                        "let values = input_gather(pixel * {groups} + {channels});"
                    );
                }
                let centered = subtract("values", input_zero);
                emit!(code, "return select({ty}(), {centered}, all(vec2(y, x) < vec2(HEIGHT, WIDTH)));");
            },
        );
    }

    fn define_compute(&self, code: &mut Code) {
        let tiles_per_row = wgsl(&self.tiles_per_row);
        let tile_pixels = self.tile_pixels;
        let quads = self.channels.quads();
        let [height, _] = self.window.size;
        let [dilation_y, _] = self.window.dilation;
        let sums = self.blocked_sums();
        code.block("fn compute(index: u32)", |code| {
            emit!(code, "let quad = index % {quads};");
            self.channels.declare_indices(code);
            emit!(
                code,
                "let column = index / {quads} % {tiles_per_row} * {tile_pixels};
                let pixel = index / {quads} / {tiles_per_row} * COLUMNS + column;
                let origin = window_origin(pixel);"
            );
            for p in 0..self.tile_pixels {
                emit!(code, "var sum{p} = {}();", self.quad_type);
            }
            sums.declare(code);
            code.block(format!("for (var i = 0u; i < {height}; i++)"), |code| {
                emit!(code, "let y = origin.y + i * {dilation_y};");
                self.add_row(code);
                sums.carry(code);
            });
            sums.finish(code);
            self.store(code);
        });
    }

    fn blocked_sums(&self) -> BlockedSums {
        if self.layer.epilogue.requantization.is_some() {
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
        let mut loaded = BTreeSet::new();
        for tap in 0..width {
            let weights = self
                .channels
                .load("weights", &format!("(i * {width} + {tap})"));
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
        let last_tile_start = (&self.tiles_per_row - 1) * self.tile_pixels;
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
