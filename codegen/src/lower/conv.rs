//! Convolutions, and matrix products with constant weights, for the kernel over packed panels.

use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::{Conv, Data, ElementType, Epilogue, NodeId, Padding, Value};
use nnbake_compiler::{Error, Optimize, Result};
use nnbake_runtime::kernels::{
    self, Border, ByteEpilogue, FloatEpilogue, Grid, Place, Repacked, SumEpilogue,
};

use super::elementwise::byte_sum;
use super::fusion::Stage;
use super::panels::{self, ByteLayer, Channel};
use super::windows::Footprint;
use super::{Action, Lowering, byte_range, call, float_clamp};

/// What becomes of the weights once each tap has a word.
#[derive(Clone, Copy, PartialEq)]
enum Squeeze {
    None,
    /// The word holds one `f16`.
    Halves,
    /// It holds two `i16` that were `i8`.
    Pairs,
}

/// A descriptor, by the kernels that take it.
pub(super) enum Packed {
    Floats(kernels::Conv<FloatEpilogue>),
    Halves(kernels::Conv<FloatEpilogue>),
    Bytes(kernels::Conv<ByteEpilogue>),
    Triples(kernels::Conv<ByteEpilogue>),
    Shorts(kernels::Conv<SumEpilogue>),
}

impl Packed {
    pub fn call(self, is_depthwise: bool) -> Action {
        match (self, is_depthwise) {
            (Self::Floats(layer), false) => call!(conv_f32(layer)),
            (Self::Floats(layer), true) => call!(depthwise_f32(layer)),
            (Self::Halves(layer), false) => call!(conv_f16(layer)),
            (Self::Halves(layer), true) => call!(depthwise_f16(layer)),
            (Self::Bytes(layer), false) => call!(conv_8bit(layer)),
            (Self::Bytes(layer), true) => call!(depthwise_8bit(layer)),
            (Self::Triples(layer), _) => call!(depthwise_3x3_8bit(layer)),
            (Self::Shorts(layer), false) => call!(conv_i16(layer)),
            (Self::Shorts(layer), true) => call!(depthwise_i16(layer)),
        }
    }
}

/// The pixels of a layer, and where they are.
pub(super) struct Geometry {
    pub pixels: [usize; 3],
    /// Of the windows, the output and any residual.
    pub grids: Vec<Grid>,
    pub footprint: Footprint,
    /// Whether it runs a few rows at a time, so that those must stay rows.
    pub is_banded: bool,
}

impl Geometry {
    /// Takes `count` neighbours of a row for one pixel.
    fn join(&mut self, count: usize) {
        self.pixels[2] /= count;
        self.grids.iter_mut().for_each(|grid| grid.steps[2] *= count);
    }

