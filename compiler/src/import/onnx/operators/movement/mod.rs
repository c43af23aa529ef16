//! Operators that move, pick or make elements without computing with them.

pub(super) mod indexing;
pub(super) mod joins;
mod pad;
mod scatters;
mod shapes;
mod sources;
#[cfg(test)]
mod tests;

use super::ImportNode::{Any, One};
use super::{ANY, NUMBERS, NodeRule, fixed, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Concat", ANY, Any(joins::concat)),
    rule("Constant", ANY, Any(sources::constant)),
    rule("ConstantOfShape", "i64", Any(sources::constant_of_shape)),
    rule("DepthToSpace", ANY, One(shapes::depth_to_space)),
    rule("Expand", ANY, Any(shapes::expand)),
    rule("EyeLike", ANY, One(indexing::eye_like)),
    rule("Flatten", ANY, Any(shapes::flatten)),
    rule("Gather", ANY, Any(indexing::gather)),
    rule("GatherElements", ANY, One(indexing::gather_elements)),
    rule("GatherND", ANY, One(indexing::gather_nd)),
    fixed("OneHot", NUMBERS, One(indexing::one_hot)),
    rule("Pad", ANY, Any(pad::pad)),
    rule("Range", "f32 f64 i16 i32 i64", Any(sources::range)),
    rule("Reshape", ANY, Any(shapes::reshape)),
    rule("ReverseSequence", ANY, One(indexing::reverse_sequence)),
    rule("Scatter", ANY, One(scatters::scatter_elements)),
    rule("ScatterElements", ANY, One(scatters::scatter_elements)),
    rule("ScatterND", ANY, One(scatters::scatter_nd)),
    rule("Shape", ANY, Any(sources::shape)),
    rule("Size", ANY, Any(sources::size)),
    rule("Slice", ANY, Any(joins::slice)),
    rule("SpaceToDepth", ANY, One(shapes::space_to_depth)),
    rule("Split", ANY, Any(joins::split)),
    rule("Squeeze", ANY, One(shapes::squeeze)),
    rule("TensorScatter", ANY, One(scatters::tensor_scatter)),
    rule("Tile", ANY, One(shapes::tile)),
    rule("Transpose", ANY, One(shapes::transpose)),
    rule("Trilu", ANY, One(indexing::trilu)),
    rule("Unsqueeze", ANY, Any(shapes::unsqueeze)),
    rule("com.microsoft::GatherND", ANY, One(indexing::gather_nd)),
    rule("com.microsoft::Trilu", ANY, One(indexing::trilu)),
];
