//! The table of supported operators.

mod activations;
mod arithmetic;
mod attention;
mod blocks;
mod contrib_attention;
mod control;
mod convolutions;
mod einsum;
mod indexing;
mod integer_products;
mod joins;
mod loops;
mod matrices;
mod normalizations;
mod pad;
mod pools;
mod product_inputs;
mod qlinear;
mod quantized;
mod ranged_resize;
mod recurrent;
mod reductions;
mod resize;
mod rotary;
mod sequences;
mod shapes;
mod sources;
mod window;

use ImportNode::{Any, One, Sequences};
use activations::real;
use arithmetic::{binary, compare, variadic};
use qlinear::{QLinearPorts, qlinear};
pub(super) use quantized::Encoding;

use super::Binding;
use super::context::NodeContext;
use super::layout::OnnxTensor;
use super::schema::NodeProto;
use crate::Result;
use crate::compose::x;
use crate::formulas;
use crate::ir::BinaryOp::{Add, Div, Equal, Less, LessEqual, Max, Min, Mul, Sub};
use crate::ir::UnaryOp::{
    Abs, Ceil, Cos, Erf, Exp, Floor, Log, Logistic, RoundEven, Sin, Sqrt, Tanh,
};
use crate::ir::{Expr, PoolKind};

#[derive(Clone, Copy)]
pub(super) enum ImportNode {
    One(fn(&mut NodeContext<'_, '_>) -> Result<OnnxTensor>),
    /// Any number of outputs, which may be empty.
    Any(fn(&mut NodeContext<'_, '_>) -> Result<Vec<Binding>>),
    /// Like `Any`, and its inputs may be sequences.
    Sequences(fn(&mut NodeContext<'_, '_>) -> Result<Vec<Binding>>),
}

pub(super) struct NodeRule {
    code: &'static str,
    /// The types that its first input may have.
    pub types: &'static str,
    pub import: ImportNode,
    /// Whether its inputs may have ranges.
    pub carries_ranges: bool,
}

const fn rule(code: &'static str, types: &'static str, import: ImportNode) -> NodeRule {
    NodeRule {
        code,
        types,
        import,
        carries_ranges: true,
    }
}

/// The rule of an operator that needs fixed shapes.
const fn fixed(code: &'static str, types: &'static str, import: ImportNode) -> NodeRule {
    NodeRule {
        carries_ranges: false,
        ..rule(code, types, import)
    }
}

const FLOAT: &str = "f32";
const BOOL: &str = "bool";
const BYTES: &str = "i8 u8";
const WIDE: &str = "f32 i32 i64";
const NUMBERS: &str = "f32 i8 u8 i16 i32 i64";
const ANY: &str = "f32 i8 u8 i16 i32 i64 bool";
/// The types beyond `ANY` can only be constants.
const CONVERTIBLE: &str = "f32 i8 u8 i16 i32 i64 bool f64";

