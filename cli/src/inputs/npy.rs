//! NumPy's files.

use anyhow::{Context, Result, anyhow, ensure};
use bytemuck::Pod;
use nnbake_compiler::ir::{Data, ElementType, TensorType, dense_strides};
use npyz::half::f16;
use npyz::{
    AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder,
};

use super::{stored, takes_reals};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy reads no longer one either.
const MAX_HEADER: u32 = 10_000;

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

/// An element of several numbers is one more dimension.
fn shape_of(ty: &TensorType) -> Vec<usize> {
    ty.shape
        .iter()
        .copied()
        .chain(Some(ty.width()).filter(|&width| width > 1))
        .collect()
}

/// The parser trusts a header's length and its shape's product, and takes exponential time over nested brackets.
fn check_header(bytes: &[u8]) -> Option<()> {
    let (length, rest) = match bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [_, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let header = str::from_utf8(
        rest.get(..length as usize)
            .filter(|_| length <= MAX_HEADER)?,
    )
    .ok()?;
    let mut extents = header
        .split(['(', ')'])
        .nth(1)?
        .split(',')
        .map(str::trim)
        .filter(|it| !it.is_empty());
    extents.try_fold(1_usize, |count, extent| {
        count.checked_mul(extent.parse::<usize>().ok()?.max(1))
    })?;
    header
        .matches(['{', '[', '(', ')'])
        .eq(["{", "(", ")"])
        .then_some(())
}

/// As NumPy calls it.
fn name_of(dtype: &DType) -> String {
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

/// As NumPy calls it.
pub(super) fn dtype_name(element: ElementType) -> String {
    match element.name().split_at(1) {
        ("f", bits) => format!("float{bits}"),
        ("i", bits) => format!("int{bits}"),
        (_, bits) => format!("uint{bits}"),
    }
}

/// Floats of any width also serve for a quantized tensor, and for one of `f32`.
pub(super) fn decode(bytes: &[u8], ty: &TensorType) -> Result<Vec<u8>> {
    let unreadable = "this is no .npy file with a plain array";
    check_header(bytes).context(unreadable)?;
    let file = NpyFile::new(bytes).context(unreadable)?;
    let shape: Vec<_> = file.shape().iter().map(|&extent| extent as usize).collect();
    // A missing batch or a flat array is unambiguous. Any other shape may hide swapped axes.
    let squeezed = |shape: &[usize]| {
        shape
            .iter()
            .copied()
            .filter(|&extent| extent != 1)
            .collect::<Vec<_>>()
    };
    ensure!(
        squeezed(&shape) == squeezed(&shape_of(ty)) || shape == [ty.count() * ty.width()],
        "expected {ty}, found the shape {shape:?}"
    );
    Ok(match name_of(&file.dtype()).as_str() {
        "float16" if takes_reals(ty) => {
            stored(elements::<f16>(file, ty)?.into_iter().map(f32::from), ty)
        }
        "float32" if takes_reals(ty) => stored(elements::<f32>(file, ty)?.into_iter(), ty),
        "float64" if takes_reals(ty) => stored(
            elements::<f64>(file, ty)?
                .into_iter()
                .map(|real| real as f32),
            ty,
        ),
        "bool" if ty.element == ElementType::U8 => elements::<bool>(file, ty)?
            .into_iter()
            .map(u8::from)
            .collect(),
        _ => for_element!(ty.element, element_bytes(file, ty))?,
    })
}

fn element_bytes<T: Deserialize + Pod>(file: NpyFile<&[u8]>, ty: &TensorType) -> Result<Vec<u8>> {
    Ok(bytemuck::cast_slice(&elements::<T>(file, ty)?).to_vec())
}

/// In row-major order.
fn elements<T: Deserialize + Copy>(file: NpyFile<&[u8]>, ty: &TensorType) -> Result<Vec<T>> {
    let (found, order, strides) = (
        name_of(&file.dtype()),
        file.order(),
        file.strides().to_vec(),
    );
    let shape: Vec<_> = file.shape().iter().map(|&extent| extent as usize).collect();
    let wanted = dtype_name(ty.element);
    let other = if takes_reals(ty) && ty.element != ElementType::F32 {
        ", or floats to quantize"
    } else {
        ""
    };
    let help = format!("convert it with `.astype(\"{wanted}\")`");
    let wrong_type =
        |_| anyhow!("expected the dtype {wanted}{other}, found {found}\n  help: {help}");
    let reader = file.data::<T>().map_err(wrong_type)?;
    let stored = reader
        .collect::<Result<Vec<T>, _>>()
        .context("the array is truncated")?;
    if order == Order::C {
        return Ok(stored);
    }
    let axes: Vec<_> = dense_strides(&shape)
        .into_iter()
        .zip(shape)
        .zip(strides)
        .collect();
    let place = |index: usize| {
        axes.iter()
            .map(|&((dense, extent), stride)| index / dense % extent * stride as usize)
            .sum::<usize>()
    };
    Ok((0..stored.len())
        .map(|index| stored[place(index)])
        .collect())
}

pub fn encode(data: &Data, ty: &TensorType) -> Result<Vec<u8>> {
    for_element!(ty.element, encode_as(data, ty))
}

fn encode_as<T: AutoSerialize + Pod>(data: &Data, ty: &TensorType) -> Result<Vec<u8>> {
    let (shape, mut bytes) = (
        Vec::from_iter(shape_of(ty).into_iter().map(|extent| extent as u64)),
        Vec::new(),
    );
    let mut writer = WriteOptions::new()
        .default_dtype()
        .shape(&shape)
        .writer(&mut bytes)
        .begin_nd()?;
    writer.extend(data.elements::<T>().iter().copied())?;
    writer.finish()?;
    Ok(bytes)
}
