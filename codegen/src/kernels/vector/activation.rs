//! Maps that a layer of floats can apply to each run of pixels, while those are in the cache.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};
use std::sync::LazyLock;

use nnbake_compiler::formulas::{hard_sigmoid, hard_swish, leaky_relu, silu};
use nnbake_compiler::ir::{
    BinaryOp, Bounds, ElementType, Expr, LinearLayer, NodeId, Op, Scalar, UnaryOp, Value,
};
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
            // Of a finite number, each function gives a finite one.
            [_] if gives_finite_floats(layer) => unary_function(&expr.unsaturated())?,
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

/// Whether the layer never gives an infinity, as is so for TFLite's.
fn gives_finite_floats(layer: &LinearLayer<'_>) -> bool {
    let clamp = layer.epilogue.clamp;
    layer.residual.is_none() && clamp.then(Bounds::FINITE) == clamp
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
    if let Some(activation) = spelled_by(&canonical) {
        Some(Function::Fixed(activation))
    } else if is_any_of(&canonical, &[leaky_relu(slope.into())]) {
        Some(Function::Leaky(vec![slope]))
    } else {
        None
    }
}

/// The function without parameters that an expression in `canonical` form computes.
pub(super) fn spelled_by(canonical: &Expr) -> Option<Activation> {
    let (_, activation) = SPELLINGS.iter().find(|(form, _)| form == canonical)?;
    Some(*activation)
}

/// The ways that exporters write each function, in canonical form. They differ only in rounding.
static SPELLINGS: LazyLock<Vec<(Expr, Activation)>> = LazyLock::new(|| {
    let x = || Expr::Operand(0);
    let erfs = [x() * FRAC_1_SQRT_2, x() / SQRT_2].map(|scaled| scaled.apply(UnaryOp::Erf));
    let mut spellings = Vec::new();
    for (forms, activation) in [
        (hard_swish_forms().to_vec(), Activation::HardSwish),
        (vec![silu()], Activation::Silu),
        (gelu_forms(&erfs), Activation::Gelu),
        (gelu_forms(&approximate_erfs()), Activation::TanhGelu),
    ] {
        spellings.extend(forms.iter().map(|form| (form.canonical(), activation)));
    }
    spellings
});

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

/// `tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))`
fn approximate_erfs() -> [Expr; 4] {
    const ROOT: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f32 = 0.044_715;

    let x = || Expr::Operand(0);
    let arguments = [
        (x() + x().with(BinaryOp::Pow, 3.0) * CUBIC) * ROOT,
        (x() + x() * x() * x() * CUBIC) * ROOT,
        (x() + x() * CUBIC * x() * x()) * ROOT,
        x() * ROOT * (x() * CUBIC * x() + 1.0),
    ];
    arguments.map(|argument| argument.apply(UnaryOp::Tanh))
}

/// `x * (erf + 1) / 2` for each of the `erfs`.
fn gelu_forms(erfs: &[Expr]) -> Vec<Expr> {
    let x = || Expr::Operand(0);
    let mut forms = Vec::new();
    for erf in erfs {
        let gate = erf.clone() + 1.0;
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
            Self::TanhGelu => quote!(TanhGelu),
        }
    }
}
