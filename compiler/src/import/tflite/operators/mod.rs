//! The table of supported operators.

mod arithmetic;
mod blockwise;
mod complex;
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
mod noise;
mod normalizations;
mod pools;
mod reductions;
mod rnn;
mod rule;
mod scatters;
mod shapes;
mod signal;
mod slices;
mod space_to_batch;
mod spaces;
mod suppression;
mod svdf;
mod unary;
mod unpooling;
mod unsigned;
mod volumes;
mod window;

use rule::ImportOperator::{Any, One};
pub(super) use rule::{ImportOperator, OperatorRule};
pub(super) use space_to_batch::SpaceToBatch;

use super::options::{self, OptionsSchema};
use super::{flex, flexbuffer};
use crate::compose::{Sigmoid, x};
use crate::error::SHAPE_FROM_DATA;
use crate::formulas;
use crate::ir::BinaryOp::{Add, Atan2, Equal, Less, LessEqual, Max, Min, Mul, Sub, Xor};
use crate::ir::PoolKind;
use crate::ir::UnaryOp::{Ceil, Cos, Exp, Floor, Log, RoundEven, Sin};
use crate::{Error, Result};

const ANY: &str = "f32 i8 u8 i16 i32 i64 bool";
const NUMBERS: &str = "f32 i8 u8 i16 i32 i64";
const REAL: &str = "f32 i8 u8 i16";
const BYTES: &str = "f32 i8 u8";
const UNSIGNED: &str = "u32 u64";

const UNARY: &str = "T -> T";
const BINARY: &str = "T, T -> T";
const COMPARISON: &str = "T, T -> bool";
const WITH_INDICES: &str = "T, I -> T";
const WEIGHTED: &str = "f32, f32|i8|u8|i4, f32? -> f32; i8, i8|i4, i32? -> i8; u8, u8, i32? -> u8; i16, i8|i4, I? -> i16";
const SEGMENTS: &str = "T, i32, i32 -> T";
const FROM_COMPLEX: &str = "complex64 -> T";
const RECURRENT: &str = "f32, f32|i8, f32|i8, f32, f32 -> f32";

