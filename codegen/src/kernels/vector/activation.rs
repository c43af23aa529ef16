//! Maps that a layer of floats can apply to each run of pixels, while those are in the cache.

use nnbake_compiler::formulas::{gelu, hard_swish, leaky_relu, silu};
use nnbake_compiler::ir::{ElementType, Expr, LinearLayer, NodeId, Op, Scalar, Value};
use nnbake_runtime::kernels::Activation;
use nnbake_runtime::simd::LANES;
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, tuple_variant};
use crate::kernels::packer::Packer;
use crate::target::Target;

pub struct FusedActivation {
    pub node: NodeId,
    function: Function,
}

enum Function {
    Fixed(Activation),
    /// One for all channels, or one for each.
    Slopes(Vec<f32>),
}

impl FusedActivation {
    /// The one map that reads the layer's result, if the kernels know its function.
    pub fn after(layer: &LinearLayer<'_>, target: &Target) -> Option<Self> {
        let graph = layer.graph;
        let result = graph.ty(layer.result());
        if result.element != ElementType::F32 || target.wants_smallest_arena() {
            return None;
        }
        let node = graph.only_reader(layer.result())?;
        let Op::Map(expr) = &graph.node(node).op else {
            return None;
        };
        if graph.ty(node.into()).shape != result.shape {
            return None;
        }
        let function = match graph.operands(node)[..] {
            [_] => function_of_one(expr)?,
            [_, slopes] if is_formula(expr, &leaky_relu(Expr::Operand(1))) => {
                channel_slopes(layer, slopes)?
            }
            _ => return None,
        };
        Some(Self { node, function })
    }

    /// For a layer with so many `channels` once its pixels are joined.
    pub fn pack(&self, packer: &mut Packer<'_>, channels: usize) -> Activation {
        match &self.function {
            Function::Fixed(activation) => *activation,
            Function::Slopes(slopes) => {
                let lanes: Vec<_> = slopes
                    .iter()
                    .copied()
                    .cycle()
                    .take(channels.next_multiple_of(LANES))
                    .collect();
                Activation::Leaky(packer.store(&lanes))
            }
        }
    }
}

fn is_formula(expr: &Expr, formula: &Expr) -> bool {
    expr.canonical() == formula.canonical()
}

fn function_of_one(expr: &Expr) -> Option<Function> {
    // In a leaky ReLU the slope comes after the threshold.
    let mut slope = 0.0;
    expr.visit(&mut |part| {
        if let Expr::Literal(Scalar::Float(literal)) = part {
            slope = *literal;
        }
    });
    let known = [
        (hard_swish(), Function::Fixed(Activation::HardSwish)),
        (silu(), Function::Fixed(Activation::Silu)),
        (gelu(false), Function::Fixed(Activation::Gelu)),
        (leaky_relu(slope.into()), Function::Slopes(vec![slope])),
    ];
    known
        .into_iter()
        .find(|(formula, _)| is_formula(expr, formula))
        .map(|(_, function)| function)
}

fn channel_slopes(layer: &LinearLayer<'_>, slopes: Value) -> Option<Function> {
    let ty = layer.graph.ty(slopes);
    let is_per_channel = ty.element == ElementType::F32 && ty.shape.last() == Some(&ty.count());
    let data = layer.graph.constant(slopes).filter(|_| is_per_channel)?;
    Some(Function::Slopes(data.elements().to_vec()))
}

impl Descriptor for Activation {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Leaky(slopes) => tuple_variant(quote!(Leaky), slopes),
            Self::HardSwish => quote!(HardSwish),
            Self::Silu => quote!(Silu),
            Self::Gelu => quote!(Gelu),
        }
    }
}
