//! The windows of a layer or a pool, which the compact kernels clip to the image.

use nnbake_compiler::ir::{Graph, LinearLayer, NodeId, Value, Window};
use nnbake_compiler::plan::{Overlap, WindowAxis, Windows};
use nnbake_compiler::{Error, Result};
use nnbake_runtime::kernels::{self, Axis, Place};

use crate::descriptor::descriptor;
use crate::kernels::kernel::Needs;
use crate::kernels::packer::Packer;

/// Keeps every distance in an image with its padding inside 32 bits.
const MAX_PADDED_BYTES: usize = 1 << 30;

pub struct Sliding {
    input: Value,
    result: NodeId,
    /// Without its places.
    pub geometry: kernels::Sliding,
}

impl Sliding {
    /// Of a convolution or a pool.
    pub fn of_window(graph: &Graph, node: NodeId, window: &Window) -> Self {
        let input = graph.operands(node)[0];
        let from = &graph.ty(input).shape;
        let to = &graph.ty(node.into()).shape;
        let mut axes = [0, 1].map(|axis| {
            let positions = to[axis + 1];
            let taps = window.size[axis];
            // A stride or a dilation that is never taken may be any size.
            let stride = if positions > 1 {
                window.stride[axis]
            } else {
                1
            };
            let gap = if taps > 1 {
                window.dilation[axis] as u32 - 1
            } else {
                0
            };
            Axis {
                len: from[axis + 1],
                positions,
                taps,
                stride,
                gap,
                padding: window.padding[axis][0],
            }
        });
        // The same bytes as a row give the kernels longer runs than as a column.
        if axes[1] == Axis::pointwise(1) {
            axes.swap(0, 1);
        }
        Self::new(input, node, from[0], axes, [from[3], to[3]])
    }

    /// The rows of a matrix product are one row of pixels, and each batch is an image.
    pub fn of_layer(layer: &LinearLayer<'_>) -> Self {
        if let Some(conv) = layer.conv {
            return Self::of_window(layer.graph, layer.node, &conv.window);
        }
        let axes = [1, layer.rows_per_batch()].map(Axis::pointwise);
        Self::new(
            layer.input,
            layer.node,
            layer.batches(),
            axes,
            [layer.depth(), layer.outputs()],
        )
    }

    fn new(
        input: Value,
        result: NodeId,
        images: usize,
        axes: [Axis; 2],
        channels: [usize; 2],
    ) -> Self {
        Self {
            input,
            result,
            geometry: kernels::Sliding {
                input: Place::Arena(0),
                output: 0,
                images,
                axes,
                channels,
            },
        }
    }

    /// Whether each window is one run of the input, with none shared.
    pub fn is_rows(&self) -> bool {
        let axes = &self.geometry.axes;
        let is_whole = |axis: &Axis| {
            (axis.positions, axis.taps, axis.padding, axis.gap) == (1, axis.len, 0, 0)
        };
        axes.iter().all(|axis| *axis == Axis::pointwise(axis.len)) || axes.iter().all(is_whole)
    }

    /// Every compact kernel finishes its pixels in order. See [`Windows::is_gathered`].
    pub fn overlap(&self, is_gathered: bool) -> Overlap {
        let [down, across] = self.geometry.axes.map(|axis| WindowAxis {
            len: axis.len,
            positions: axis.positions,
            taps: axis.taps,
            stride: axis.stride,
            dilation: axis.gap as usize + 1,
            padding: axis.padding,
        });
        Overlap::Trailing(Windows {
            images: self.geometry.images,
            down,
            across,
            is_gathered,
        })
    }

    /// A layer reads its residual as a map would.
    pub fn layer_needs(&self, layer: &LinearLayer<'_>, is_gathered: bool) -> Needs {
        let is_alike = layer
            .residual
            .is_some_and(|it| layer.element(it) == layer.element(layer.result()));
        let residual = if is_alike {
            Overlap::InPlace
        } else {
            Overlap::None
        };
        Needs {
            overlaps: vec![
                self.overlap(is_gathered),
                Overlap::None,
                Overlap::None,
                residual,
            ],
            ..Needs::default()
        }
    }

    pub fn placed(&self, packer: &mut Packer<'_>) -> Result<kernels::Sliding> {
        let reach = |axis: &Axis| {
            (axis.positions - 1) * axis.stride + (axis.taps - 1) * (axis.gap as usize + 1) + 1
        };
        let pixel = self.geometry.channels[0] * packer.graph.ty(self.input).element.size();
        if self
            .geometry
            .axes
            .iter()
            .map(reach)
            .fold(pixel, usize::saturating_mul)
            > MAX_PADDED_BYTES
        {
            return Err(Error::new(
                "its input with the padding is past the limit of 1 GiB",
            ));
        }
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
    axes,
    channels
});
descriptor!(Axis {
    len,
    positions,
    taps,
    stride,
    gap,
    padding
});
