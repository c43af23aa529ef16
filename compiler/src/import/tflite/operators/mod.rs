//! The table of supported operators.

mod arithmetic;
mod blockwise;
mod control;
mod conversions;
mod convolutions;
mod detection;
mod gathers;
mod joins;
mod lists;
mod logic;
mod loops;
mod lstm;
mod matrices;
mod normalizations;
mod pools;
mod reductions;
mod rnn;
mod rule;
mod shapes;
mod slices;
mod space_to_batch;
mod spaces;
mod svdf;
mod unary;
mod window;

use rule::ImportOperator::{Any, One};
pub(super) use rule::{ImportOperator, OperatorRule};
pub(super) use space_to_batch::SpaceToBatch;

use super::options::{self, OptionsSchema};
use crate::compose::{Sigmoid, x};
use crate::error::SHAPE_FROM_DATA;
use crate::formulas;
use crate::ir::BinaryOp::{Add, Equal, Less, LessEqual, Max, Min, Sub};
use crate::ir::PoolKind;
use crate::ir::UnaryOp::{Ceil, Cos, Exp, Floor, Log, RoundEven, Sin};
use crate::{Error, Result};

const ANY: &str = "f32 i8 u8 i16 i32 i64 bool";
const NUMBERS: &str = "f32 i8 u8 i16 i32 i64";
const REAL: &str = "f32 i8 u8 i16";
const BYTES: &str = "f32 i8 u8";

const UNARY: &str = "T -> T";
const BINARY: &str = "T, T -> T";
const COMPARISON: &str = "T, T -> bool";
const WITH_INDICES: &str = "T, I -> T";
const WEIGHTED: &str = "f32, f32|i8|u8|i4, f32? -> f32; i8, i8|i4, i32? -> i8; u8, u8, i32? -> u8; i16, i8|i4, I? -> i16";

const RECURRENT: &str = "f32, f32|i8, f32|i8, f32, f32 -> f32";

/// Whether an operator's inputs may have ranges.
pub(super) fn carries_ranges(name: &str) -> bool {
    const NAMES: &str = "\
        ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL \
        CONCATENATION CONV_2D COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU \
        EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER \
        GREATER_EQUAL HARD_SWISH L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND \
        LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG \
        NOT_EQUAL PACK PAD PADV2 POW PRELU QUANTIZE RANK REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN \
        REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR \
        REVERSE_V2 ROUND RSQRT SELECT SELECT_V2 SHAPE SIGN SIN SLICE SOFTMAX SPACE_TO_BATCH_ND \
        SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE \
        TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK ZEROS_LIKE";

    NAMES.split(' ').any(|listed| listed == name)
}

const fn rule(
    name: &'static str,
    signatures: &'static str,
    types: &'static str,
    options: OptionsSchema,
    import: ImportOperator,
) -> OperatorRule {
    OperatorRule {
        name,
        signatures,
        types,
        options,
        import,
    }
}