/// Whether an operator's inputs may have ranges.
pub(super) fn carries_ranges(name: &str) -> bool {
    const NAMES: &str = "\
        ABS ADD ADD_N ARG_MAX ARG_MIN ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BITWISE_XOR \
        BROADCAST_TO BUCKETIZE CAST CEIL COMPLEX_ABS CONCATENATION CONV_2D CONV_3D COS CUMSUM \
        DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FLOOR \
        FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER GREATER_EQUAL HARD_SWISH IMAG L2_NORMALIZATION \
        L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX \
        MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL MULTINOMIAL NEG NOT_EQUAL PACK PAD PADV2 POW PRELU \
        QUANTIZE RANK \
        REAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 \
        RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RFFT2D RIGHT_SHIFT ROUND \
        RSQRT SELECT SELECT_V2 SHAPE SIGN SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V \
        SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV \
        UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK ZEROS_LIKE";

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
    rule("ATAN2", BINARY, "f32", options::NONE, One(|cx| arithmetic::plain(cx, Atan2))),
    rule("AVERAGE_POOL_2D", UNARY, REAL, options::POOL_2D, One(|cx| pools::pool(cx, PoolKind::Average))),
    rule("AveragePool3D", UNARY, "f32", options::NONE,
        One(|cx| volumes::pool(cx, PoolKind::Average, flexbuffer::settings))),
    rule("AvgPool3D", UNARY, "f32", options::NONE,
        One(|cx| volumes::pool(cx, PoolKind::Average, flexbuffer::settings))),
    rule("BATCH_MATMUL", "f32, f32|i8 -> f32; i8, i8 -> i8; i16, i16|i8 -> i16", "f32 i8 i16", options::BATCH_MATMUL, One(matrices::batch_matmul)),
    rule("BATCH_TO_SPACE_ND", "T, I, I -> T", NUMBERS, options::NONE, One(space_to_batch::batch_to_space)),
    rule("BITWISE_XOR", BINARY, "i8 u8 i16 i32", options::NONE, One(|cx| arithmetic::plain(cx, Xor))),
    rule("BROADCAST_ARGS", BINARY, "i32 i64", options::NONE, One(shapes::broadcast_args)),
    rule("BROADCAST_TO", WITH_INDICES, ANY, options::NONE, One(shapes::broadcast_to)),
    rule("BUCKETIZE", "T -> i32", "f32 i32 i64", options::BUCKETIZE, One(gathers::bucketize)),
    rule("CALL_ONCE", "->", ANY, options::CALL_ONCE, Any(control::call_once)),
    rule("CAST", "T|f16|f64 -> f32|i8|u8|i16|i32|i64|bool", ANY, options::CAST, One(conversions::cast)),
    rule("CEIL", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Ceil)))),
    rule("COMPLEX_ABS", FROM_COMPLEX, "f32", options::NONE, One(|cx| complex::to_real(cx, complex::magnitude))),
    rule("CONCATENATION", "T, T* -> T", ANY, options::CONCATENATION, One(joins::concatenation)),
    rule("CONV_2D", WEIGHTED, REAL, options::CONV_2D, One(convolutions::conv)),
    rule("CONV_3D", "T, T, T? -> T", "f32", options::CONV_3D, One(volumes::conv)),
    rule("CONV_3D_TRANSPOSE", "i32, T, T, T? -> T", "f32", options::CONV_3D, One(volumes::transpose_conv)),
    rule("COS", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Cos)))),
    rule("CUMSUM", WITH_INDICES, "f32 i8 i32 i64", options::CUMSUM, One(reductions::cumsum)),
    rule("Convolution2DTransposeBias", "T, T, T -> T", "f32", options::NONE, One(convolutions::transpose_with_bias)),
    rule("DENSIFY", "T -> T; f16 -> f16", "f32 i8", options::NONE, One(|cx| cx.input_value(0))),
    rule("DEPTHWISE_CONV_2D", WEIGHTED, REAL, options::DEPTHWISE_CONV_2D, One(convolutions::depthwise)),
    rule("DEPTH_TO_SPACE", UNARY, "f32 i8 u8 i32 i64", options::DEPTH_TO_SPACE, One(spaces::depth_to_space)),
    rule("DEQUANTIZE", "T|f16|i4 -> f32", "i8 u8 i16", options::NONE, One(conversions::dequantize)),
    rule("DILATE", "T, i32, T -> T", NUMBERS, options::NONE, One(scatters::dilate)),
    rule("DIV", BINARY, "f32 i8 u8 i16 i32", options::DIV, One(arithmetic::div)),
    rule("DYNAMIC_UPDATE_SLICE", "T, T, I -> T", ANY, options::NONE, One(gathers::dynamic_update_slice)),
    rule("ELU", UNARY, "f32 i8", options::NONE, One(|cx| unary::real(cx, formulas::elu()))),
    rule("EMBEDDING_LOOKUP", "i32, T -> T; i32, i8|u8|i4 -> f32", NUMBERS, options::NONE, One(gathers::embedding_lookup)),
    rule("EQUAL", COMPARISON, ANY, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(Equal, b)))),
    rule("EXP", UNARY, "f32 i8 i16", options::NONE, One(|cx| unary::real(cx, x(0).apply(Exp)))),
    rule("EXPAND_DIMS", WITH_INDICES, ANY, options::NONE, One(|cx| shapes::with_sizes(cx, shapes::expanded_sizes))),
    rule("FILL", "I, T -> T", ANY, options::NONE, Any(shapes::fill)),
    rule("FLOOR", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Floor)))),
    rule("FLOOR_DIV", BINARY, "f32 i8 i16 i32", options::NONE, One(arithmetic::floor_div)),
    rule("FLOOR_MOD", BINARY, "f32 i8 i16 i32 i64", options::NONE, One(arithmetic::floor_mod)),
    rule("FULLY_CONNECTED", WEIGHTED, REAL, options::FULLY_CONNECTED, One(matrices::fully_connected)),
    rule("FlexAvgPool3D", UNARY, "f32", options::NONE,
        One(|cx| volumes::pool(cx, PoolKind::Average, flex::attributes))),
    rule("FlexMaxPool3D", UNARY, "f32", options::NONE, One(|cx| volumes::pool(cx, PoolKind::Max, flex::attributes))),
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
    rule("IMAG", FROM_COMPLEX, "f32", options::NONE, One(|cx| complex::to_real(cx, |[_, imaginary]| imaginary))),
    rule("L2_NORMALIZATION", UNARY, BYTES, options::L2_NORM, One(normalizations::l2)),
    rule("L2_POOL_2D", UNARY, "f32", options::POOL_2D, One(pools::l2_pool)),
    rule("LEAKY_RELU", UNARY, REAL, options::LEAKY_RELU, One(unary::leaky_relu)),
    rule("LESS", COMPARISON, NUMBERS, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(Less, b)))),
    rule("LESS_EQUAL", COMPARISON, NUMBERS, options::NONE, One(|cx| logic::compare(cx, |a, b| a.with(LessEqual, b)))),
    rule("LOCAL_RESPONSE_NORMALIZATION", UNARY, "f32", options::LOCAL_RESPONSE_NORMALIZATION,
        One(normalizations::local_response)),
    rule("LOG", UNARY, "f32 i8 i16", options::NONE, One(|cx| unary::real(cx, x(0).apply(Log)))),
    rule("LOGICAL_AND", BINARY, "bool", options::NONE, One(|cx| arithmetic::plain(cx, Min))),
    rule("LOGICAL_NOT", UNARY, "bool", options::NONE, One(|cx| unary::plain(cx, x(0).with(Equal, 0)))),
    rule("LOGICAL_OR", BINARY, "bool", options::NONE, One(|cx| arithmetic::plain(cx, Max))),
    rule("LOGISTIC", UNARY, REAL, options::NONE, One(|cx| unary::sigmoid(cx, Sigmoid::Logistic))),
    rule("LOG_SOFTMAX", UNARY, BYTES, options::NONE, One(normalizations::log_softmax)),
    rule("LSTM", "T, _* -> T, _*", "f32 i8", options::LSTM, One(lstm::single_step)),
    rule("MATRIX_DIAG", UNARY, NUMBERS, options::NONE, One(scatters::matrix_diag)),
    rule("MATRIX_SET_DIAG", BINARY, NUMBERS, options::NONE, One(scatters::matrix_set_diag)),
    rule("MAXIMUM", BINARY, NUMBERS, options::NONE, One(|cx| arithmetic::plain(cx, Max))),
    rule("MAX_POOL_2D", UNARY, REAL, options::POOL_2D, One(|cx| pools::pool(cx, PoolKind::Max))),
    rule("MEAN", WITH_INDICES, NUMBERS, options::REDUCER, One(reductions::mean)),
    rule("MINIMUM", BINARY, NUMBERS, options::NONE, One(|cx| arithmetic::plain(cx, Min))),
    rule("MIRROR_PAD", WITH_INDICES, NUMBERS, options::MIRROR_PAD, One(joins::mirror_pad)),
    rule("MUL", BINARY, NUMBERS, options::MUL, One(arithmetic::mul)),
    rule("MaxPool3D", UNARY, "f32", options::NONE, One(|cx| volumes::pool(cx, PoolKind::Max, flexbuffer::settings))),
    rule("MaxPoolingWithArgmax2D", "T -> T, T", "f32", options::NONE, Any(unpooling::pool_with_indices)),
    rule("MaxUnpooling2D", BINARY, "f32", options::NONE, One(unpooling::unpool)),
    rule("NEG", UNARY, "f32 i8 i16 i32 i64", options::NONE, One(unary::neg)),
    rule("NON_MAX_SUPPRESSION_V4", "T, T, i32, T, T -> i32, i32", "f32", options::NONE,
        Any(suppression::non_max_suppression)),
    rule("NON_MAX_SUPPRESSION_V5", "T, T, i32, T, T, T -> i32, T, i32", "f32", options::NONE,
        Any(suppression::non_max_suppression)),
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
    rule("REAL", FROM_COMPLEX, "f32", options::NONE, One(|cx| complex::to_real(cx, |[real, _]| real))),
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
    rule("REVERSE_SEQUENCE", WITH_INDICES, "f32 u8 i16 i32 i64", options::REVERSE_SEQUENCE,
        One(gathers::reverse_sequence)),
    rule("REVERSE_V2", WITH_INDICES, ANY, options::NONE, One(slices::reverse)),
    rule("RFFT2D", "T, i32 -> complex64", "f32", options::NONE, Any(complex::rfft_2d)),
    rule("RIGHT_SHIFT", BINARY, "i8 u8 i16 i32", options::NONE, One(arithmetic::right_shift)),
    rule("RNN", RECURRENT, "f32", options::RNN, One(rnn::step)),
    rule("ROUND", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(RoundEven)))),
    rule("RSQRT", UNARY, "f32 i8 i16", options::NONE, One(unary::rsqrt)),
    rule("SCATTER_ND", "i32, T, i32 -> T", "f32 i8 u8 i32 i64 bool", options::NONE, One(scatters::scatter_nd)),
    rule("SEGMENT_SUM", "T, i32 -> T", "f32 i32", options::NONE, One(scatters::segment_sum)),
    rule("SELECT", "bool, T, T -> T", ANY, options::NONE, One(logic::select)),
    rule("SELECT_V2", "bool, T, T -> T", ANY, options::NONE, One(logic::select_v2)),
    rule("SHAPE", "T -> I", ANY, options::SHAPE, Any(shapes::shape)),
    rule("SIGN", UNARY, "f32 i32", options::NONE, One(unary::sign)),
    rule("SIN", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0).apply(Sin)))),
    rule("SLICE", "T, I, I -> T", ANY, options::NONE, Any(slices::slice)),
    rule("SOFTMAX", "T -> T; i8 -> i16", REAL, options::SOFTMAX, One(normalizations::softmax)),
    rule("SPACE_TO_BATCH_ND", "T, I, I -> T", NUMBERS, options::NONE, One(space_to_batch::space_to_batch)),
    rule("SPACE_TO_DEPTH", UNARY, "f32 i8 u8 i32 i64", options::SPACE_TO_DEPTH, One(spaces::space_to_depth)),
    rule("SPARSE_TO_DENSE", "I, I, T, T -> T", "f32 i8 u8 i32 i64", options::SPARSE_TO_DENSE,
        One(scatters::sparse_to_dense)),
    rule("SPLIT", "I, T -> T, T*", NUMBERS, options::SPLIT, Any(slices::split)),
    rule("SPLIT_V", "T, I, I -> T, T*", NUMBERS, options::SPLIT_V, Any(slices::split_v)),
    rule("SQRT", UNARY, "f32 i8 i16", options::NONE, One(unary::sqrt)),
    rule("SQUARE", UNARY, "f32", options::NONE, One(|cx| unary::real(cx, x(0) * x(0)))),
    rule("SQUARED_DIFFERENCE", BINARY, "f32 i8 i16 i32", options::NONE, One(arithmetic::squared_difference)),
    rule("SQUEEZE", UNARY, ANY, options::SQUEEZE, One(|cx| shapes::with_sizes(cx, shapes::squeezed_sizes))),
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
    rule("UNIDIRECTIONAL_SEQUENCE_LSTM", "T, _* -> T", "f32 i8 i16", options::UNIDIRECTIONAL_SEQUENCE_LSTM,
        One(lstm::sequence)),
    rule("UNIDIRECTIONAL_SEQUENCE_RNN", RECURRENT, "f32", options::SEQUENCE_RNN, One(rnn::sequence)),
    rule("UNPACK", "T -> T, T*", "f32 i8 u8 i16 i32 bool", options::UNPACK, Any(slices::unpack)),
    rule("UNSORTED_SEGMENT_MAX", SEGMENTS, "f32 i32", options::NONE, One(|cx| scatters::unsorted_segments(cx, Max))),
    rule("UNSORTED_SEGMENT_MIN", SEGMENTS, "f32 i32", options::NONE, One(|cx| scatters::unsorted_segments(cx, Min))),
    rule("UNSORTED_SEGMENT_PROD", SEGMENTS, "f32 i32", options::NONE, One(|cx| scatters::unsorted_segments(cx, Mul))),
    rule("UNSORTED_SEGMENT_SUM", SEGMENTS, "f32 i32", options::NONE, One(|cx| scatters::unsorted_segments(cx, Add))),
    rule("VAR_HANDLE", "-> resource", ANY, options::VAR_HANDLE, Any(control::var_handle)),
    rule("WHILE", "_* -> _*", ANY, options::WHILE, Any(loops::while_loop)),
    rule("ZEROS_LIKE", UNARY, "f32 i8 i32 i64", options::NONE, One(shapes::zeros_like)),
];

