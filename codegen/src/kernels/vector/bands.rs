//! A chain of convolutions that runs a band of rows at a time. Each link but the first reads a
//! *line buffer*, which holds only the rows of its input that one band needs.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, LinearLayer, NodeId, Value};
use nnbake_runtime::kernels::{self, Conv, LinkKernel, MAX_BANDS_AT_ONCE};
use proc_macro2::TokenStream;
use quote::quote;

use super::geometry::extent;
use crate::descriptor::{Descriptor, call, descriptor};
use crate::kernels::common::border::margins;
use crate::kernels::kernel::{Kernel, Link, LinkLayer, Needs};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// What the line buffers and weights of a chain may take together. Few cores have a smaller L2.
const MAX_BAND_BYTES: usize = 224 << 10;

/// Fewer would leave too many tiles half empty.
const MIN_BAND_PIXELS: usize = 72;

pub struct Bands<'a> {
    /// Each of these is a [`Link`].
    kernels: Vec<Box<dyn Kernel + 'a>>,
    /// One for each kernel.
    layers: Vec<BandedLayer<'a>>,
    /// The rows of the chain's result in a band.
    band_rows: usize,
}

/// A convolution, and how its window moves down the rows.
struct BandedLayer<'a> {
    layer: LinearLayer<'a>,
    stride: usize,
    window_rows: usize,
}

impl<'a> BandedLayer<'a> {
    fn new(graph: &'a Graph, conv: NodeId) -> Self {
        let layer = graph.linear_layer(conv).expect("a link is a layer");
        let window = layer.conv.expect("a link is a convolution").window;
        let [stride, _] = window.stride;
        Self {
            layer,
            stride,
            window_rows: window.span(0),
        }
    }

    fn result_pixels(&self) -> kernels::Extent {
        extent(&self.layer.graph.ty(self.layer.result()).shape)
    }

    /// A line buffer is for one image, and cannot skip rows.
    fn can_run_in_bands(&self) -> bool {
        self.result_pixels().images == 1 && self.window_rows >= self.stride
    }
}

/// The most rows of its result that a chain of `convolutions` can make at once within the cache.
/// `None` if that is too few, or if one of them cannot run in bands.
pub fn band_rows(graph: &Graph, convolutions: &[NodeId]) -> Option<usize> {
    let banded = |&conv: &NodeId| BandedLayer::new(graph, conv);
    let layers: Vec<_> = convolutions.iter().map(banded).collect();
    max_band_rows(&layers)
}

fn max_band_rows(layers: &[BandedLayer<'_>]) -> Option<usize> {
    if !layers.iter().all(BandedLayer::can_run_in_bands) {
        return None;
    }
    let weight_bytes =
        |BandedLayer { layer, .. }: &BandedLayer<'_>| layer.graph.ty(layer.weights).bytes();
    let weight_bytes: usize = layers.iter().map(weight_bytes).sum();
    let fits = |&rows: &usize| {
        let buffers = line_buffers(layers, rows);
        let buffer_bytes: usize = buffers.iter().map(|(_, bytes)| bytes).sum();
        weight_bytes + buffer_bytes <= MAX_BAND_BYTES
    };
    let result = layers.last()?.result_pixels();
    let min_rows = MIN_BAND_PIXELS.div_ceil(result.columns);
    (min_rows..=result.rows).take_while(fits).last()
}

/// The input of each layer but the first, with the bytes of it that a band needs.
fn line_buffers(layers: &[BandedLayer<'_>], band_rows: usize) -> Vec<(Value, usize)> {
    let mut buffers = Vec::new();
    let mut rows = band_rows;
    for banded in layers[1..].iter().rev() {
        let input = banded.layer.graph.ty(banded.layer.input);
        let height = extent(&input.shape).rows;
        let last_window = (rows - 1).saturating_mul(banded.stride);
        rows = last_window.saturating_add(banded.window_rows).min(height);
        buffers.push((banded.layer.input, rows * (input.bytes() / height)));
    }
    buffers.reverse();
    buffers
}

fn as_link<'k>(kernel: &'k (dyn Kernel + '_)) -> &'k dyn Link {
    kernel.as_link().expect("a chain is made of links")
}

impl<'a> Bands<'a> {
    /// The kernels are [`Link`]s, whose convolutions have [`band_rows`].
    pub fn new(graph: &'a Graph, kernels: Vec<Box<dyn Kernel + 'a>>) -> Self {
        let mut layers = Vec::new();
        for kernel in &kernels {
            layers.push(BandedLayer::new(graph, as_link(&**kernel).conv()));
        }
        let band_rows = max_band_rows(&layers).expect("a chain is only made if it fits");
        Self {
            kernels,
            layers,
            band_rows,
        }
    }

    /// The descriptor of one link, around that of its layer.
    fn link<E>(&self, index: usize, layer: Conv<E>, packer: &Packer<'_>) -> kernels::Link<E> {
        let banded = &self.layers[index];
        let input = banded.layer.input;
        kernels::Link {
            layer,
            kernel: as_link(&*self.kernels[index]).kernel(),
            stride: banded.stride,
            window_rows: banded.window_rows,
            line_buffer: (index > 0).then(|| margins(packer.graph, input, packer.offset(input))),
            band_rows: self.band_rows,
        }
    }
}

impl Kernel for Bands<'_> {
    fn needs(&self) -> Needs {
        Needs {
            line_buffers: line_buffers(&self.layers, self.band_rows * MAX_BANDS_AT_ONCE),
            writes_inside_border: true,
            reads_inside_border: true,
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        // All links have the same element type, so one of these stays empty.
        let mut floats = Vec::new();
        let mut bytes = Vec::new();
        for (index, kernel) in self.kernels.iter().enumerate() {
            let link = as_link(&**kernel);
            let result = match self.layers.get(index + 1) {
                Some(next) => next.layer.input,
                None => kernel.activation().unwrap_or(link.conv()).into(),
            };
            let output = packer.grid(result);
            match link.pack_link(packer, output)? {
                LinkLayer::Floats(layer) => floats.push(self.link(index, layer, packer)),
                LinkLayer::Bytes(layer) => bytes.push(self.link(index, layer, packer)),
            }
        }
        Ok(Action::Kernel(if bytes.is_empty() {
            call!(bands_f32(floats))
        } else {
            call!(bands_8bit(bytes))
        }))
    }
}

descriptor!(Link<E> { layer, kernel, stride, window_rows, line_buffer, band_rows });

impl Descriptor for LinkKernel {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Dense => quote!(LinkKernel::Dense),
            Self::DenseF16 => quote!(LinkKernel::DenseF16),
            Self::Sparse { panel_words } => {
                let panel_words = panel_words.tokens();
                quote!(LinkKernel::Sparse { panel_words: #panel_words })
            }
            Self::Depthwise => quote!(LinkKernel::Depthwise),
            Self::Depthwise3x3 => quote!(LinkKernel::Depthwise3x3),
        }
    }
}