#[rustfmt::skip]
const RULES: &[OperatorRule] = &[
    rule("ABS", UNARY, "f32 i8 i16 i32", options::NONE, One(unary::abs)),
    rule("ADD", BINARY, NUMBERS, options::ADD, One(|cx| arithmetic::add(cx, Add))),
    rule("ADD_N", "T, T* -> T", "f32 i8 i32", options::NONE, One(arithmetic::add_n)),
    rule("ARG_MAX", "T, I -> I", "f32 i8 u8 i32 bool", options::ARG_MAX, One(|cx| reductions::arg(cx, Max))),
    rule("ARG_MIN", "T, I -> I", "f32 i8 u8 i32 bool", options::ARG_MIN, One(|cx| reductions::arg(cx, Min))),
    rule("ASSIGN_VARIABLE", "resource, T ->", ANY, options::NONE, Any(control::assign_variable)),
    rule("AVERAGE_POOL_2D", UNARY, REAL, options::POOL_2D, One(|cx| pools::pool(cx, PoolKind::Average))),
    rule("BATCH_MATMUL", "f32, f32|i8 -> f32; i8, i8 -> i8; i16, i16|i8 -> i16", "f32 i8 i16", options::BATCH_MATMUL, One(matrices::batch_matmul)),
    rule("BATCH_TO_SPACE_ND", "T, I, I -> T", NUMBERS, options::NONE, One(space_to_batch::batch_to_space)),
    rule("BROADCAST_ARGS", BINARY, "i32 i64", options::NONE, One(shapes::broadcast_args)),
    rule("BROADCAST_TO", WITH_INDICES, ANY, options::NONE, One(shapes::broadcast_to)),
    rule("CALL_ONCE", "->", ANY, options::CALL_ONCE, Any(control::call_once)),
    rule("CAST", "T|f16|f64 -> f32|i8|u8|i16|i32|i64|bool", ANY, options::CAST, One(conversions::cast)),
    rule("CEIL", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Ceil)))),
    rule("CONCATENATION", "T, T* -> T", ANY, options::CONCATENATION, One(joins::concatenation)),
    rule("CONV_2D", WEIGHTED, REAL, options::CONV_2D, One(convolutions::conv)),
    rule("COS", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Cos)))),
    rule("CUMSUM", WITH_INDICES, "f32 i8 i32 i64", options::CUMSUM, One(reductions::cumsum)),
    rule("Convolution2DTransposeBias", "T, T, T -> T", "f32", options::NONE, One(convolutions::transpose_with_bias)),
    rule("DENSIFY", "T -> T; f16 -> f16", "f32 i8", options::NONE, One(|cx| cx.input_value(0))),
    rule("DEPTHWISE_CONV_2D", WEIGHTED, REAL, options::DEPTHWISE_CONV_2D, One(convolutions::depthwise)),
    rule("DEPTH_TO_SPACE", UNARY, "f32 i8 u8 i32 i64", options::DEPTH_TO_SPACE, One(spaces::depth_to_space)),
    rule("DEQUANTIZE", "T|f16|i4 -> f32", "i8 u8 i16", options::NONE, One(conversions::dequantize)),
    rule("DIV", BINARY, "f32 i8 u8 i16 i32", options::DIV, One(arithmetic::div)),
    rule("DYNAMIC_UPDATE_SLICE", "T, T, I -> T", ANY, options::NONE, One(gathers::dynamic_update_slice)),
    rule("ELU", UNARY, "f32 i8", options::NONE, One(|cx| unary::real(cx, formulas::elu()))),
    rule("EMBEDDING_LOOKUP", "i32, T -> T; i32, i8|u8|i4 -> f32", NUMBERS, options::NONE, One(gathers::embedding_lookup)),
    rule("EQUAL", COMPARISON, ANY, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(Equal, b)))),
    rule("EXP", UNARY, "f32 i8 i16", options::NONE, One(|cx| unary::real(cx, x(0).apply(Exp)))),
    rule("EXPAND_DIMS", WITH_INDICES, ANY, options::NONE, One(shapes::expand_dims)),
    rule("FILL", "I, T -> T", ANY, options::NONE, Any(shapes::fill)),
    rule("FLOOR", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Floor)))),
    rule("FLOOR_DIV", BINARY, "f32 i8 i16 i32", options::NONE, One(arithmetic::floor_div)),
    rule("FLOOR_MOD", BINARY, "f32 i8 i16 i32 i64", options::NONE, One(arithmetic::floor_mod)),
    rule("FULLY_CONNECTED", WEIGHTED, REAL, options::FULLY_CONNECTED, One(matrices::fully_connected)),
    rule("FlexTensorListFromTensor", "T, I -> variant", ANY, options::NONE, Any(lists::from_tensor)),
    rule("FlexTensorListGetItem", "variant, i32, I -> T", ANY, options::NONE, One(lists::get_item)),
    rule("FlexTensorListLength", "variant -> i32", ANY, options::NONE, One(lists::length)),
    rule("FlexTensorListReserve", "I, i32 -> variant", ANY, options::NONE, Any(lists::reserve)),
    rule("FlexTensorListSetItem", "variant, i32, T -> variant", ANY, options::NONE, Any(lists::set_item)),
    rule("FlexTensorListStack", "variant, I -> T", ANY, options::NONE, One(lists::stack)),
    rule("GATHER", WITH_INDICES, ANY, options::GATHER, One(gathers::gather)),
    rule("GATHER_ND", WITH_INDICES, ANY, options::NONE, One(gathers::gather_nd)),
    rule("GELU", UNARY, REAL, options::GELU, One(unary::gelu)),
    rule("GREATER", COMPARISON, NUMBERS, options::NONE, One(|cx| logic::compare(cx, |a, b| b.with(Less, a)))),
    rule("GREATER_EQUAL", COMPARISON, NUMBERS, options::NONE, One(|cx| logic::compare(cx, |a, b| b.with(LessEqual, a)))),
    rule("HARD_SWISH", UNARY, BYTES, options::NONE, One(unary::hard_swish)),
    rule("IF", "bool, _* -> _*", ANY, options::IF, Any(control::branch)),
    rule("L2_NORMALIZATION", UNARY, BYTES, options::L2_NORM, One(normalizations::l2)),
    rule("L2_POOL_2D", UNARY, "f32", options::POOL_2D, One(pools::l2_pool)),
    rule("LEAKY_RELU", UNARY, REAL, options::LEAKY_RELU, One(unary::leaky_relu)),
    rule("LESS", COMPARISON, NUMBERS, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(Less, b)))),
    rule("LESS_EQUAL", COMPARISON, NUMBERS, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(LessEqual, b)))),
    rule("LOG", UNARY, "f32 i8 i16", options::NONE, One(|cx| unary::real(cx, x(0).apply(Log)))),
    rule("LOGICAL_AND", BINARY, "bool", options::NONE, One(|cx| arithmetic::plain(cx, Min))),
    rule("LOGICAL_NOT", UNARY, "bool", options::NONE, One(|cx| unary::plain(cx, x(0).with(Equal, 0)))),
    rule("LOGICAL_OR", BINARY, "bool", options::NONE, One(|cx| arithmetic::plain(cx, Max))),
    rule("LOGISTIC", UNARY, REAL, options::NONE, One(|cx| unary::sigmoid(cx, Sigmoid::Logistic))),
    rule("LOG_SOFTMAX", UNARY, BYTES, options::NONE, One(normalizations::log_softmax)),
    rule("MAXIMUM", BINARY, NUMBERS, options::NONE, One(|cx| arithmetic::plain(cx, Max))),
    rule("MAX_POOL_2D", UNARY, REAL, options::POOL_2D, One(|cx| pools::pool(cx, PoolKind::Max))),
    rule("MEAN", WITH_INDICES, NUMBERS, options::REDUCER, One(reductions::mean)),
    rule("MINIMUM", BINARY, NUMBERS, options::NONE, One(|cx| arithmetic::plain(cx, Min))),
    rule("MIRROR_PAD", WITH_INDICES, NUMBERS, options::MIRROR_PAD, One(joins::mirror_pad)),
    rule("MUL", BINARY, NUMBERS, options::MUL, One(arithmetic::mul)),
    rule("NEG", UNARY, "f32 i8 i16 i32 i64", options::NONE, One(unary::neg)),
    rule("NOT_EQUAL", COMPARISON, ANY, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(Equal, b).with(Equal, 0)))),
    rule("ONE_HOT", "I, i32, T, T -> T", "f32 i8 u8 i32 i64 bool", options::ONE_HOT, One(gathers::one_hot)),
    rule("PACK", "T, T* -> T", NUMBERS, options::PACK, One(joins::pack)),
    rule("PAD", WITH_INDICES, ANY, options::NONE, One(joins::pad)),
    rule("PADV2", "T, I, T? -> T", ANY, options::NONE, One(joins::pad)),
    rule("POW", BINARY, "f32 i32", options::NONE, One(arithmetic::pow)),
    rule("PRELU", "T, T -> T; i16, i8 -> i16", REAL, options::NONE, One(arithmetic::prelu)),
    rule("QUANTIZE", "T -> i8|u8|i16; i8|i16 -> i32", "f32 i8 u8 i16 i32", options::NONE, One(conversions::quantize)),
    rule("RANGE", "T, T, T -> T", "f32 i32 i64", options::NONE, Any(shapes::range)),
    rule("RANK", "T -> i32", ANY, options::NONE, One(shapes::rank)),
    rule("READ_VARIABLE", "resource -> T", ANY, options::NONE, One(control::read_variable)),
    rule("REDUCE_ALL", WITH_INDICES, "bool", options::REDUCER, One(|cx| reductions::plain(cx, Min))),
    rule("REDUCE_ANY", WITH_INDICES, "bool", options::REDUCER, One(|cx| reductions::plain(cx, Max))),
    rule("REDUCE_MAX", WITH_INDICES, NUMBERS, options::REDUCER, One(|cx| reductions::plain(cx, Max))),
    rule("REDUCE_MIN", WITH_INDICES, NUMBERS, options::REDUCER, One(|cx| reductions::plain(cx, Min))),
    rule("REDUCE_PROD", WITH_INDICES, "f32 i8 i16 i32 i64", options::REDUCER, One(reductions::product)),
    rule("RELU", UNARY, REAL, options::NONE, One(|cx| unary::relu(cx, 0.0, f64::INFINITY))),
    rule("RELU6", UNARY, REAL, options::NONE, One(|cx| unary::relu(cx, 0.0, 6.0))),
    rule("RELU_0_TO_1", UNARY, BYTES, options::NONE, One(|cx| unary::relu(cx, 0.0, 1.0))),
    rule("RELU_N1_TO_1", UNARY, BYTES, options::NONE, One(|cx| unary::relu(cx, -1.0, 1.0))),
    rule("RESHAPE", "T, _? -> T", ANY, options::RESHAPE, One(shapes::reshape)),
    rule("RESIZE_BILINEAR", "T, i32 -> T", REAL, options::RESIZE_BILINEAR, One(spaces::resize_bilinear)),
    rule("RESIZE_NEAREST_NEIGHBOR", "T, i32 -> T", REAL, options::RESIZE_NEAREST_NEIGHBOR, One(spaces::resize_nearest)),
    rule("REVERSE_V2", WITH_INDICES, ANY, options::NONE, One(slices::reverse)),
    rule("RNN", RECURRENT, "f32", options::RNN, One(rnn::step)),
    rule("ROUND", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(RoundEven)))),
    rule("RSQRT", UNARY, "f32 i8 i16", options::NONE, One(unary::rsqrt)),
    rule("SELECT", "bool, T, T -> T", ANY, options::NONE, One(logic::select)),
    rule("SELECT_V2", "bool, T, T -> T", ANY, options::NONE, One(logic::select_v2)),
    rule("SHAPE", "T -> I", ANY, options::SHAPE, Any(shapes::shape)),
    rule("SIGN", UNARY, "f32 i32", options::NONE, One(unary::sign)),
    rule("SIN", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Sin)))),
    rule("SLICE", "T, I, I -> T", ANY, options::NONE, Any(slices::slice)),
    rule("SOFTMAX", "T -> T; i8 -> i16", REAL, options::SOFTMAX, One(normalizations::softmax)),
    rule("SPACE_TO_BATCH_ND", "T, I, I -> T", NUMBERS, options::NONE, One(space_to_batch::space_to_batch)),
    rule("SPACE_TO_DEPTH", UNARY, "f32 i8 u8 i32 i64", options::SPACE_TO_DEPTH, One(spaces::space_to_depth)),
    rule("SPLIT", "I, T -> T, T*", NUMBERS, options::SPLIT, Any(slices::split)),
    rule("SPLIT_V", "T, I, I -> T, T*", NUMBERS, options::SPLIT_V, Any(slices::split_v)),
    rule("SQRT", UNARY, "f32 i8 i16", options::NONE, One(unary::sqrt)),
    rule("SQUARE", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0) * x(0)))),
    rule("SQUARED_DIFFERENCE", BINARY, "f32 i8 i16 i32", options::NONE, One(arithmetic::squared_difference)),
    rule("SQUEEZE", UNARY, ANY, options::SQUEEZE, One(shapes::squeeze)),
    rule("STABLEHLO_COMPOSITE", "_* -> _*", ANY, options::STABLEHLO_COMPOSITE, Any(control::composite)),
    rule("STRIDED_SLICE", "T, I, I, I -> T", ANY, options::STRIDED_SLICE, Any(slices::strided_slice)),
    rule("SUB", BINARY, NUMBERS, options::SUB, One(|cx| arithmetic::add(cx, Sub))),
    rule("SUM", WITH_INDICES, NUMBERS, options::REDUCER, One(reductions::sum)),
    rule("SVDF", "f32, f32|i8, f32|i8, f32?, f32 -> f32; i8, i8, i8|i16, i32?, i8|i16 -> i8", "f32 i8", options::SVDF, One(svdf::svdf)),
    rule("TANH", UNARY, REAL, options::NONE, One(|cx| unary::sigmoid(cx, Sigmoid::Tanh))),
    rule("TFLite_Detection_PostProcess", "T, T, f32|T -> f32, f32, f32, f32", "f32 u8", options::NONE, Any(detection::post_process)),
    rule("TILE", WITH_INDICES, ANY, options::NONE, One(shapes::tile)),
    rule("TOPK_V2", "T, i32 -> T, i32", NUMBERS, options::NONE, Any(reductions::top_k)),
    rule("TRANSPOSE", WITH_INDICES, ANY, options::NONE, One(shapes::transpose)),
    rule("TRANSPOSE_CONV", "i32, f32|i8, f32, f32? -> f32; i32, i8, i8, i32? -> i8; \
        i32, u8, u8, i32? -> u8; i32, i8, i16, I? -> i16", REAL, options::TRANSPOSE_CONV, One(convolutions::transpose_conv)),
    rule("UNIDIRECTIONAL_SEQUENCE_LSTM", "T, _* -> T", "f32 i8 i16", options::UNIDIRECTIONAL_SEQUENCE_LSTM, One(lstm::lstm)),
    rule("UNIDIRECTIONAL_SEQUENCE_RNN", RECURRENT, "f32", options::SEQUENCE_RNN, One(rnn::sequence)),
    rule("UNPACK", "T -> T, T*", "f32 i8 u8 i16 i32 bool", options::UNPACK, Any(slices::unpack)),
    rule("VAR_HANDLE", "-> resource", ANY, options::VAR_HANDLE, Any(control::var_handle)),
    rule("WHILE", "_* -> _*", ANY, options::WHILE, Any(loops::while_loop)),
    rule("ZEROS_LIKE", UNARY, "f32 i8 i32 i64", options::NONE, One(shapes::zeros_like)),
];

