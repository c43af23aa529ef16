//! NumPy's files.

use anyhow::{Context, Result, anyhow, ensure};
use bytemuck::Pod;
use nnbake_compiler::ir::{Data, ElementType, TensorType, dense_strides};
use npyz::half::f16;
use npyz::{
    AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder,
};

use super::{encode_reals, takes_reals};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// The same limit as NumPy has.
const MAX_HEADER_BYTES: u32 = 10_000;

/// Calls a function with the Rust type of an element.
macro_rules! for_element {
    ($element:expr, $function:ident $arguments:tt) => {
        match $element {
            ElementType::F32 => $function::<f32> $arguments,
            ElementType::F64 => $function::<f64> $arguments,
            ElementType::I8 => $function::<i8> $arguments,
            ElementType::U8 => $function::<u8> $arguments,
            ElementType::I16 => $function::<i16> $arguments,
            ElementType::U16 => $function::<u16> $arguments,
            ElementType::I32 => $function::<i32> $arguments,
            ElementType::U32 => $function::<u32> $arguments,
            ElementType::I64 => $function::<i64> $arguments,
            ElementType::U64 => $function::<u64> $arguments,
            ElementType::F16 => unreachable!("only constants are f16"),
        }
    };
}

/// The shape of the array for a tensor. An element of several numbers is one more dimension.
fn array_shape(ty: &TensorType) -> Vec<usize> {
    let mut shape = ty.shape.to_vec();
    if ty.width() > 1 {
        shape.push(ty.width());
    }
    shape
}

fn file_shape(file: &NpyFile<&[u8]>) -> Vec<usize> {
    file.shape().iter().map(|&extent| extent as usize).collect()
}

fn squeezed(shape: &[usize]) -> Vec<usize> {
    shape
        .iter()
        .copied()
        .filter(|&extent| extent != 1)
        .collect()
}

