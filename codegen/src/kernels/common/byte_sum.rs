//! The sum of two quantized tensors, as a step of its own or as the residual of a layer.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::{ElementType, LinearLayer, NodeId, Value};
use nnbake_runtime::kernels::{Add, Axis, ByteSum, SumScaling};
use proc_macro2::TokenStream;
use quote::quote;

use super::linear_sum;
use super::map::{flat_byte_map, flat_map_needs, map_rows};
use crate::descriptor::{Call, Descriptor, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::{byte_encoding, byte_range, residual_sum, runtime_multiplier};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Sum {
    node: NodeId,
    terms: [Value; 2],
    sum: ByteSum,
    needs: Needs,
    rows: Option<Axis>,
    call: fn(Add) -> Call,
}

/// The vector and the compact kernel take the same descriptor. `call` makes a call of one of them.
pub fn select<'a>(site: &Site<'a, '_>, call: fn(Add) -> Call) -> Selected<'a> {
    let expr = flat_byte_map(site)?;
    let terms: [Value; 2] = site.operands[..].try_into().ok()?;
    let elements = terms.map(|term| site.graph.ty(term).element);
    let result = site.result.element;
    let addition = Addition::recognize(expr, elements, result)?;
    let sum = byte_sum(addition, elements, result)?;
    Some(Box::new(Sum {
        node: site.node,
        terms,
        sum,
        needs: flat_map_needs(site),
        rows: map_rows(site),
        call,
    }))
}

impl Kernel for Sum {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn rolling_axis(&self) -> Option<Axis> {
        self.rows
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let len = packer.graph.ty(self.node.into()).element_count();
        let call = (self.call)(Add {
            inputs: self.terms.map(|term| packer.place(term)),
            output: packer.offset(self.node),
            len: len.extent(),
            sum: self.sum,
        });
        Ok(Action::Kernel(call.sized("len", len)))
    }
}

/// The same sum with its terms in the other order.
pub fn commuted(mut add: Add) -> Add {
    add.inputs.reverse();
    std::mem::swap(&mut add.sum.first, &mut add.sum.second);
    match &mut add.sum.scaling {
        SumScaling::Rescaled { terms, .. } => terms.reverse(),
        SumScaling::Linear { factors, .. } => factors.reverse(),
    }
    add
}

/// How an 8-bit layer adds its residual, if it has one.
pub fn residual(layer: &LinearLayer<'_>) -> Option<ByteSum> {
    let addition = residual_sum(layer.epilogue)?;
    let result = layer.element(layer.result());
    let residual = layer.element(layer.residual?);
    byte_sum(addition, [result, residual], result)
}

/// `None` for a sum of floats.
fn byte_sum(addition: Addition, terms: [ElementType; 2], result: ElementType) -> Option<ByteSum> {
    let scaled = addition.scaled?;
    let [first_element, second_element] = terms;
    let [first_zero, second_zero, result_zero] = scaled.zero_points;
    let [first_multiplier, second_multiplier, result_multiplier] = scaled.multipliers;
    let rescaled = SumScaling::Rescaled {
        terms: [first_multiplier, second_multiplier].map(runtime_multiplier),
        result: runtime_multiplier(result_multiplier),
    };
    let clamp = addition.clamp.then(result.range().into());
    Some(ByteSum {
        first: byte_encoding(first_element, first_zero),
        second: byte_encoding(second_element, second_zero),
        scaling: linear_sum::find(&scaled, terms, clamp).unwrap_or(rescaled),
        output: byte_range(result, result_zero, addition.clamp),
    })
}

descriptor!(Add {
    inputs,
    output,
    len,
    sum
});
descriptor!(ByteSum {
    first,
    second,
    scaling,
    output
});

impl Descriptor for SumScaling {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Rescaled { terms, result } => {
                let terms = terms.tokens();
                let result = result.tokens();
                quote!(Rescaled { terms: #terms, result: #result })
            }
            Self::Linear {
                factors,
                offset,
                shift,
            } => {
                let factors = factors.tokens();
                let offset = offset.tokens();
                let shift = shift.tokens();
                quote!(Linear { factors: #factors, offset: #offset, shift: #shift })
            }
        }
    }
}