    /// Makes rows as long as the grids allow, since the kernel pays a little for each.
    fn straighten(&mut self) {
        for outer in [1, 0] {
            if self.pixels[2] == 1 {
                self.grids.iter_mut().for_each(|grid| grid.steps[2] = grid.steps[outer]);
            }
            let runs_on = |grid: &Grid| grid.steps[outer] == self.pixels[2] * grid.steps[2];
            if !self.grids.iter().all(runs_on) {
                return;
            }
            self.pixels[2] *= std::mem::replace(&mut self.pixels[outer], 1);
        }
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn border(
        &mut self,
        image: Value,
        bordered: Value,
        [[top, bottom], [left, right]]: Padding,
        zero: i32,
    ) -> Result<Border> {
        let ([images, height, width, _], grid) = (self.graph.ty(image).dimensions()?, self.grid(image)?);
        Ok(Border {
            input: Some(grid),
            output: self.offset(bordered),
            images,
            rows: [top, height, bottom],
            columns: [left, width, right].map(|pixels| pixels * grid.steps[2]),
            fill: zero as u8,
        })
    }

    /// A layer of a chain is told where its rows go, as `banded`.
    pub(super) fn conv(&mut self, stage: Stage, conv: &Conv, banded: Option<Grid>) -> Result<Packed> {
        let (id, operands) = (stage.layer, self.graph.operands(stage.layer));
        let [images, rows, columns, outputs] = self.graph.ty(id.into()).dimensions()?;
        let depthwise = conv.groups > 1;
        if depthwise && [outputs, self.graph.ty(operands[0]).shape[3]] != [conv.groups; 2] {
            return Err(Error::unsupported("grouped convolution is not implemented"));
        }
        let mut grids =
            tensors(stage, &operands).map(|value| self.grid(value)).collect::<Result<Vec<_>>>()?;
        grids[1] = banded.unwrap_or(grids[1]);
        let (window, [image, row, pixel]) = (&conv.window, grids[0].steps);
        // A stride that is never taken may be any size.
        let stride = |axis: usize, count| if count > 1 { window.stride[axis] } else { 1 };
        grids[0].steps = [image, row * stride(0, rows), pixel * stride(1, columns)];
        let window_row = |i| {
            (0..window.size[1]).map(move |j| i * window.dilation[0] * row + j * window.dilation[1] * pixel)
        };
        let pixels = (0..window.size[0]).flat_map(window_row).collect();
        let footprint = Footprint { pixels, pixel_bytes: pixel, advance: grids[0].steps[2], depthwise };
        let (pixels, is_banded) = ([images, rows, columns], banded.is_some());
        self.packed(stage, &conv.epilogue, Geometry { pixels, grids, footprint, is_banded })
    }

    /// Each row is an image of one pixel, so that no two are joined and a NaN stays in its own.
    pub(super) fn packed_matmul(&mut self, stage: Stage, epilogue: &Epilogue) -> Result<Packed> {
        let operands = self.graph.operands(stage.layer);
        let rows = self.graph.ty(operands[0]).count() / self.graph.ty(operands[1]).shape[1];
        let grid = |value| Grid { place: self.place(value), steps: [self.graph.ty(value).bytes() / rows; 3] };
        let grids: Vec<_> = tensors(stage, &operands).map(grid).collect();
        let row_bytes = grids[0].steps[0];
        let footprint =
            Footprint { pixels: vec![0], pixel_bytes: row_bytes, advance: row_bytes, depthwise: false };
        self.packed(stage, epilogue, Geometry { pixels: [rows, 1, 1], grids, footprint, is_banded: false })
    }

    /// A product of floats whose panels are made in `scratch` by each run.
    pub(super) fn repacked(&mut self, id: NodeId, epilogue: &Epilogue, scratch: usize) -> Result<Action> {
        let operands = self.graph.operands(id);
        let [channels, depth] = self.graph.ty(operands[1]).dimensions()?;
        let [input, output] = [(operands[0], depth), (id.into(), channels)]
            .map(|(value, len)| Grid { place: self.place(value), steps: [0, 0, 4 * len] });
        let layer = kernels::Conv {
            pixels: [1, 1, self.graph.ty(operands[0]).count() / depth],
            channels,
            input,
            output,
            taps: (self.consecutive_taps(depth), depth),
            panels: Place::Arena(scratch),
            epilogue: float_epilogue(epilogue, None),
        };
        Ok(call!(matmul_f32(Repacked {
            weights: self.place(operands[1]),
            bias: self.place(operands[2]),
            layer
        })))
    }

    fn packed(&mut self, stage: Stage, epilogue: &Epilogue, geometry: Geometry) -> Result<Packed> {
        let (id, operands) = (stage.layer, self.graph.operands(stage.layer));
        let (weights, biases) = (self.packable(operands[1])?.bytes(), self.packable(operands[2])?.elements());
        let element = |value| self.graph.ty(value).element;
        let (result, depthwise) = (element(id.into()), geometry.footprint.depthwise);

        if element(operands[0]) == ElementType::I16 {
            let spread = panels::spread_bytes(bytemuck::cast_slice(weights), 1 + usize::from(depthwise));
            let channels = panels::plain_channels(bytemuck::cast_slice(&spread), biases);
            let squeeze = if depthwise { Squeeze::None } else { Squeeze::Pairs };
            return self.descriptor(geometry, &channels, None, squeeze, |_| SumEpilogue).map(Packed::Shorts);
        }
        let Some(requantization) = &epilogue.requantization else {
            let halved = element(operands[1]) == ElementType::F16;
            let spread = halved.then(|| panels::spread_halves(bytemuck::cast_slice(weights)));
            let channels =
                panels::plain_channels(spread.as_deref().map_or(weights, bytemuck::cast_slice), biases);
            let squeeze = if halved { Squeeze::Halves } else { Squeeze::None };
            let mut layer =
                self.descriptor(geometry, &channels, None, squeeze, |grid| float_epilogue(epilogue, grid))?;
            layer.epilogue.activation = self.activation(stage, layer.channels);
            return Ok(if halved { Packed::Halves(layer) } else { Packed::Floats(layer) });
        };
        let clamp = epilogue.clamp.then(result.range().into());
        let bytes = ByteLayer {
            requantization,
            input: element(operands[0]),
            weights: element(operands[1]),
            clamp,
            depthwise,
        };
        let (channels, wide) = bytes.channels(weights, biases);
        let zero_point_panel = bytes.remaining_zero_point() != 0;
        let extra = zero_point_panel.then(|| bytes.zero_point_channel(weights.len() / biases.len()));
        let output = byte_range(result, requantization.output_zero, clamp);
        let plain = ByteEpilogue { output, zero_point_panel, wide, residual: None };
        if let Some(layer) = self.triples(&geometry, &channels, plain)? {
            return Ok(Packed::Triples(layer));
        }
        let layer = self.descriptor(geometry, &channels, extra, Squeeze::None, |grid| ByteEpilogue {
            residual: grid.and_then(|grid| {
                Some((grid, byte_sum(residual_sum(epilogue)?, [result, element(operands[3])], result)?))
            }),
            ..plain
        })?;
        Ok(Packed::Bytes(layer))
    }

    pub(super) fn packable(&self, value: Value) -> Result<&'a Data> {
        self.graph
            .constant(value)
            .ok_or_else(|| Error::unsupported("its weights and bias must be known at build time"))
    }

