//! A step of a recurrent layer of floats: its gates, and for a single row the product before them.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{
    Cell, Data, ElementType, Epilogue, Graph, LinearLayer, NodeId, Op, Value,
};
use nnbake_compiler::plan::Overlap;
use nnbake_runtime::kernels::{FloatCell, FloatGates, Place, RowProduct};
use nnbake_runtime::scalar::sums::PRODUCT_BLOCK;
use nnbake_runtime::simd::{LANES, VECTOR_BYTES};
use proc_macro2::TokenStream;
use quote::quote;

use super::panels::{Format, Panels, bias_headers};
use crate::descriptor::{Descriptor, call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct CellStep<'a> {
    graph: &'a Graph,
    node: NodeId,
    gates: FloatGates,
    product: Option<Product<'a>>,
}

struct Product<'a> {
    layer: LinearLayer<'a>,
    weights: &'a Data,
    biases: &'a Data,
}

/// Takes a cell, or the product that only a cell reads.
pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let (node, product) = match site.layer {
        Some(layer) => (
            site.graph.only_reader(layer.result())?,
            Some(row_product(layer)?),
        ),
        None => (site.node, None),
    };
    let gates = match site.graph.node(node).op {
        Op::Cell(Cell::Rnn) => FloatGates::Rnn,
        Op::Cell(Cell::Gru) => FloatGates::Gru,
        Op::Cell(Cell::GruReset) => FloatGates::GruReset,
        Op::Cell(Cell::GruUpdate) => FloatGates::GruUpdate,
        Op::Cell(Cell::Lstm { clip }) => FloatGates::Lstm { clip },
        _ => return None,
    };
    Some(Box::new(CellStep {
        graph: site.graph,
        node,
        gates,
        product,
    }))
}

/// Several rows are faster in the general kernel, where they share their loads of weights. It also
/// adds a long sum in blocks.
fn row_product(layer: LinearLayer<'_>) -> Option<Product<'_>> {
    let (weights, biases) = layer.parameters()?;
    let is_plain = layer.conv.is_none()
        && *layer.epilogue == Epilogue::NONE
        && layer.element(layer.weights) == ElementType::F32;
    (is_plain && layer.pixels() == 1 && layer.depth() <= PRODUCT_BLOCK).then_some(Product {
        layer,
        weights,
        biases,
    })
}

impl Kernel for CellStep<'_> {
    fn needs(&self) -> Needs {
        let mut reads = self.graph.operands(self.node);
        let mut scratch_bytes = None;
        if let Some(Product { layer, .. }) = &self.product {
            reads.splice(..1, layer.operands().to_vec());
            scratch_bytes = Some(layer.outputs().div_ceil(LANES) * VECTOR_BYTES);
        }
        let result_bytes = self.graph.ty(self.node.into()).bytes();
        let overlap = |read: Value| {
            if self.graph.ty(read).bytes() == result_bytes {
                Overlap::InPlace
            } else {
                Overlap::None
            }
        };
        Needs {
            scratch_bytes,
            overlaps: reads.into_iter().map(overlap).collect(),
            ..Needs::ranged()
        }
    }

    fn activation(&self) -> Option<NodeId> {
        self.product.as_ref().map(|_| self.node)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let operands = self.graph.operands(self.node);
        let [rows, width] = self.graph.ty(self.node.into()).dimensions()?;
        let (product, recurrent) = match &self.product {
            Some(product) => (
                Some(product.pack(packer)?),
                Place::Arena(packer.scratch().start),
            ),
            None => (None, packer.place(operands[0])),
        };
        let last = operands.len() - 1;
        let last_result = self.graph.results(self.node).last();
        Ok(Action::Kernel(
            call!(cell_f32(FloatCell {
                gates: self.gates,
                rows,
                width,
                product,
                recurrent,
                input: packer.place(operands[1]),
                states: [2, 3].map(|position| packer.place(operands[last.min(position)])),
                outputs: [
                    packer.offset(self.node),
                    packer.offset(last_result.expect("a cell has results")),
                ],
            }))
            .sized("rows", self.graph.ty(self.node.into()).size(0)),
        ))
    }
}

impl Product<'_> {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<RowProduct> {
        let panels = Panels::in_filter_order(Format::F32, &self.layer);
        Ok(RowProduct {
            input: packer.place(self.layer.input),
            depth: self.layer.depth(),
            biases: packer.store(&bias_headers(self.biases, 1)),
            panels: packer.pool.store_packed(self.weights, panels)?,
        })
    }
}

impl Descriptor for FloatGates {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Rnn => quote!(FloatGates::Rnn),
            Self::Gru => quote!(FloatGates::Gru),
            Self::GruReset => quote!(FloatGates::GruReset),
            Self::GruUpdate => quote!(FloatGates::GruUpdate),
            Self::Lstm { clip } => {
                let clip = clip.tokens();
                quote!(FloatGates::Lstm { clip: #clip })
            }
        }
    }
}

descriptor!(FloatCell {
    gates,
    rows,
    width,
    product,
    recurrent,
    input,
    states,
    outputs
});
descriptor!(RowProduct {
    input,
    depth,
    biases,
    panels
});
