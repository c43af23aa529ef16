//! Operators that combine the elements along some axes, or scale them by such a statistic.

pub(super) mod axes;
pub(super) mod normalizations;

use super::ImportNode::{Any, One};
use super::{ANY, FLOAT, NUMBERS, NodeRule, WIDE, fixed, rule};
use crate::compose::x;
use crate::ir::BinaryOp::{Add, Max, Min, Mul};
use crate::ir::UnaryOp::{Log, Sqrt};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("ArgMax", NUMBERS, One(|cx| axes::arg(cx, Max))),
    rule("ArgMin", NUMBERS, One(|cx| axes::arg(cx, Min))),
    rule("BatchNormalization", FLOAT, One(normalizations::batch)),
    rule("CumSum", WIDE, One(axes::cumsum)),
    rule("GroupNormalization", FLOAT, One(normalizations::group)),
    rule("InstanceNormalization", FLOAT, One(normalizations::instance)),
    fixed("LRN", FLOAT, One(normalizations::local_response)),
    rule("LayerNormalization", FLOAT, Any(normalizations::layer_norm)),
    rule("LogSoftmax", FLOAT, One(normalizations::log_softmax)),
    rule("LpNormalization", FLOAT, One(normalizations::lp)),
    rule("RMSNormalization", FLOAT, One(normalizations::root_mean_square)),
    rule("ReduceL1", WIDE, One(axes::sum_of_magnitudes)),
    rule("ReduceL2", FLOAT, One(|cx| axes::sum_of(cx, x(0) * x(0), x(0).apply(Sqrt)))),
    rule("ReduceLogSum", FLOAT, One(|cx| axes::sum_of(cx, x(0), x(0).apply(Log)))),
    rule("ReduceLogSumExp", FLOAT, One(axes::log_sum_exp)),
    rule("ReduceMax", ANY, One(|cx| axes::min_or_max(cx, Max))),
    rule("ReduceMean", WIDE, One(axes::mean)),
    rule("ReduceMin", ANY, One(|cx| axes::min_or_max(cx, Min))),
    rule("ReduceProd", WIDE, One(|cx| axes::plain(cx, Mul))),
    rule("ReduceSum", WIDE, One(|cx| axes::plain(cx, Add))),
    rule("ReduceSumSquare", WIDE, One(axes::sum_of_squares)),
    rule("SimplifiedLayerNormalization", FLOAT, One(normalizations::root_mean_square)),
    rule("Softmax", FLOAT, One(normalizations::softmax)),
    rule("TopK", NUMBERS, Any(axes::top_k)),
    rule("com.microsoft::SkipLayerNormalization", FLOAT, Any(|cx| normalizations::skip(cx, true))),
    rule("com.microsoft::SkipSimplifiedLayerNormalization", FLOAT, Any(|cx| normalizations::skip(cx, false))),
];
