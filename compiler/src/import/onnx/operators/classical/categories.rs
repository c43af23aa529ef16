//! Operators that look each element up among some keys.

use std::cmp::Ordering;

use super::attributes::check_len;
use super::strings::{decoded, string_type};
use crate::compose::{Composer, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::AttributeProto;
use crate::ir::BinaryOp::{Equal, LessEqual};
use crate::ir::ElementType::{I32, I64};
use crate::ir::UnaryOp::ToFloat;
use crate::ir::{Data, ElementType, Expr, Op, Scalar, Size, TensorType, Value};
use crate::{Error, Result};

const STRING_KEYS: &str = "looking up strings is not implemented";

/// For each element, the `i32` of the first entry with an equal key, or else `otherwise`. A NaN equals
/// a NaN. It is a binary search, with a map for each step.
fn look_up(
    composer: &mut Composer,
    value: Value,
    mut entries: Vec<(Scalar, i32)>,
    otherwise: i32,
) -> Result<Value> {
    let is_nan = |key: Scalar| f64::from(key).is_nan();
    let for_nan = entries.iter().find(|&&(key, _)| is_nan(key)).copied();
    let otherwise = match for_nan {
        Some((_, result)) => x(0).is_number().select(otherwise, result),
        None => otherwise.into(),
    };
    entries.retain(|&(key, _)| !is_nan(key));
    if entries.is_empty() {
        return composer.map_i32(&[value], otherwise);
    }
    entries.sort_by(|&(a, _), &(b, _)| match (a, b) {
        (Scalar::Wide(a), Scalar::Wide(b)) => a.cmp(&b),
        _ => f64::from(a)
            .partial_cmp(&b.into())
            .unwrap_or(Ordering::Equal),
    });
    entries.dedup_by_key(|&mut (key, _)| key);

    // Saturating could make two keys equal, so they keep the width of their domain.
    let element = composer.element(value).domain().element();
    let keys = vector(
        composer,
        element,
        &Vec::from_iter(entries.iter().map(|entry| entry.0)),
    )?;
    let results = composer.table(entries.iter().map(|entry| entry.1), 0)?;
    let mut place = composer.constant(I32, &[], &[0])?;
    for step in (0..entries.len().next_power_of_two().ilog2()).rev() {
        let further = || x(2) + (1 << step);
        let advanced = Expr::pick(1, 0, further()).with(LessEqual, x(0));
        place = composer.map_i32(&[value, keys, place], advanced.select(further(), x(2)))?;
    }
    let is_found = Expr::pick(1, 0, x(2)).with(Equal, x(0));
    let result = is_found.select(Expr::pick(3, 0, x(2)), otherwise);
    let found = composer.map_i32(&[value, keys, place, results], result)?;
    composer.reshape(found, composer.sizes(value))
}

fn vector(composer: &mut Composer, element: ElementType, numbers: &[Scalar]) -> Result<Value> {
    let data = Data::from_scalars(element, numbers.iter().copied());
    let ty = TensorType::new(element, [numbers.len()]);
    composer.add(Op::Constant(data), &[], ty)
}

pub(super) fn one_hot_encoder(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    ensure_supported!(cx.texts("cats_strings")?.is_empty(), "{STRING_KEYS}");
    let categories = cx.ints("cats_int64s")?;
    ensure!(!categories.is_empty(), "it has no categories");
    let input = cx.input(0)?.file_order_value(cx)?;
    let integers = cx.cast(input, I64)?;

    // Of equal categories, the last counts.
    let entries = (0..categories.len()).rev();
    let entries = entries.map(|index| (Scalar::Wide(categories[index]), index as i32));
    let mut indices = look_up(cx, integers, entries.collect(), -1)?;
    if cx.element(input).is_float() {
        indices = cx.map_i32(&[input, indices], x(0).is_number().select(x(1), -1))?;
    }
    if !cx.flag("zeros", true)? {
        indices = cx.checked_indices(indices, [categories.len()])?;
    }
    let sizes = [cx.sizes(indices), vec![Size::ONE]].concat();
    let operands = [
        cx.reshape(indices, sizes)?,
        cx.count_up_to(&categories.len().into(), 0)?,
    ];
    let [index, column] = placeholders();
    let one_hot = cx.map_f32(&operands, index.with(Equal, column).apply(ToFloat))?;
    Ok(cx.unpermuted(one_hot, DataType::F32))
}

/// What each key becomes, and then what any other element becomes.
enum Replacements {
    Numbers(DataType, Vec<Scalar>),
    Strings(Vec<Vec<u8>>),
}

pub(super) fn category_mapper(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    // It is for the way from strings to integers.
    cx.ignore("default_int64");
    let keys = wide(cx.ints("cats_int64s")?);
    let strings = [cx.texts("cats_strings")?, &[default_string(cx)?]].concat();
    replace(cx, keys, Replacements::Strings(strings))
}

pub(super) fn label_encoder(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    // Each default is for one type of values.
    for name in ["default_float", "default_int64", "default_string"] {
        cx.ignore(name);
    }
    // In the first opset, the keys are the indices of the strings.
    let classes = cx.texts("classes_strings")?;
    if !classes.is_empty() {
        let keys = (0..classes.len() as i64).map(Scalar::Wide).collect();
        let strings = [classes, &[default_string(cx)?]].concat();
        return replace(cx, keys, Replacements::Strings(strings));
    }

    ensure_supported!(cx.texts("keys_strings")?.is_empty(), "{STRING_KEYS}");
    let keys = match (cx.tensor_attribute("keys_tensor")?, cx.ints("keys_int64s")?) {
        (Some(tensor), _) => cx.tensor_numbers(tensor)?,
        (None, []) => floats(cx.floats("keys_floats")?),
        (None, integers) => wide(integers),
    };
    let replacements = replacements(cx)?;
    replace(cx, keys, replacements)
}

fn replacements(cx: &mut NodeContext<'_, '_>) -> Result<Replacements> {
    let tensor = cx.tensor_attribute("values_tensor")?;
    let default = cx.tensor_attribute("default_tensor")?;
    let strings = match tensor {
        Some(tensor) => &tensor.strings,
        None => cx.texts("values_strings")?,
    };
    if !strings.is_empty() {
        let default = match default.and_then(|tensor| tensor.strings.first()) {
            Some(string) => string.clone(),
            None => default_string(cx)?,
        };
        return Ok(Replacements::Strings([strings, &[default]].concat()));
    }

    let (dtype, mut numbers) = match (tensor, cx.ints("values_int64s")?) {
        (Some(tensor), _) => (
            DataType(tensor.dtype).computed(),
            cx.tensor_numbers(tensor)?,
        ),
        (None, []) => (DataType::F32, floats(cx.floats("values_floats")?)),
        (None, integers) => (DataType::I64, wide(integers)),
    };
    let domain = dtype.element()?.domain();
    let default = match (default, dtype) {
        (Some(tensor), _) => cx.tensor_numbers(tensor)?,
        (None, DataType::F32) => vec![Scalar::Float(cx.float("default_float", -0.0)?)],
        (None, DataType::F64) => vec![Scalar::Double(-0.0)],
        (None, _) => vec![Scalar::integer(domain, cx.int("default_int64", -1)?)],
    };
    ensure!(
        matches!(default[..], [only] if only.domain() == domain),
        "its default must be one {dtype}"
    );
    numbers.extend(default);
    Ok(Replacements::Numbers(dtype, numbers))
}

fn replace(
    cx: &mut NodeContext<'_, '_>,
    keys: Vec<Scalar>,
    replacements: Replacements,
) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let domain = input.dtype.element()?.domain();
    if keys.iter().any(|key| key.domain() != domain) {
        return Err(Error::new("its keys and its input differ in their type"));
    }
    let len = keys.len();
    let places = look_up(
        cx,
        input.value,
        keys.into_iter().zip(0..).collect(),
        len as i32,
    )?;
    let (value, dtype) = match replacements {
        Replacements::Strings(strings) => {
            check_len("values", &strings[1..], len)?;
            (cx.cast(places, I64)?, string_type(cx, decoded(&strings)?)?)
        }
        Replacements::Numbers(dtype, numbers) => {
            check_len("values", &numbers[1..], len)?;
            let table = vector(cx, dtype.element()?, &numbers)?;
            (cx.gather(table, 0, places, 0)?, dtype)
        }
    };
    Ok(OnnxTensor::new(cx, value, dtype, input.order))
}

fn default_string(cx: &mut NodeContext<'_, '_>) -> Result<Vec<u8>> {
    let attribute = cx.attribute("default_string", AttributeProto::TEXT)?;
    Ok(attribute.map_or(b"_Unused".to_vec(), |attribute| attribute.text.clone()))
}

fn wide(integers: &[i64]) -> Vec<Scalar> {
    integers.iter().copied().map(Scalar::Wide).collect()
}

fn floats(floats: &[f32]) -> Vec<Scalar> {
    floats.iter().copied().map(Scalar::Float).collect()
}
