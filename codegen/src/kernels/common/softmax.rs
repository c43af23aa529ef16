//! Softmax of floats, or in fixed point.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, NodeId, Op, Value};
use nnbake_runtime::kernels::{self, Table};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, call, descriptor, tuple_variant};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Softmax {
    node: NodeId,
    logits: Value,
    exponential: Exponential,
}

enum Exponential {
    Float { beta: f32 },
    Table(Value),
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Softmax(kind) = *site.op else {
        return None;
    };
    let exponential = match (kind, &site.operands[..]) {
        (ir::Softmax::Float { beta }, _) => Exponential::Float { beta },
        (ir::Softmax::FixedPoint, &[_, table]) => Exponential::Table(table),
        _ => return None,
    };
    Some(Box::new(Softmax {
        node: site.node,
        logits: site.operands[0],
        exponential,
    }))
}

impl Kernel for Softmax {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = packer.graph.ty(self.node.into());
        let [rows, depth, _] = result.around(result.shape.len() - 1);
        let input = packer.place(self.logits);
        let output = packer.offset(self.node);
        let call = match self.exponential {
            Exponential::Float { beta } => {
                call!(softmax_f32(kernels::Softmax {
                    input,
                    output,
                    rows,
                    depth,
                    exponential: beta
                }))
            }
            Exponential::Table(table) => {
                let exponential = Table(packer.place(table));
                call!(softmax_i8(kernels::Softmax {
                    input,
                    output,
                    rows,
                    depth,
                    exponential
                }))
            }
        };
        let [rows, depth, _] = result.sizes_around(result.shape.len() - 1);
        Ok(Action::Kernel(
            call.sized("rows", rows).sized("depth", depth),
        ))
    }
}

descriptor!(Softmax<E> { input, output, rows, depth, exponential });

impl Descriptor for Table {
    fn tokens(&self) -> TokenStream {
        tuple_variant(quote!(Table), &self.0)
    }
}