/// In the order of their codes.
#[rustfmt::skip]
const RULES: &[NodeRule] = &[
    rule("Abs", NUMBERS, One(|cx| arithmetic::unary(cx, |_| x(0).apply(Abs)))),
    rule("Add", NUMBERS, One(arithmetic::add)),
    rule("And", BOOL, One(|cx| binary(cx, Min))),
    rule("ArgMax", NUMBERS, One(|cx| reductions::arg(cx, Max))),
    rule("ArgMin", NUMBERS, One(|cx| reductions::arg(cx, Min))),
    rule("Attention", FLOAT, Any(attention::attention)),
    rule("AveragePool", FLOAT, One(|cx| pools::pool(cx, PoolKind::Average))),
    rule("BatchNormalization", FLOAT, One(normalizations::batch)),
    rule("Cast", CONVERTIBLE, Any(arithmetic::cast)),
    rule("CastLike", CONVERTIBLE, Any(arithmetic::cast)),
    rule("Ceil", FLOAT, One(|cx| real(cx, x(0).apply(Ceil)))),
    rule("Celu", FLOAT, One(activations::celu)),
    rule("Clip", NUMBERS, One(activations::clip)),
    rule("Concat", ANY, Any(joins::concat)),
    fixed("ConcatFromSequence", ANY, Sequences(sequences::concat)),
    rule("Constant", ANY, Any(sources::constant)),
    rule("ConstantOfShape", "i64", Any(sources::constant_of_shape)),
    rule("Conv", FLOAT, One(convolutions::conv)),
    rule("ConvInteger", BYTES, One(convolutions::conv_integer)),
    rule("ConvTranspose", FLOAT, One(convolutions::conv_transpose)),
    rule("Cos", FLOAT, One(|cx| real(cx, x(0).apply(Cos)))),
    rule("CumSum", WIDE, One(reductions::cumsum)),
    rule("DepthToSpace", ANY, One(shapes::depth_to_space)),
    rule("DequantizeLinear", "i8 u8 i16 i32 i4 u4", One(quantized::dequantize)),
    rule("Div", NUMBERS, One(|cx| binary(cx, Div))),
    rule("Dropout", FLOAT, One(control::dropout)),
    rule("DynamicQuantizeLinear", FLOAT, Any(quantized::quantize_dynamically)),
    rule("Einsum", FLOAT, One(einsum::einsum)),
    rule("Elu", FLOAT, One(|cx| activations::elu(cx, 1.0, None))),
    rule("Equal", ANY, One(|cx| compare(cx, x(0).with(Equal, x(1))))),
    rule("Erf", FLOAT, One(|cx| real(cx, x(0).apply(Erf)))),
    rule("Exp", FLOAT, One(|cx| real(cx, x(0).apply(Exp)))),
    rule("Expand", ANY, One(shapes::expand)),
    rule("Flatten", ANY, One(shapes::flatten)),
    rule("Floor", FLOAT, One(|cx| real(cx, x(0).apply(Floor)))),
    rule("GRU", FLOAT, Any(recurrent::gru)),
    rule("Gather", ANY, Any(indexing::gather)),
    rule("GatherElements", ANY, One(indexing::gather_elements)),
    rule("GatherND", ANY, One(indexing::gather_nd)),
    rule("Gelu", FLOAT, One(activations::gelu)),
    rule("Gemm", FLOAT, One(matrices::gemm)),
    rule("GlobalAveragePool", FLOAT, One(|cx| pools::global(cx, PoolKind::Average))),
    rule("GlobalMaxPool", FLOAT, One(|cx| pools::global(cx, PoolKind::Max))),
    rule("Greater", NUMBERS, One(|cx| compare(cx, x(1).with(Less, x(0))))),
    rule("GreaterOrEqual", NUMBERS, One(|cx| compare(cx, x(1).with(LessEqual, x(0))))),
    rule("GroupNormalization", FLOAT, One(normalizations::group)),
    rule("HardSigmoid", FLOAT, One(activations::hard_sigmoid)),
    rule("HardSwish", FLOAT, One(|cx| real(cx, formulas::hard_swish()))),
    rule("Identity", CONVERTIBLE, Sequences(|cx| Ok(vec![cx.binding(0)?]))),
    rule("If", BOOL, Any(control::branch)),
    rule("InstanceNormalization", FLOAT, One(normalizations::instance)),
    rule("IsInf", FLOAT, One(arithmetic::is_inf)),
    rule("IsNaN", FLOAT, One(|cx| arithmetic::test(cx, x(0).with(Equal, x(0)).with(Equal, 0)))),
    fixed("LRN", FLOAT, One(normalizations::local_response)),
    rule("LSTM", FLOAT, Any(recurrent::lstm)),
    rule("LayerNormalization", FLOAT, Any(normalizations::layer_norm)),
    rule("LeakyRelu", FLOAT, One(activations::leaky_relu)),
    rule("Less", NUMBERS, One(|cx| compare(cx, x(0).with(Less, x(1))))),
    rule("LessOrEqual", NUMBERS, One(|cx| compare(cx, x(0).with(LessEqual, x(1))))),
    rule("Log", FLOAT, One(|cx| real(cx, x(0).apply(Log)))),
    rule("LogSoftmax", FLOAT, One(normalizations::log_softmax)),
    fixed("Loop", "i64", Sequences(loops::run_loop)),
    rule("LpNormalization", FLOAT, One(normalizations::lp)),
    rule("MatMul", FLOAT, One(matrices::matmul)),
    rule("MatMulInteger", BYTES, One(matrices::matmul_integer)),
    rule("Max", NUMBERS, One(|cx| variadic(cx, Max))),
    rule("MaxPool", "f32 i8 u8", One(|cx| pools::pool(cx, PoolKind::Max))),
    rule("Mean", FLOAT, One(arithmetic::mean)),
    rule("Min", NUMBERS, One(|cx| variadic(cx, Min))),
    rule("Mish", FLOAT, One(|cx| real(cx, x(0) * formulas::softplus().apply(Tanh)))),
    rule("Mod", NUMBERS, One(arithmetic::modulo)),
    rule("Mul", NUMBERS, One(|cx| binary(cx, Mul))),
    rule("Neg", NUMBERS, One(|cx| arithmetic::unary(cx, |number| x(0) * number(-1)))),
    fixed("NonZero", ANY, Any(sources::non_zero)),
    rule("Not", BOOL, One(|cx| arithmetic::test(cx, x(0).with(Equal, 0)))),
    fixed("OneHot", NUMBERS, One(indexing::one_hot)),
    rule("Or", BOOL, One(|cx| binary(cx, Max))),
    rule("PRelu", FLOAT, One(activations::prelu)),
    rule("Pad", ANY, One(pad::pad)),
    rule("Pow", WIDE, One(arithmetic::pow)),
    rule("QLinearConv", BYTES, One(|cx| qlinear(cx, QLinearPorts::CONV, convolutions::conv))),
    rule("QLinearMatMul", BYTES, One(|cx| qlinear(cx, QLinearPorts::BINARY, matrices::matmul))),
    rule("QuantizeLinear", FLOAT, One(quantized::quantize)),
    rule("RMSNormalization", FLOAT, One(normalizations::root_mean_square)),
    rule("RNN", FLOAT, Any(recurrent::rnn)),
    rule("Range", "f32 i16 i32 i64", Any(sources::range)),
    rule("Reciprocal", FLOAT, One(|cx| real(cx, Expr::from(1.0) / x(0)))),
    rule("ReduceL1", WIDE, One(reductions::sum_of_magnitudes)),
    rule("ReduceL2", FLOAT, One(|cx| reductions::sum_of(cx, x(0) * x(0), x(0).apply(Sqrt)))),
    rule("ReduceLogSum", FLOAT, One(|cx| reductions::sum_of(cx, x(0), x(0).apply(Log)))),
    rule("ReduceLogSumExp", FLOAT, One(reductions::log_sum_exp)),
    rule("ReduceMax", ANY, One(|cx| reductions::min_or_max(cx, Max))),
    rule("ReduceMean", WIDE, One(reductions::mean)),
    rule("ReduceMin", ANY, One(|cx| reductions::min_or_max(cx, Min))),
    rule("ReduceProd", WIDE, One(|cx| reductions::plain(cx, Mul))),
    rule("ReduceSum", WIDE, One(|cx| reductions::plain(cx, Add))),
    rule("ReduceSumSquare", WIDE, One(reductions::sum_of_squares)),
    rule("Relu", NUMBERS, One(activations::relu)),
    rule("Reshape", ANY, One(shapes::reshape)),
    rule("Resize", "f32 i8 u8 i32", One(resize::resize)),
    rule("RotaryEmbedding", FLOAT, One(rotary::standard)),
    rule("Round", FLOAT, One(|cx| real(cx, x(0).apply(RoundEven)))),
    fixed("Scan", ANY, Any(loops::scan)),
    rule("ScatterND", ANY, One(indexing::scatter_nd)),
    rule("Selu", FLOAT, One(|cx| activations::elu(cx, 1.673_263_2, Some(1.050_701)))),
    fixed("SequenceAt", ANY, Sequences(sequences::at)),
    fixed("SequenceConstruct", ANY, Any(sequences::construct)),
    fixed("SequenceEmpty", ANY, Any(sequences::empty)),
    fixed("SequenceErase", ANY, Sequences(sequences::erase)),
    fixed("SequenceInsert", ANY, Sequences(sequences::insert)),
    fixed("SequenceLength", ANY, Sequences(sequences::length)),
    rule("Shape", CONVERTIBLE, Any(sources::shape)),
    rule("Sigmoid", FLOAT, One(|cx| real(cx, x(0).apply(Logistic)))),
    rule("Sign", NUMBERS, One(arithmetic::sign)),
    rule("SimplifiedLayerNormalization", FLOAT, One(normalizations::root_mean_square)),
    rule("Sin", FLOAT, One(|cx| real(cx, x(0).apply(Sin)))),
    rule("Size", CONVERTIBLE, Any(sources::size)),
    rule("Slice", ANY, Any(joins::slice)),
    rule("Softmax", FLOAT, One(normalizations::softmax)),
    rule("Softplus", FLOAT, One(|cx| real(cx, formulas::softplus()))),
    rule("Softsign", FLOAT, One(|cx| real(cx, x(0) / (x(0).apply(Abs) + 1.0)))),
    rule("SpaceToDepth", ANY, One(shapes::space_to_depth)),
    rule("Split", ANY, Any(joins::split)),
    fixed("SplitToSequence", ANY, Any(sequences::split)),
    rule("Sqrt", FLOAT, One(|cx| real(cx, x(0).apply(Sqrt)))),
    rule("Squeeze", ANY, One(shapes::squeeze)),
    rule("Sub", NUMBERS, One(|cx| binary(cx, Sub))),
    rule("Sum", FLOAT, One(|cx| variadic(cx, Add))),
    rule("Swish", FLOAT, One(activations::swish)),
    rule("Tanh", FLOAT, One(|cx| real(cx, x(0).apply(Tanh)))),
    rule("ThresholdedRelu", FLOAT, One(activations::thresholded_relu)),
    rule("Tile", ANY, One(shapes::tile)),
    rule("TopK", NUMBERS, Any(reductions::top_k)),
    rule("Transpose", ANY, One(shapes::transpose)),
    rule("Trilu", ANY, One(indexing::trilu)),
    rule("Unsqueeze", ANY, One(shapes::unsqueeze)),
    rule("Upsample", "f32 i8 u8 i32", One(resize::resize)),
    rule("Where", BOOL, One(arithmetic::select)),
    rule("Xor", BOOL, One(|cx| compare(cx, x(0).with(Equal, x(1)).with(Equal, 0)))),
    rule("com.microsoft::GatherBlockQuantized", "u8 i4 u4", One(blocks::gather)),
    rule("com.microsoft::GroupQueryAttention", FLOAT, Any(contrib_attention::group_query)),
    rule("com.microsoft::MatMulNBits", FLOAT, One(blocks::matmul)),
    rule("com.microsoft::MultiHeadAttention", FLOAT, Any(contrib_attention::multi_head)),
    rule("com.microsoft::QGemm", BYTES, One(|cx| qlinear(cx, QLinearPorts::GEMM, matrices::gemm))),
    rule("com.microsoft::QLinearAdd", BYTES, One(|cx| qlinear(cx, QLinearPorts::BINARY, arithmetic::add))),
    rule("com.microsoft::QLinearAveragePool", BYTES, One(|cx| {
        qlinear(cx, QLinearPorts::UNARY, |cx| pools::pool(cx, PoolKind::Average))
    })),
    rule("com.microsoft::QLinearConcat", FLOAT, One(qlinear::concat)),
    rule("com.microsoft::QLinearGlobalAveragePool", BYTES, One(|cx| {
        qlinear(cx, QLinearPorts::UNARY, |cx| pools::global(cx, PoolKind::Average))
    })),
    rule("com.microsoft::QLinearLeakyRelu", BYTES, One(|cx| qlinear(cx, QLinearPorts::UNARY, activations::leaky_relu))),
    rule("com.microsoft::QLinearMul", BYTES, One(|cx| qlinear(cx, QLinearPorts::BINARY, |cx| binary(cx, Mul)))),
    rule("com.microsoft::QLinearSigmoid", BYTES, One(|cx| qlinear(cx, QLinearPorts::UNARY, |cx| real(cx, x(0).apply(Logistic))))),
    rule("com.microsoft::QLinearSoftmax", BYTES, One(|cx| qlinear(cx, QLinearPorts::UNARY, normalizations::softmax))),
    rule("com.microsoft::RotaryEmbedding", FLOAT, One(rotary::contrib)),
    rule("com.microsoft::SkipLayerNormalization", FLOAT, Any(|cx| normalizations::skip(cx, true))),
    rule("com.microsoft::SkipSimplifiedLayerNormalization", FLOAT, Any(|cx| normalizations::skip(cx, false))),
];

pub(super) fn find(node: &NodeProto) -> Option<&'static NodeRule> {
    let code = node.code();
    RULES
        .binary_search_by_key(&code.as_str(), |rule| rule.code)
        .ok()
        .map(|index| &RULES[index])
}

#[cfg(test)]
mod tests {
    use super::RULES;

    #[test]
    fn the_rules_are_in_order() {
        assert!(RULES.is_sorted_by(|a, b| a.code < b.code));
    }

    #[test]
    fn the_docs_list_exactly_these_operators_and_types() {
        let docs = include_str!("../../../../../docs/onnx.md");
        let rows = docs
            .lines()
            .skip_while(|line| !line.starts_with("| First input"))
            .skip(2);
        let mut listed = Vec::new();
        for row in rows.take_while(|line| !line.is_empty()) {
            let cells: Vec<_> = row.split('|').map(str::trim).collect();
            listed.extend(
                cells[2]
                    .split(", ")
                    .map(|code| (code.trim_matches('`'), cells[1])),
            );
        }
        listed.sort_unstable();
        assert_eq!(
            listed,
            RULES
                .iter()
                .map(|rule| (rule.code, rule.types))
                .collect::<Vec<_>>()
        );
    }
}
