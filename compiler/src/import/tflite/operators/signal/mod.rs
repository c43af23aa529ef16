//! TFLite Micro's own operators for audio: its signal library, and `CIRCULAR_BUFFER`.

mod channels;
mod circular_buffer;
mod settings;
mod spectra;
mod streams;

use super::ImportOperator::{Any, One};
use super::{OperatorRule, UNARY, rule};
use crate::Result;
use crate::error::ensure;
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::{Variable, options};
use crate::ir::{TensorType, Value};

const WITH_FLAG: &str = "T -> T, bool";

/// All of these are custom operators.
#[rustfmt::skip]
pub(super) const RULES: &[OperatorRule] = &[
    rule("CIRCULAR_BUFFER", UNARY, "i8", options::NONE, Any(circular_buffer::circular_buffer)),
    rule("SignalDelay", UNARY, "i16", options::NONE, One(streams::delay)),
    rule("SignalEnergy", "T -> u32", "i16", options::NONE, One(spectra::energy)),
    rule("SignalFftAutoScale", "T -> T, i32", "i16", options::NONE, Any(spectra::auto_scale)),
    rule("SignalFilterBank", "T, i16, i16, i16, i16, i16 -> u64", "u32", options::NONE, One(spectra::filter_bank)),
    rule("SignalFilterBankLog", "T -> i16", "u32", options::NONE, One(channels::log)),
    rule("SignalFilterBankSpectralSubtraction", "T -> T, T", "u32", options::NONE, Any(channels::subtract_noise)),
    rule("SignalFilterBankSquareRoot", "T, i32 -> u32", "u64", options::NONE, One(channels::square_root)),
    rule("SignalFramer", WITH_FLAG, "i16", options::NONE, Any(streams::framer)),
    rule("SignalIrfft", UNARY, "f32 i16 i32", options::NONE, One(spectra::inverse_transform)),
    rule("SignalOverlapAdd", UNARY, "f32 i16", options::NONE, One(streams::overlap_add)),
    rule("SignalPCAN", "T, T, i16 -> T", "u32", options::NONE, One(channels::control_gain)),
    rule("SignalRfft", UNARY, "f32 i16 i32", options::NONE, One(spectra::transform)),
    rule("SignalStacker", WITH_FLAG, "i16", options::NONE, Any(streams::stacker)),
    rule("SignalWindow", "T, T -> T", "i16", options::NONE, One(spectra::window)),
];

/// An input as plain numbers, since the signal library ignores scales and zero points.
fn plain_input(cx: &mut OperatorContext<'_, '_>, position: usize) -> Result<(Value, TensorType)> {
    let (mut value, ty) = cx.input(position)?;
    if ty.quantization.is_some() {
        value = cx.with_quantization(value, None)?;
    }
    Ok((value, cx.ty(value)))
}

/// A [`plain_input`] of one axis, and its length.
fn vector(cx: &mut OperatorContext<'_, '_>, position: usize) -> Result<(Value, usize)> {
    let (value, ty) = plain_input(cx, position)?;
    let [len] = ty.dimensions()?;
    Ok((value, len))
}

/// The first input, as rows along its last axis.
struct Rows {
    /// Of the shape `[count, len]`.
    value: Value,
    count: usize,
    len: usize,
    /// The input's other axes.
    outer: Vec<usize>,
}

impl Rows {
    fn of_input(cx: &mut OperatorContext<'_, '_>) -> Result<Self> {
        let (value, ty) = plain_input(cx, 0)?;
        ensure!(!ty.shape.is_empty(), "{ty} has no rows");
        let [count, len, _] = ty.around(ty.shape.len() - 1);
        Ok(Self {
            value: cx.reshape(value, [count, len])?,
            count,
            len,
            outer: ty.shape[..ty.shape.len() - 1].to_vec(),
        })
    }

    /// The input's shape, with other axes in place of its last.
    fn shape_with(&self, row: &[usize]) -> Vec<usize> {
        [&self.outer, row].concat()
    }
}

/// Something that the operator keeps between runs, and its value so far. It starts as zeros.
fn kept(
    cx: &mut OperatorContext<'_, '_>,
    name: &'static str,
    ty: TensorType,
) -> Result<(Variable, Value)> {
    let variable = Variable::Hidden {
        subgraph: cx.importer.frame.index,
        tensor: cx.operator.outputs[0],
        name,
    };
    let value = cx.importer.read_variable(&variable, &|| Ok(ty.clone()))?;
    Ok((variable, cx.reshape(value, ty.shape)?))
}