    /// Stores the taps and panels. `epilogue` is given the residual's grid.
    fn descriptor<E>(
        &mut self,
        mut geometry: Geometry,
        channels: &[Channel<'_>],
        zero_point_channel: Option<Channel<'_>>,
        squeeze: Squeeze,
        epilogue: impl FnOnce(Option<Grid>) -> E,
    ) -> Result<kernels::Conv<E>> {
        // The zero point's share is measured once per pixel, so such a layer's pixels stay apart.
        let joinable = if self.target.optimize == Optimize::Speed && zero_point_channel.is_none() {
            geometry.pixels[2]
        } else {
            1
        };
        let taps = geometry.footprint.taps(channels.len(), joinable);
        geometry.join(taps.slots.len());
        if !geometry.is_banded {
            geometry.straighten();
        }

        self.constants.reserve(panels::packed_len(channels, &taps).saturating_mul(4))?;
        let mut words = panels::pack(channels, &taps);
        words.extend(zero_point_channel.into_iter().flat_map(|channel| panels::pack(&[channel], &taps)));
        if squeeze == Squeeze::Pairs {
            panels::narrow_pairs(&mut words, taps.offsets.len());
        }
        if squeeze != Squeeze::None {
            words = panels::close_up_halves(&words, taps.offsets.len());
        }
        Ok(kernels::Conv {
            pixels: geometry.pixels,
            channels: channels.len() * taps.slots.len(),
            input: geometry.grids[0],
            output: geometry.grids[1],
            taps: (self.store(&taps.offsets), taps.offsets.len()),
            panels: Place::Constant(self.store(&words)),
            epilogue: epilogue(geometry.grids.get(2).copied()),
        })
    }
}

pub(super) fn residual_sum(epilogue: &Epilogue) -> Option<Addition> {
    epilogue.residual.as_ref().map(|expr| Addition::read(expr).expect("the verifier recognized it"))
}

pub(super) fn float_epilogue(epilogue: &Epilogue, residual: Option<Grid>) -> FloatEpilogue {
    let residual = residual.zip(residual_sum(epilogue).map(|sum| float_clamp(sum.clamp)));
    FloatEpilogue { clamp: float_clamp(epilogue.clamp), residual, activation: None }
}

/// A layer's input, its result and any residual.
fn tensors(stage: Stage, operands: &[Value]) -> impl Iterator<Item = Value> {
    [operands[0], stage.end.into()].into_iter().chain(operands.get(3).copied())
}
