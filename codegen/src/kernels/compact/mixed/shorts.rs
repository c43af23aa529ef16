//! The map that rescales a wide layer's sums to `i16`, as the epilogue of its kernel.

use nnbake_compiler::formulas::{SumRescale, SumRounding};
use nnbake_compiler::ir::ElementType::{I16, I32};
use nnbake_compiler::ir::{Bounds, Expr, LinearLayer, Multiplier, NodeId, Scalar, Value};
use nnbake_runtime::kernels::{self, ShortRounding};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, descriptor};
use crate::kernels::packer::Packer;

pub struct ShortScaling {
    pub map: NodeId,
    /// A mantissa with 31 fraction bits and an exponent, once or for each channel.
    multipliers: Vec<[i32; 2]>,
    rounding: ShortRounding,
    zero_point: i16,
    clamp: Bounds,
}

impl ShortScaling {
    /// Present if such a map is all that reads the layer.
    pub fn after(layer: &LinearLayer<'_>) -> Option<Self> {
        let graph = layer.graph;
        let map = graph.only_reader(layer.result())?;
        let rescale = SumRescale::read(graph.node(map).op.as_map()?)?;
        let result = graph.ty(map.into());
        if result.element != I16 || !result.has_shape_of(graph.ty(layer.result())) {
            return None;
        }
        Self::of(layer, map, &rescale)
    }

    /// Present if `rescale`, which is part of the map's formula, suits the layer's kernel.
    pub fn of(layer: &LinearLayer<'_>, map: NodeId, rescale: &SumRescale) -> Option<Self> {
        let operands = layer.graph.operands(map);
        let reads_layer =
            matches!(rescale.sum, Expr::Operand(position) if operands[position] == layer.result());
        let Expr::Literal(Scalar::Int(zero_point)) = rescale.zero_point else {
            return None;
        };
        if !reads_layer {
            return None;
        }
        let mantissas = channel_numbers(layer, &operands, &rescale.mantissa)?;
        let exponents = channel_numbers(layer, &operands, &rescale.exponent)?;
        let count = mantissas.len().max(exponents.len());
        let pairs = mantissas.iter().cycle().zip(exponents.iter().cycle());
        let multipliers = pairs
            .take(count)
            .map(|(&mantissa, &exponent)| stored(rescale.rounding, mantissa, exponent));
        let mut multipliers: Vec<_> = multipliers.collect::<Option<_>>()?;
        if multipliers.iter().all(|other| *other == multipliers[0]) {
            multipliers.truncate(1);
        }
        Some(Self {
            map,
            multipliers,
            rounding: match rescale.rounding {
                SumRounding::Twice => ShortRounding::Twice,
                SumRounding::Upward => ShortRounding::Upward,
                SumRounding::AwayFromZero => ShortRounding::AwayFromZero,
            },
            zero_point: zero_point.try_into().ok()?,
            clamp: rescale.clamp.then(I16.range().into()),
        })
    }

    pub fn pack(&self, packer: &mut Packer<'_>) -> kernels::ShortScaling {
        kernels::ShortScaling {
            multipliers: packer.store(&self.multipliers),
            per_channel: self.multipliers.len() > 1,
            rounding: self.rounding,
            zero_point: self.zero_point,
            clamp: [self.clamp.low as i16, self.clamp.high as i16],
        }
    }
}

/// The same for sums of 64 bits, with their biases.
pub struct WideScaling {
    biases: Vec<i64>,
    pub shorts: ShortScaling,
}

impl WideScaling {
    /// `None` unless it rounds once.
    pub fn new(biases: Vec<i64>, shorts: ShortScaling) -> Option<Self> {
        (shorts.rounding != ShortRounding::Twice).then_some(Self { biases, shorts })
    }

    pub fn pack(&self, packer: &mut Packer<'_>) -> kernels::WideScaling {
        kernels::WideScaling {
            biases: packer.store(&self.biases),
            shorts: self.shorts.pack(packer),
        }
    }
}

/// The constant that a `leaf` of a map stands for, if it is one number or one for each channel.
fn channel_numbers(layer: &LinearLayer<'_>, operands: &[Value], leaf: &Expr) -> Option<Vec<i32>> {
    let operand = match *leaf {
        Expr::Literal(Scalar::Int(number)) => return Some(vec![number]),
        Expr::Operand(position) => operands[position],
        _ => return None,
    };
    let graph = layer.graph;
    let ty = graph.ty(operand);
    let is_row = ty.count() == layer.outputs() && ty.shape.last() == Some(&layer.outputs());
    let adds_axes = ty.shape.len() > graph.ty(layer.result()).shape.len();
    if ty.element != I32 || adds_axes || !(is_row || ty.count() == 1) {
        return None;
    }
    Some(graph.constant(graph.origin(operand))?.elements().to_vec())
}

/// `None` for numbers that no importer makes, and for which the kernel is not exact.
fn stored(rounding: SumRounding, mantissa: i32, exponent: i32) -> Option<[i32; 2]> {
    if rounding == SumRounding::Upward {
        let is_usual = (0..1 << 15).contains(&mantissa) && (-31..8).contains(&exponent);
        return is_usual.then_some([mantissa << 16, exponent]);
    }
    let is_usual = Multiplier { mantissa, exponent }.check().is_ok();
    is_usual.then_some([mantissa, exponent])
}

descriptor!(ShortScaling {
    multipliers,
    per_channel,
    rounding,
    zero_point,
    clamp
});

descriptor!(WideScaling { biases, shorts });

impl Descriptor for ShortRounding {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Twice => quote!(ShortRounding::Twice),
            Self::Upward => quote!(ShortRounding::Upward),
            Self::AwayFromZero => quote!(ShortRounding::AwayFromZero),
        }
    }
}
