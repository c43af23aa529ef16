//! The sum of two quantized tensors, as a step of its own or as the residual of a layer.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::{ElementType, LinearLayer, NodeId, Value};
use nnbake_runtime::kernels::{Add, ByteSum, SumScaling};
use proc_macro2::TokenStream;
use quote::quote;

use super::linear_sum;
use super::map::{flat_byte_map, flat_map_needs};
use crate::descriptor::{Call, Descriptor, descriptor, tuple_variant};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{byte_range, residual_sum, runtime_multiplier};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Sum {
    node: NodeId,
    terms: [Value; 2],
    sum: ByteSum,
    needs: Needs,
    call: fn(Add) -> Call,
}

/// Each family has a kernel of its own for the same descriptor, which `call` names.
pub fn select<'a>(site: &Site<'a, '_>, call: fn(Add) -> Call) -> Selected<'a> {
    let expr = flat_byte_map(site)?;
    let terms: [Value; 2] = site.operands[..].try_into().ok()?;
    let elements = terms.map(|term| site.graph.ty(term).element);
    let result = site.result.element;
    let sum = byte_sum(
        Addition::recognize(expr, elements, result)?,
        elements,
        result,
    )?;
    Some(Box::new(Sum {
        node: site.node,
        terms,
        sum,
        needs: flat_map_needs(site),
        call,
    }))
}

impl Kernel for Sum {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Kernel((self.call)(Add {
            inputs: self.terms.map(|term| packer.place(term)),
            output: packer.offset(self.node),
            len: packer.graph.ty(self.node.into()).count(),
            sum: self.sum,
        })))
    }
}

/// How an 8-bit layer adds its residual, if it has one.
pub fn residual(layer: &LinearLayer<'_>) -> Option<ByteSum> {
    let result = layer.element(layer.result());
    byte_sum(
        residual_sum(layer.epilogue)?,
        [result, layer.element(layer.residual?)],
        result,
    )
}

/// `None` for a sum of floats.
fn byte_sum(addition: Addition, terms: [ElementType; 2], result: ElementType) -> Option<ByteSum> {
    let scaled = addition.scaled?;
    let [first, second, last] = scaled.zero_points;
    let linear = linear_sum::find(&scaled, terms, addition.clamp.then(result.range().into()));
    Some(ByteSum {
        zero_points: [first, second],
        unsigned: terms.map(|element| element == ElementType::U8),
        scaling: linear.unwrap_or(SumScaling::Rescaled(
            scaled.multipliers.map(runtime_multiplier),
        )),
        output: byte_range(result, last, addition.clamp),
    })
}

descriptor!(Add {
    inputs,
    output,
    len,
    sum
});
descriptor!(ByteSum {
    zero_points,
    unsigned,
    scaling,
    output
});

impl Descriptor for SumScaling {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Rescaled(multipliers) => tuple_variant(quote!(Rescaled), multipliers),
            Self::Linear {
                factors,
                offset,
                shift,
            } => {
                let [factors, offset, shift] = [factors.tokens(), offset.tokens(), shift.tokens()];
                quote!(Linear { factors: #factors, offset: #offset, shift: #shift })
            }
        }
    }
}
