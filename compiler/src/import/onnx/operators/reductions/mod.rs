//! Operators that combine the elements along some axes, or scale them by such a statistic.

pub(super) mod axes;
mod losses;
pub(super) mod normalizations;
mod scans;
#[cfg(test)]
mod tests;

use super::ImportNode::{Any, One};
use super::{ANY, FLOAT, NUMBERS, NodeRule, REAL, WIDE, fixed, rule};
use crate::compose::x;
use crate::ir::BinaryOp::{Add, Max, Min, Mul};
use crate::ir::UnaryOp::{Log, Sqrt};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("ArgMax", NUMBERS, One(|cx| axes::arg(cx, Max))),
    rule("ArgMin", NUMBERS, One(|cx| axes::arg(cx, Min))),
    rule("BatchNormalization", FLOAT, One(normalizations::batch)),
    rule("CumProd", WIDE, One(|cx| scans::cumulative(cx, Mul))),
    rule("CumSum", WIDE, One(|cx| scans::cumulative(cx, Add))),
    rule("GroupNormalization", FLOAT, One(normalizations::group)),
    rule("Hardmax", REAL, One(normalizations::hardmax)),
    rule("InstanceNormalization", FLOAT, One(normalizations::instance)),
    fixed("LRN", FLOAT, One(normalizations::local_response)),
    rule("LayerNormalization", FLOAT, Any(normalizations::layer_norm)),
    rule("LogCumSumExp", REAL, One(scans::log_sum_exp)),
    rule("LogSoftmax", REAL, One(normalizations::log_softmax)),
    rule("LpNormalization", FLOAT, One(normalizations::lp)),
    rule("MeanVarianceNormalization", REAL, One(normalizations::mean_variance)),
    rule("NegativeLogLikelihoodLoss", REAL, One(losses::negative_log_likelihood)),
    rule("RMSNormalization", FLOAT, One(normalizations::root_mean_square)),
    rule("ReduceL1", WIDE, One(axes::sum_of_magnitudes)),
    rule("ReduceL2", REAL, One(|cx| axes::sum_of(cx, x(0) * x(0), x(0).apply(Sqrt)))),
    rule("ReduceLogSum", REAL, One(|cx| axes::sum_of(cx, x(0), x(0).apply(Log)))),
    rule("ReduceLogSumExp", REAL, One(axes::log_sum_exp)),
    rule("ReduceMax", ANY, One(|cx| axes::min_or_max(cx, Max))),
    rule("ReduceMean", WIDE, One(axes::mean)),
    rule("ReduceMin", ANY, One(|cx| axes::min_or_max(cx, Min))),
    rule("ReduceProd", WIDE, One(|cx| axes::plain(cx, Mul))),
    rule("ReduceSum", WIDE, One(|cx| axes::plain(cx, Add))),
    rule("ReduceSumSquare", WIDE, One(axes::sum_of_squares)),
    rule("SimplifiedLayerNormalization", FLOAT, One(normalizations::root_mean_square)),
    rule("Softmax", REAL, One(normalizations::softmax)),
    rule("SoftmaxCrossEntropyLoss", REAL, Any(losses::cross_entropy)),
    rule("TopK", NUMBERS, Any(axes::top_k)),
    rule("com.microsoft::BiasSoftmax", FLOAT, One(normalizations::biased_softmax)),
    rule("com.microsoft::SkipLayerNormalization", FLOAT, Any(|cx| normalizations::skip(cx, true))),
    rule("com.microsoft::SkipSimplifiedLayerNormalization", FLOAT, Any(|cx| normalizations::skip(cx, false))),
];