/// No runtime's recording can check these.
#[rustfmt::skip]
const RANDOM_RULES: &[OperatorRule] = &[
    rule("MULTINOMIAL", "T, i32 -> I", "f32", options::RANDOM, One(noise::multinomial)),
    rule("RANDOM_STANDARD_NORMAL", "I -> T", "f32", options::RANDOM, One(noise::normal)),
    rule("RANDOM_UNIFORM", "I -> T", "f32", options::RANDOM, One(noise::uniform)),
];

/// What the operators above do if a port is complex.
#[rustfmt::skip]
const COMPLEX_RULES: &[OperatorRule] = &[
    rule("CAST", "T -> f32; f32 -> T", "complex64", options::CAST, Any(complex::cast)),
    rule("EXPAND_DIMS", WITH_INDICES, "complex64", options::NONE,
        Any(|cx| complex::reshaped(cx, shapes::expanded_sizes))),
    rule("MUL", BINARY, "complex64", options::MUL, Any(complex::mul)),
    rule("RESHAPE", "T, _? -> T", "complex64", options::RESHAPE,
        Any(|cx| complex::reshaped(cx, shapes::reshaped_sizes))),
    rule("SQUEEZE", UNARY, "complex64", options::SQUEEZE, Any(|cx| complex::reshaped(cx, shapes::squeezed_sizes))),
];

