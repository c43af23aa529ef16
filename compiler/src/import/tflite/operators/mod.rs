//! The table of supported operators.

mod arithmetic;
mod control;
mod conversions;
mod detection;
mod gathers;
mod joins;
mod layers;
mod logic;
mod normalizations;
mod recurrent;
mod reductions;
mod rule;
mod shapes;
mod slices;
mod spaces;
mod unary;

use rule::Import::{Any, One};
pub(super) use rule::{Import, Rule};
pub(super) use spaces::Spread;

use crate::compose::x;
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

const NO_OPTIONS: (u8, usize) = (0, 0);

const fn rule(
    name: &'static str,
    signatures: &'static str,
    types: &'static str,
    options: (u8, usize),
    import: Import,
) -> Rule {
    Rule {
        name,
        signatures,
        types,
        options,
        import,
    }
}

#[rustfmt::skip]
const RULES: &[Rule] = &[
    rule("ABS", UNARY, "f32 i8 i16 i32", NO_OPTIONS, One(unary::abs)),
    rule("ADD", BINARY, NUMBERS, (11, 2), One(|layer| arithmetic::add(layer, Add))),
    rule("ADD_N", "T, T* -> T", "f32 i8 i32", NO_OPTIONS, One(arithmetic::add_n)),
    rule("ARG_MAX", "T, I -> I", "f32 i8 u8 i32 bool", (40, 1), One(|layer| reductions::arg(layer, Max))),
    rule("ARG_MIN", "T, I -> I", "f32 i8 u8 i32 bool", (57, 1), One(|layer| reductions::arg(layer, Min))),
    rule("ASSIGN_VARIABLE", "resource, T ->", ANY, NO_OPTIONS, Any(control::assign_variable)),
    rule("AVERAGE_POOL_2D", UNARY, REAL, (5, 6), One(|layer| layers::pool(layer, PoolKind::Average))),
    rule("BATCH_MATMUL", "f32, f32|i8 -> f32; i8, i8 -> i8; i16, i16|i8 -> i16", "f32 i8 i16", (101, 3), One(layers::batch_matmul)),
    rule("BATCH_TO_SPACE_ND", "T, I, I -> T", NUMBERS, NO_OPTIONS, One(spaces::batch_to_space)),
    rule("BROADCAST_ARGS", BINARY, "i32 i64", NO_OPTIONS, One(shapes::broadcast_args)),
    rule("BROADCAST_TO", WITH_INDICES, ANY, NO_OPTIONS, One(shapes::broadcast_to)),
    rule("CALL_ONCE", "->", ANY, (103, 1), Any(control::call_once)),
    rule("CAST", "T|f16|f64 -> f32|i8|u8|i16|i32|i64|bool", ANY, (37, 2), One(conversions::cast)),
    rule("CEIL", UNARY, "f32", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(Ceil)))),
    rule("CONCATENATION", "T, T* -> T", ANY, (10, 2), One(joins::concatenation)),
    rule("CONV_2D", WEIGHTED, REAL, (1, 7), One(layers::conv)),
    rule("COS", UNARY, "f32", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(Cos)))),
    rule("CUMSUM", WITH_INDICES, "f32 i8 i32 i64", (102, 2), One(reductions::cumsum)),
    rule("Convolution2DTransposeBias", "T, T, T -> T", "f32", NO_OPTIONS, One(layers::transpose_with_bias)),
    rule("DENSIFY", "T -> T; f16 -> f16", "f32 i8", NO_OPTIONS, One(|layer| Ok(layer.input(0)?.0))),
    rule("DEPTHWISE_CONV_2D", WEIGHTED, REAL, (2, 7), One(layers::depthwise)),
    rule("DEPTH_TO_SPACE", UNARY, "f32 i8 u8 i32 i64", (94, 1), One(spaces::depth_to_space)),
    rule("DEQUANTIZE", "T|f16|i4 -> f32", "i8 u8 i16", NO_OPTIONS, One(conversions::dequantize)),
    rule("DIV", BINARY, "f32 i8 u8 i16 i32", (29, 1), One(arithmetic::div)),
    rule("DYNAMIC_UPDATE_SLICE", "T, T, I -> T", ANY, NO_OPTIONS, One(gathers::dynamic_update_slice)),
    rule("ELU", UNARY, "f32 i8", NO_OPTIONS, One(|layer| unary::real(layer, formulas::elu()))),
    rule("EMBEDDING_LOOKUP", "i32, T -> T; i32, i8|u8|i4 -> f32", NUMBERS, NO_OPTIONS, One(gathers::embedding_lookup)),
    rule("EQUAL", COMPARISON, ANY, NO_OPTIONS, One(|layer| logic::compare(layer, |a, b| a.with(Equal, b)))),
    rule("EXP", UNARY, "f32 i8 i16", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(Exp)))),
    rule("EXPAND_DIMS", WITH_INDICES, ANY, NO_OPTIONS, One(shapes::expand_dims)),
    rule("FILL", "I, T -> T", ANY, NO_OPTIONS, Any(shapes::fill)),
    rule("FLOOR", UNARY, "f32", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(Floor)))),
    rule("FLOOR_DIV", BINARY, "f32 i8 i16 i32", NO_OPTIONS, One(arithmetic::floor_div)),
    rule("FLOOR_MOD", BINARY, "f32 i8 i16 i32 i64", NO_OPTIONS, One(arithmetic::floor_mod)),
    rule("FULLY_CONNECTED", WEIGHTED, REAL, (8, 5), One(layers::fully_connected)),
    rule("GATHER", WITH_INDICES, ANY, (23, 2), One(gathers::gather)),
    rule("GATHER_ND", WITH_INDICES, ANY, NO_OPTIONS, One(gathers::gather_nd)),
    rule("GELU", UNARY, REAL, (116, 1), One(|layer| unary::real(layer, formulas::gelu(layer.get(0)?)))),
    rule("GREATER", COMPARISON, NUMBERS, NO_OPTIONS, One(|layer| logic::compare(layer, |a, b| b.with(Less, a)))),
    rule("GREATER_EQUAL", COMPARISON, NUMBERS, NO_OPTIONS, One(|layer| logic::compare(layer, |a, b| b.with(LessEqual, a)))),
    rule("HARD_SWISH", UNARY, BYTES, NO_OPTIONS, One(unary::hard_swish)),
    rule("IF", "bool, _* -> _*", ANY, (92, 2), Any(control::branch)),
    rule("L2_NORMALIZATION", UNARY, BYTES, (12, 1), One(normalizations::l2)),
    rule("L2_POOL_2D", UNARY, "f32", (5, 6), One(layers::l2_pool)),
    rule("LEAKY_RELU", UNARY, REAL, (75, 1), One(unary::leaky_relu)),
    rule("LESS", COMPARISON, NUMBERS, NO_OPTIONS, One(|layer| logic::compare(layer, |a, b| a.with(Less, b)))),
    rule("LESS_EQUAL", COMPARISON, NUMBERS, NO_OPTIONS, One(|layer| logic::compare(layer, |a, b| a.with(LessEqual, b)))),
    rule("LOG", UNARY, "f32 i8 i16", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(Log)))),
    rule("LOGICAL_AND", BINARY, "bool", NO_OPTIONS, One(|layer| arithmetic::plain(layer, Min))),
    rule("LOGICAL_NOT", UNARY, "bool", NO_OPTIONS, One(|layer| unary::plain(layer, x(0).with(Equal, 0)))),
    rule("LOGICAL_OR", BINARY, "bool", NO_OPTIONS, One(|layer| arithmetic::plain(layer, Max))),
    rule("LOGISTIC", UNARY, REAL, NO_OPTIONS, One(|layer| unary::squash(layer, false))),
    rule("LOG_SOFTMAX", UNARY, BYTES, NO_OPTIONS, One(normalizations::log_softmax)),
    rule("MAXIMUM", BINARY, NUMBERS, NO_OPTIONS, One(|layer| arithmetic::plain(layer, Max))),
    rule("MAX_POOL_2D", UNARY, REAL, (5, 6), One(|layer| layers::pool(layer, PoolKind::Max))),
    rule("MEAN", WITH_INDICES, NUMBERS, (27, 1), One(|layer| reductions::sum(layer, true))),
    rule("MINIMUM", BINARY, NUMBERS, NO_OPTIONS, One(|layer| arithmetic::plain(layer, Min))),
    rule("MIRROR_PAD", WITH_INDICES, NUMBERS, (77, 1), One(joins::mirror_pad)),
    rule("MUL", BINARY, NUMBERS, (21, 1), One(arithmetic::mul)),
    rule("NEG", UNARY, "f32 i8 i16 i32 i64", NO_OPTIONS, One(unary::neg)),
    rule("NOT_EQUAL", COMPARISON, ANY, NO_OPTIONS, One(|layer| logic::compare(layer, |a, b| a.with(Equal, b).with(Equal, 0)))),
    rule("ONE_HOT", "I, i32, T, T -> T", "f32 i8 u8 i32 i64 bool", (61, 1), One(gathers::one_hot)),
    rule("PACK", "T, T* -> T", NUMBERS, (59, 2), One(joins::pack)),
    rule("PAD", WITH_INDICES, ANY, NO_OPTIONS, One(joins::pad)),
    rule("PADV2", "T, I, T? -> T", ANY, NO_OPTIONS, One(joins::pad)),
    rule("POW", BINARY, "f32 i32", NO_OPTIONS, One(arithmetic::pow)),
    rule("PRELU", "T, T -> T; i16, i8 -> i16", REAL, NO_OPTIONS, One(arithmetic::prelu)),
    rule("QUANTIZE", "T -> i8|u8|i16; i8|i16 -> i32", "f32 i8 u8 i16 i32", NO_OPTIONS, One(conversions::quantize)),
    rule("RANGE", "T, T, T -> T", "f32 i32 i64", NO_OPTIONS, Any(shapes::range)),
    rule("RANK", "T -> i32", ANY, NO_OPTIONS, One(shapes::rank)),
    rule("READ_VARIABLE", "resource -> T", ANY, NO_OPTIONS, One(control::read_variable)),
    rule("REDUCE_ALL", WITH_INDICES, "bool", (27, 1), One(|layer| reductions::plain(layer, Min))),
    rule("REDUCE_ANY", WITH_INDICES, "bool", (27, 1), One(|layer| reductions::plain(layer, Max))),
    rule("REDUCE_MAX", WITH_INDICES, NUMBERS, (27, 1), One(|layer| reductions::plain(layer, Max))),
    rule("REDUCE_MIN", WITH_INDICES, NUMBERS, (27, 1), One(|layer| reductions::plain(layer, Min))),
    rule("REDUCE_PROD", WITH_INDICES, "f32 i8 i16 i32 i64", (27, 1), One(reductions::product)),
    rule("RELU", UNARY, REAL, NO_OPTIONS, One(|layer| unary::relu(layer, 0.0, f64::INFINITY))),
    rule("RELU6", UNARY, REAL, NO_OPTIONS, One(|layer| unary::relu(layer, 0.0, 6.0))),
    rule("RELU_0_TO_1", UNARY, BYTES, NO_OPTIONS, One(|layer| unary::relu(layer, 0.0, 1.0))),
    rule("RELU_N1_TO_1", UNARY, BYTES, NO_OPTIONS, One(|layer| unary::relu(layer, -1.0, 1.0))),
    rule("RESHAPE", "T, _? -> T", ANY, (17, 1), One(shapes::reshape)),
    rule("RESIZE_BILINEAR", "T, i32 -> T", REAL, (15, 4), One(|layer| spaces::resize(layer, true))),
    rule("RESIZE_NEAREST_NEIGHBOR", "T, i32 -> T", REAL, (74, 2), One(|layer| spaces::resize(layer, false))),
    rule("REVERSE_V2", WITH_INDICES, ANY, NO_OPTIONS, One(slices::reverse)),
    rule("ROUND", UNARY, "f32", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(RoundEven)))),
    rule("RSQRT", UNARY, "f32 i8 i16", NO_OPTIONS, One(unary::rsqrt)),
    rule("SELECT", "bool, T, T -> T", ANY, NO_OPTIONS, One(|layer| logic::select(layer, true))),
    rule("SELECT_V2", "bool, T, T -> T", ANY, NO_OPTIONS, One(|layer| logic::select(layer, false))),
    rule("SHAPE", "T -> I", ANY, (55, 1), Any(shapes::shape)),
    rule("SIGN", UNARY, "f32 i32", NO_OPTIONS, One(unary::sign)),
    rule("SIN", UNARY, "f32", NO_OPTIONS, One(|layer| unary::real(layer, x(0).apply(Sin)))),
    rule("SLICE", "T, I, I -> T", ANY, NO_OPTIONS, Any(slices::slice)),
    rule("SOFTMAX", "T -> T; i8 -> i16", REAL, (9, 1), One(normalizations::softmax)),
    rule("SPACE_TO_BATCH_ND", "T, I, I -> T", NUMBERS, NO_OPTIONS, One(spaces::space_to_batch)),
    rule("SPACE_TO_DEPTH", UNARY, "f32 i8 u8 i32 i64", (19, 1), One(spaces::space_to_depth)),
    rule("SPLIT", "I, T -> T, T*", NUMBERS, (35, 1), Any(slices::split)),
    rule("SPLIT_V", "T, I, I -> T, T*", NUMBERS, (79, 1), Any(slices::split_v)),
    rule("SQRT", UNARY, "f32 i8 i16", NO_OPTIONS, One(unary::sqrt)),
    rule("SQUARE", UNARY, "f32", NO_OPTIONS, One(|layer| unary::real(layer, x(0) * x(0)))),
    rule("SQUARED_DIFFERENCE", BINARY, "f32 i8 i16 i32", NO_OPTIONS, One(arithmetic::squared_difference)),
    rule("SQUEEZE", UNARY, ANY, (30, 1), One(shapes::squeeze)),
    rule("STRIDED_SLICE", "T, I, I, I -> T", ANY, (32, 6), Any(slices::strided_slice)),
    rule("SUB", BINARY, NUMBERS, (28, 2), One(|layer| arithmetic::add(layer, Sub))),
    rule("SUM", WITH_INDICES, NUMBERS, (27, 1), One(|layer| reductions::sum(layer, false))),
    rule("SVDF", "f32, f32|i8, f32|i8, f32?, f32 -> f32; i8, i8, i8|i16, i32?, i8|i16 -> i8", "f32 i8", (6, 3), One(recurrent::svdf)),
    rule("TANH", UNARY, REAL, NO_OPTIONS, One(|layer| unary::squash(layer, true))),
    rule("TFLite_Detection_PostProcess", "T, T, f32|T -> f32, f32, f32, f32", "f32 u8", NO_OPTIONS, Any(detection::post_process)),
    rule("TILE", WITH_INDICES, ANY, NO_OPTIONS, One(shapes::tile)),
    rule("TOPK_V2", "T, i32 -> T, i32", NUMBERS, NO_OPTIONS, Any(reductions::top_k)),
    rule("TRANSPOSE", WITH_INDICES, ANY, NO_OPTIONS, One(shapes::transpose)),
    rule("TRANSPOSE_CONV", "i32, f32|i8, f32, f32? -> f32; i32, i8, i8, i32? -> i8; \
        i32, u8, u8, i32? -> u8; i32, i8, i16, I? -> i16", REAL, (49, 5), One(layers::transpose_conv)),
    rule("UNIDIRECTIONAL_SEQUENCE_LSTM", "T, _* -> T", "f32 i8 i16", (71, 6), One(recurrent::lstm)),
    rule("UNPACK", "T -> T, T*", "f32 i8 u8 i16 i32 bool", (64, 2), Any(slices::unpack)),
    rule("VAR_HANDLE", "-> resource", ANY, (111, 2), Any(control::var_handle)),
    rule("WHILE", "_* -> _*", ANY, (93, 2), Any(control::repeat)),
    rule("ZEROS_LIKE", UNARY, "f32 i8 i32 i64", NO_OPTIONS, One(shapes::zeros_like)),
];

/// Built-in operators have names in capitals, and the custom ones that nnbake knows have not.
pub(super) fn find(name: &str, is_custom: bool) -> Option<&'static Rule> {
    RULES.iter().find(|rule| {
        rule.name == name && is_custom == name.contains(|c: char| c.is_ascii_lowercase())
    })
}

/// The error for a built-in operator without a rule.
pub(super) fn missing<T>(name: &str) -> Result<T> {
    Err(Error::unsupported(match name {
        "WHERE" | "UNIQUE" | "NON_MAX_SUPPRESSION_V4" | "NON_MAX_SUPPRESSION_V5" => {
            "its shape depends on the data; end the model before it, and do the rest in Rust"
        }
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
        assert_eq!(rows.len(), super::RULES.len());
        for (row, rule) in rows.iter().zip(super::RULES) {
            let start = format!("| `{}` | {} |", rule.name, rule.types);
            assert!(
                row.starts_with(&start),
                "expected a row that starts with {start}"
            );
        }
    }
}