/// The text of the header, if it is whole and within the limit.
fn header(bytes: &[u8]) -> Option<&str> {
    // The length has two bytes in version 1, and four in later ones.
    let (length, rest) = match bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [_, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    if length > MAX_HEADER_BYTES {
        return None;
    }
    str::from_utf8(rest.get(..length as usize)?).ok()
}

/// `None` for a header that `npyz` must not see. It trusts the header's length and the product of
/// the shape, and takes exponential time over nested brackets.
fn check_header(bytes: &[u8]) -> Option<()> {
    let header = header(bytes)?;
    let brackets = header.matches(['{', '[', '(', ')']);
    if brackets.ne(["{", "(", ")"]) {
        return None;
    }
    let shape = header.split(['(', ')']).nth(1)?;
    let mut count = 1_usize;
    for extent in shape.split(',').map(str::trim) {
        if !extent.is_empty() {
            let extent: usize = extent.parse().ok()?;
            count = count.checked_mul(extent.max(1))?;
        }
    }
    Some(())
}

/// NumPy's name for a file's dtype.
fn dtype_name(dtype: &DType) -> String {
    let DType::Plain(plain) = dtype else {
        return dtype.descr();
    };
    let kind = match plain.type_char() {
        TypeChar::Bool => return "bool".to_owned(),
        TypeChar::Object => return "object".to_owned(),
        TypeChar::Int => "int",
        TypeChar::Uint => "uint",
        TypeChar::Float => "float",
        TypeChar::Complex => "complex",
        _ => return dtype.descr(),
    };
    format!("{kind}{}", plain.size_field() * 8)
}

/// NumPy's name for an element type.
pub(super) fn element_name(element: ElementType) -> String {
    match element.name().split_at(1) {
        ("f", bits) => format!("float{bits}"),
        ("i", bits) => format!("int{bits}"),
        (_, bits) => format!("uint{bits}"),
    }
}

fn open(bytes: &[u8]) -> Result<NpyFile<&[u8]>> {
    let unreadable = "this is no .npy file with a plain array";
    check_header(bytes).context(unreadable)?;
    NpyFile::new(bytes).context(unreadable)
}

pub(super) fn shape(bytes: &[u8]) -> Result<Vec<usize>> {
    Ok(file_shape(&open(bytes)?))
}

/// A quantized tensor, or one of `f32`, also takes an array of floats of any width.
pub(super) fn decode(bytes: &[u8], ty: &TensorType) -> Result<Vec<u8>> {
    let file = open(bytes)?;
    let shape = file_shape(&file);
    // A missing batch or a flat array is unambiguous. Any other shape may hide swapped axes.
    let is_flat = shape == [ty.count() * ty.width()];
    ensure!(
        is_flat || squeezed(&shape) == squeezed(&array_shape(ty)),
        "expected {ty}, found the shape {shape:?}"
    );
    match dtype_name(&file.dtype()).as_str() {
        "float16" if takes_reals(ty) => {
            let reals = elements::<f16>(file, ty)?;
            Ok(encode_reals(reals.into_iter().map(f32::from), ty))
        }
        "float32" if takes_reals(ty) => Ok(encode_reals(elements::<f32>(file, ty)?, ty)),
        "float64" if takes_reals(ty) => {
            let reals = elements::<f64>(file, ty)?;
            Ok(encode_reals(reals.into_iter().map(|real| real as f32), ty))
        }
        "bool" if ty.element == ElementType::U8 => {
            let truths = elements::<bool>(file, ty)?;
            Ok(truths.into_iter().map(u8::from).collect())
        }
        _ => for_element!(ty.element, element_bytes(file, ty)),
    }
}

fn element_bytes<T: Deserialize + Pod>(file: NpyFile<&[u8]>, ty: &TensorType) -> Result<Vec<u8>> {
    Ok(bytemuck::cast_slice(&elements::<T>(file, ty)?).to_vec())
}

/// In row-major order.
fn elements<T: Deserialize + Copy>(file: NpyFile<&[u8]>, ty: &TensorType) -> Result<Vec<T>> {
    let dtype = file.dtype();
    let order = file.order();
    let shape = file_shape(&file);
    let file_strides = file.strides().to_vec();
    let reader = file.data::<T>().map_err(|_| wrong_dtype(&dtype, ty))?;
    let in_file_order = reader
        .collect::<Result<Vec<T>, _>>()
        .context("the array is truncated")?;
    if order == Order::C {
        return Ok(in_file_order);
    }
    let row_major_strides = dense_strides(&shape);
    let element = |index: usize| {
        let mut position = 0;
        for axis in 0..shape.len() {
            let coordinate = index / row_major_strides[axis] % shape[axis];
            position += coordinate * file_strides[axis] as usize;
        }
        in_file_order[position]
    };
    Ok((0..in_file_order.len()).map(element).collect())
}

fn wrong_dtype(found: &DType, ty: &TensorType) -> anyhow::Error {
    let found = dtype_name(found);
    let expected = element_name(ty.element);
    let is_quantized = takes_reals(ty) && ty.element != ElementType::F32;
    let alternative = if is_quantized {
        ", or floats to quantize"
    } else {
        ""
    };
    anyhow!(
        "expected the dtype {expected}{alternative}, found {found}\n  \
        help: convert it with `.astype(\"{expected}\")`"
    )
}

pub fn encode(data: &Data, ty: &TensorType) -> Result<Vec<u8>> {
    for_element!(ty.element, encode_as(data, ty))
}

fn encode_as<T: AutoSerialize + Pod>(data: &Data, ty: &TensorType) -> Result<Vec<u8>> {
    let shape: Vec<_> = array_shape(ty)
        .iter()
        .map(|&extent| extent as u64)
        .collect();
    let mut bytes = Vec::new();
    let mut writer = WriteOptions::new()
        .default_dtype()
        .shape(&shape)
        .writer(&mut bytes)
        .begin_nd()?;
    writer.extend(data.elements::<T>().iter().copied())?;
    writer.finish()?;
    Ok(bytes)
}
