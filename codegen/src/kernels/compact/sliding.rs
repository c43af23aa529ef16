//! The windows of a layer or a pool, which the compact kernels clip to the image.

use nnbake_compiler::ir::{Graph, LinearLayer, NodeId, Size, Value, Window};
use nnbake_compiler::plan::{Overlap, WindowAxis, Windows};
use nnbake_compiler::{Error, Result};
use nnbake_runtime::kernels::{self, Axis, Place};

use crate::descriptor::{Call, descriptor};
use crate::kernels::kernel::Needs;
use crate::kernels::packer::Packer;

/// Keeps every distance in an image with its padding inside 32 bits.
const MAX_PADDED_BYTES: usize = 1 << 30;

/// Where a kernel reads a window while it computes that pixel.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// From the input itself.
    InPlace,
    /// From a copy in scratch space, so the pixel may overwrite its own window.
    Gathered,
}

pub struct Sliding {
    input: Value,
    result: NodeId,
    /// Its `input` and `output` are placeholders, which [`Self::placed`] fills in.
    /// At the greatest sizes.
    pub geometry: kernels::Sliding,
    /// Its fields in a run, by their paths.
    sizes: Vec<(String, Size)>,
}

impl Sliding {
    /// For a convolution or a pool.
    pub fn of_window(graph: &Graph, node: NodeId, window: &Window) -> Self {
        let input = graph.operands(node)[0];
        let input_shape = &graph.ty(input).shape;
        let output_shape = &graph.ty(node.into()).shape;
        let [mut down, mut across] = [0, 1].map(|axis| {
            let positions = output_shape[axis + 1];
            let taps = window.size[axis];
            // A stride or a dilation that is never taken could be too large for the target.
            let stride = if positions > 1 {
                window.stride[axis]
            } else {
                1
            };
            let dilation = if taps > 1 { window.dilation[axis] } else { 1 };
            let [padding, _] = window.padding[axis];
            Axis {
                len: input_shape[axis + 1],
                positions,
                taps,
                stride,
                gap: dilation as u32 - 1,
                padding,
            }
        });
        // An image of one column has the bytes of one row, which gives the kernels longer runs.
        let mut names = ["down", "across"];
        if across == Axis::pointwise(1) {
            std::mem::swap(&mut down, &mut across);
            names.reverse();
        }
        let mut sizes = vec![("images".to_owned(), graph.ty(input).size(0))];
        for (axis, name) in (1..).zip(names) {
            sizes.push((format!("{name}.len"), graph.ty(input).size(axis)));
            sizes.push((
                format!("{name}.positions"),
                graph.ty(node.into()).size(axis),
            ));
        }
        Self {
            input,
            result: node,
            sizes,
            geometry: kernels::Sliding {
                input: Place::Arena(0),
                output: 0,
                images: input_shape[0],
                down,
                across,
                input_channels: input_shape[3],
                output_channels: output_shape[3],
            },
        }
    }

    /// The rows of a matrix product are one row of pixels, and each batch is an image.
    pub fn of_layer(layer: &LinearLayer<'_>) -> Self {
        if let Some(conv) = layer.conv {
            return Self::of_window(layer.graph, layer.node, &conv.window);
        }
        let [batches, outputs, depth] = layer.matrix_sizes();
        let sizes = [
            ("images", batches),
            ("across.len", layer.row_count()),
            ("across.positions", layer.row_count()),
            ("input_channels", depth),
            ("output_channels", outputs),
        ];
        Self {
            sizes: sizes.map(|(path, size)| (path.to_owned(), size)).into(),
            input: layer.input,
            result: layer.node,
            geometry: kernels::Sliding {
                input: Place::Arena(0),
                output: 0,
                images: layer.batches(),
                down: Axis::pointwise(1),
                across: Axis::pointwise(layer.rows_per_batch()),
                input_channels: layer.depth(),
                output_channels: layer.outputs(),
            },
        }
    }

    /// Whether the windows are consecutive runs of the input: each a pixel, or each a whole image.
    pub fn is_matrix_product(&self) -> bool {
        let axes = [self.geometry.down, self.geometry.across];
        let is_pointwise = |axis: &Axis| *axis == Axis::pointwise(axis.len);
        let is_whole = |axis: &Axis| {
            axis.positions == 1 && axis.taps == axis.len && axis.padding == 0 && axis.gap == 0
        };
        axes.iter().all(is_pointwise) || axes.iter().all(is_whole)
    }

    /// Has each run work out the geometry in a call.
    pub fn sized(&self, call: Call) -> Call {
        self.sizes
            .iter()
            .fold(call, |call, (path, size)| call.sized(path, size))
    }

    /// Every compact kernel finishes its pixels in order, so its result may trail its input.
    pub fn overlap(&self, reading: Reading) -> Overlap {
        let window_axis = |axis: Axis| WindowAxis {
            len: axis.len,
            positions: axis.positions,
            taps: axis.taps,
            stride: axis.stride,
            dilation: axis.dilation(),
            padding: axis.padding,
        };
        Overlap::Trailing(Windows {
            images: self.geometry.images,
            down: window_axis(self.geometry.down),
            across: window_axis(self.geometry.across),
            reads_window_first: reading == Reading::Gathered,
        })
    }

    /// A layer reads its residual element by element, so its result may replace that.
    pub fn layer_needs(&self, layer: &LinearLayer<'_>, reading: Reading) -> Needs {
        let input = self.overlap(reading);
        let weights = Overlap::None;
        let bias = Overlap::None;
        let element = layer.element(layer.result());
        let residual = match layer.residual {
            Some(residual) if layer.element(residual) == element => Overlap::InPlace,
            _ => Overlap::None,
        };
        Needs {
            overlaps: vec![input, weights, bias, residual],
            ..Needs::ranged()
        }
    }

    pub fn check_padded_size(&self, graph: &Graph) -> Result<()> {
        let geometry = self.geometry;
        let padded_len =
            |axis: Axis| (axis.positions - 1) * axis.stride + (axis.taps - 1) * axis.dilation() + 1;
        let pixels = padded_len(geometry.down).saturating_mul(padded_len(geometry.across));
        let pixel_bytes = geometry.input_channels * graph.ty(self.input).element.size();
        if pixels.saturating_mul(pixel_bytes) > MAX_PADDED_BYTES {
            return Err(Error::new(
                "its input with the padding is past the limit of 1 GiB",
            ));
        }
        Ok(())
    }

    pub fn placed(&self, packer: &mut Packer<'_>) -> Result<kernels::Sliding> {
        self.check_padded_size(packer.graph)?;
        Ok(kernels::Sliding {
            input: packer.place(self.input),
            output: packer.offset(self.result),
            ..self.geometry
        })
    }
}

descriptor!(Sliding {
    input,
    output,
    images,
    down,
    across,
    input_channels,
    output_channels
});
descriptor!(Axis {
    len,
    positions,
    taps,
    stride,
    gap,
    padding
});