/// The same if a port is `u32` or `u64`. No other operator may take their bits for signed ones.
#[rustfmt::skip]
const UNSIGNED_RULES: &[OperatorRule] = &[
    rule("CAST", "T -> f32|i8|u8|i16|i32|i64|bool|T; f32|i8|u8|i16|i32|i64|bool -> T", "u32", options::CAST,
        One(conversions::cast_unsigned)),
    rule("EXPAND_DIMS", WITH_INDICES, UNSIGNED, options::NONE,
        One(|cx| shapes::with_sizes(cx, shapes::expanded_sizes))),
    rule("RESHAPE", "T, _? -> T", UNSIGNED, options::RESHAPE, One(shapes::reshape)),
    rule("SQUEEZE", UNARY, UNSIGNED, options::SQUEEZE, One(|cx| shapes::with_sizes(cx, shapes::squeezed_sizes))),
    rule("STRIDED_SLICE", "T, I, I, I -> T", UNSIGNED, options::STRIDED_SLICE, Any(slices::strided_slice)),
];

/// Built-in operators have names in capitals. The custom ones in `RULES` have lowercase letters.
pub(super) fn find(
    name: &str,
    is_custom: bool,
    port_types: &[&str],
) -> Option<&'static OperatorRule> {
    let is_named = |rule: &&OperatorRule| rule.name == name;
    if is_custom && let Some(rule) = signal::RULES.iter().find(is_named) {
        return Some(rule);
    }
    if is_custom != name.contains(|c: char| c.is_ascii_lowercase()) {
        return None;
    }
    let has_its_type =
        |rule: &&OperatorRule| rule.types.split(' ').any(|ty| port_types.contains(&ty));
    let special = COMPLEX_RULES.iter().chain(UNSIGNED_RULES).filter(is_named);
    special
        .filter(has_its_type)
        .chain(RULES)
        .chain(RANDOM_RULES)
        .find(is_named)
}

/// The error for a built-in operator without a rule.
pub(super) fn missing<T>(name: &str) -> Result<T> {
    Err(Error::unsupported(match name {
        "WHERE" | "UNIQUE" => SHAPE_FROM_DATA,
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
        for rule in flex.into_iter().chain(super::RANDOM_RULES) {
            assert!(docs.contains(&format!("`{}`", rule.name)), "{}", rule.name);
        }
        for rule in super::signal::RULES {
            let start = format!("| `{}` | {} |", rule.name, rule.types);
            assert!(
                docs.contains(&start),
                "expected a row that starts with {start}"
            );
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
