//! A chain of convolutions that runs a band of rows at a time. Each link but the first reads a *window*: the rows of its
//! input that one band needs.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, Graph, NodeId, Op, Value};
use nnbake_runtime::kernels::{self, Kind, MOST_BANDS_AT_ONCE};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, call, descriptor};
use crate::kernels::common::border::margins;
use crate::kernels::kernel::{Kernel, Link, LinkLayer, Needs};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// What the windows and weights of a chain may take together. Few cores have a smaller second cache.
const BAND_BYTES: usize = 224 << 10;

/// Fewer would leave too many tiles half empty.
const MIN_BAND_PIXELS: usize = 72;

pub struct Bands<'a> {
    graph: &'a Graph,
    /// Each of these is a [`Link`].
    kernels: Vec<Box<dyn Kernel + 'a>>,
    convolutions: Vec<NodeId>,
    /// Of the chain's result in a band.
    rows: usize,
}

/// The most rows of its result that a chain of `convolutions` can make at once within the cache. `None` if that is too
/// few, or if one of them cannot run in bands.
pub fn band_rows(graph: &Graph, convolutions: &[NodeId]) -> Option<usize> {
    let can_run_in_bands = |&conv: &NodeId| {
        let window = window(graph, conv);
        graph.ty(conv.into()).shape[0] == 1 && window.span(0) >= window.stride[0]
    };
    if !convolutions.iter().all(can_run_in_bands) {
        return None;
    }
    let [_, rows, columns, _] = graph.ty((*convolutions.last()?).into()).dimensions().ok()?;
    let weights: usize = convolutions
        .iter()
        .map(|&conv| graph.ty(graph.operands(conv)[1]).bytes())
        .sum();
    let fits = |&rows: &usize| {
        let windows: usize = windows(graph, convolutions, rows)
            .iter()
            .map(|(_, bytes)| bytes)
            .sum();
        weights + windows <= BAND_BYTES
    };
    (MIN_BAND_PIXELS.div_ceil(columns)..=rows)
        .take_while(fits)
        .last()
}

fn window(graph: &Graph, conv: NodeId) -> &ir::Window {
    let Op::Conv(conv) = &graph.node(conv).op else {
        unreachable!("only convolutions are links")
    };
    &conv.window
}

/// The input of each convolution but the first, with the bytes of it that `rows` of the chain's result need.
fn windows(graph: &Graph, convolutions: &[NodeId], mut rows: usize) -> Vec<(Value, usize)> {
    let mut windows = Vec::new();
    for &conv in convolutions[1..].iter().rev() {
        let input = graph.operands(conv)[0];
        let height = graph.ty(input).shape[1];
        let window = window(graph, conv);
        rows = (rows - 1)
            .saturating_mul(window.stride[0])
            .saturating_add(window.span(0))
            .min(height);
        windows.push((input, rows * (graph.ty(input).bytes() / height)));
    }
    windows.reverse();
    windows
}

fn link<'k>(kernel: &'k (dyn Kernel + '_)) -> &'k dyn Link {
    kernel.as_link().expect("a chain is made of links")
}

impl<'a> Bands<'a> {
    /// Their convolutions have [`band_rows`].
    pub fn new(graph: &'a Graph, kernels: Vec<Box<dyn Kernel + 'a>>) -> Self {
        let convolutions: Vec<_> = kernels
            .iter()
            .map(|kernel| link(&**kernel).conv())
            .collect();
        let rows = band_rows(graph, &convolutions).expect("a chain is only made if it fits");
        Self {
            graph,
            kernels,
            convolutions,
            rows,
        }
    }
}

impl Kernel for Bands<'_> {
    fn needs(&self) -> Needs {
        Needs {
            windows: windows(
                self.graph,
                &self.convolutions,
                self.rows * MOST_BANDS_AT_ONCE,
            ),
            writes_inside_border: true,
            reads_inside_border: true,
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let input = |conv: NodeId| self.graph.operands(conv)[0];
        let mut floats = Vec::new();
        let mut bytes = Vec::new();
        for (index, (kernel, &conv)) in self.kernels.iter().zip(&self.convolutions).enumerate() {
            let result = match self.convolutions.get(index + 1) {
                Some(&next) => input(next),
                None => kernel.activation().unwrap_or(conv).into(),
            };
            let output = packer.grid(result);
            let (kind, layer) = link(&**kernel).pack_link(packer, output)?;
            let stride = window(self.graph, conv).stride[0];
            let window_rows = window(self.graph, conv).span(0);
            let window =
                (index > 0).then(|| margins(self.graph, input(conv), packer.offset(input(conv))));
            let band = self.rows;
            match layer {
                LinkLayer::Floats(layer) => floats.push(kernels::Link {
                    layer,
                    kind,
                    stride,
                    window_rows,
                    window,
                    band,
                }),
                LinkLayer::Bytes(layer) => bytes.push(kernels::Link {
                    layer,
                    kind,
                    stride,
                    window_rows,
                    window,
                    band,
                }),
            }
        }
        Ok(Action::Kernel(if bytes.is_empty() {
            call!(bands_f32(floats))
        } else {
            call!(bands_8bit(bytes))
        }))
    }
}

descriptor!(Link<E> { layer, kind, stride, window_rows, window, band });

impl Descriptor for Kind {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Dense => quote!(Dense),
            Self::PerTap => quote!(PerTap),
            Self::Triples => quote!(Triples),
        }
    }
}