/// Built-in operators have names in capitals. The custom ones in the table have lowercase letters.
pub(super) fn find(name: &str, is_custom: bool) -> Option<&'static OperatorRule> {
    RULES.iter().find(|rule| {
        rule.name == name && is_custom == name.contains(|c: char| c.is_ascii_lowercase())
    })
}

/// The error for a built-in operator without a rule.
pub(super) fn missing<T>(name: &str) -> Result<T> {
    Err(Error::unsupported(match name {
        "WHERE" | "UNIQUE" | "NON_MAX_SUPPRESSION_V4" | "NON_MAX_SUPPRESSION_V5" => SHAPE_FROM_DATA,
        _ => "not implemented",
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_list_exactly_these_operators_and_types() {
        let docs = include_str!("../../../../../docs/operators.md");
        let rows: Vec<_> = docs
            .lines()
            .skip_while(|line| !line.starts_with("| `"))
            .take_while(|line| !line.is_empty())
            .collect();
        // The zoo, which another test holds against that table, has no runtime for these.
        let (flex, built_in): (Vec<_>, Vec<_>) = super::RULES
            .iter()
            .partition(|rule| rule.name.starts_with("Flex"));
        for rule in flex {
            assert!(docs.contains(&format!("`{}`", rule.name)), "{}", rule.name);
        }
        assert_eq!(rows.len(), built_in.len());
        for (row, rule) in rows.iter().zip(built_in) {
            let start = format!("| `{}` | {} |", rule.name, rule.types);
            assert!(
                row.starts_with(&start),
                "expected a row that starts with {start}"
            );
        }
    }
}
