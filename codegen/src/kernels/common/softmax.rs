//! Softmax of floats, or in fixed point.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, NodeId, Op};
use nnbake_runtime::kernels::{self, Table};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, call, descriptor, tuple_variant};
use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Softmax {
    node: NodeId,
    kind: ir::Softmax,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Softmax(kind) = *site.op else {
        return None;
    };
    Some(Box::new(Softmax {
        node: site.node,
        kind,
    }))
}

impl Kernel for Softmax {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let operands = packer.graph.operands(self.node);
        let result = packer.graph.ty(self.node.into());
        let [rows, depth, _] = result.around(result.shape.len() - 1);
        let input = packer.place(operands[0]);
        let output = packer.offset(self.node);
        Ok(Action::Kernel(match self.kind {
            ir::Softmax::Float { beta } => {
                call!(softmax_f32(kernels::Softmax {
                    input,
                    output,
                    rows,
                    depth,
                    exponential: beta
                }))
            }
            ir::Softmax::FixedPoint => {
                let exponential = Table(packer.place(operands[1]));
                call!(softmax_i8(kernels::Softmax {
                    input,
                    output,
                    rows,
                    depth,
                    exponential
                }))
            }
        }))
    }
}

descriptor!(Softmax<E> { input, output, rows, depth, exponential });

impl Descriptor for Table {
    fn tokens(&self) -> TokenStream {
        tuple_variant(quote!(Table), &self.0)
    }
}
