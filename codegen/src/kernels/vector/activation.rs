//! Maps that a layer of floats can apply to each run of pixels, while those are in the cache.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use nnbake_compiler::formulas::{hard_sigmoid, hard_swish, leaky_relu, silu};
use nnbake_compiler::ir::{ElementType, Expr, LinearLayer, NodeId, Op, Scalar, UnaryOp, Value};
use nnbake_runtime::kernels::Activation;
use nnbake_runtime::simd::LANES;
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::Descriptor;
use crate::kernels::packer::Packer;
use crate::target::Target;

/// A map that a layer computes in its own step.
pub struct FusedActivation {
    pub node: NodeId,
    function: Function,
}

enum Function {
    Fixed(Activation),
    /// A leaky ReLU, with one slope for all channels or one for each.
    Leaky(Vec<f32>),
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
            [_] => unary_function(expr)?,
            [_, slopes] if is_any_of(&expr.canonical(), &[leaky_relu(Expr::Operand(1))]) => {
                channel_slopes(layer, slopes)?
            }
            _ => return None,
        };
        Some(Self { node, function })
    }

    /// Stores any slopes. `channels` are those of the layer once its pixels are joined.
    pub fn pack(&self, packer: &mut Packer<'_>, channels: usize) -> Activation {
        match &self.function {
            Function::Fixed(activation) => *activation,
            Function::Leaky(slopes) => {
                let len = channels.next_multiple_of(LANES);
                let lanes: Vec<_> = slopes.iter().copied().cycle().take(len).collect();
                Activation::Leaky {
                    slopes: packer.store(&lanes),
                }
            }
        }
    }
}

/// Whether an expression in `canonical` form is one of the `formulas`.
fn is_any_of(canonical: &Expr, formulas: &[Expr]) -> bool {
    formulas
        .iter()
        .any(|formula| formula.canonical() == *canonical)
}

fn unary_function(expr: &Expr) -> Option<Function> {
    // If it is a leaky ReLU, the slope is its last literal.
    let mut slope = 0.0;
    expr.visit(&mut |part| {
        if let Expr::Literal(Scalar::Float(literal)) = part {
            slope = *literal;
        }
    });
    let canonical = expr.canonical();
    if is_any_of(&canonical, &hard_swish_forms()) {
        Some(Function::Fixed(Activation::HardSwish))
    } else if is_any_of(&canonical, &[silu()]) {
        Some(Function::Fixed(Activation::Silu))
    } else if is_any_of(&canonical, &gelu_forms()) {
        Some(Function::Fixed(Activation::Gelu))
    } else if is_any_of(&canonical, &[leaky_relu(slope.into())]) {
        Some(Function::Leaky(vec![slope]))
    } else {
        None
    }
}

/// The ways that exporters write it, which differ only in rounding.
fn hard_swish_forms() -> [Expr; 4] {
    let x = || Expr::Operand(0);
    let ramp = || (x() + 3.0).clamp((0..=6).into());
    [
        hard_swish(),
        x() * ramp() / 6.0,
        x() * (ramp() / 6.0),
        x() * hard_sigmoid(1.0 / 6.0, 0.5),
    ]
}

/// The ways that exporters write it, which differ only in rounding.
fn gelu_forms() -> Vec<Expr> {
    let x = || Expr::Operand(0);
    let mut forms = Vec::new();
    for scaled in [x() * FRAC_1_SQRT_2, x() / SQRT_2] {
        let gate = scaled.apply(UnaryOp::Erf) + 1.0;
        forms.push(x() * 0.5 * gate.clone());
        forms.push(x() * gate.clone() * 0.5);
        forms.push(x() * (gate * 0.5));
    }
    forms
}

/// A leaky ReLU whose `slopes` are a constant that varies only along the channels.
fn channel_slopes(layer: &LinearLayer<'_>, slopes: Value) -> Option<Function> {
    let ty = layer.graph.ty(slopes);
    let is_per_channel = ty.element == ElementType::F32 && ty.shape.last() == Some(&ty.count());
    let data = layer.graph.constant(slopes).filter(|_| is_per_channel)?;
    Some(Function::Leaky(data.elements().to_vec()))
}

impl Descriptor for Activation {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Leaky { slopes } => {
                let slopes = slopes.tokens();
                quote!(Leaky { slopes: #slopes })
            }
            Self::HardSwish => quote!(HardSwish),
            Self::Silu => quote!(Silu),
            Self::Gelu => quote!(Gelu),
        }
    }
}
