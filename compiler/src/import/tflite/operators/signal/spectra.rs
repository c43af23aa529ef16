//! From a frame of samples to its spectrum, and on to the energy in each channel.

use super::settings::{Settings, TYPE};
use super::{Rows, plain_input, vector};
use crate::compose::{placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::wrapped;
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::{Less, ShiftLeft, ShiftRight};
use crate::ir::ElementType::{F32, I16, I32, I64};
use crate::ir::UnaryOp::LeadingZeros;
use crate::ir::{Expr, Fourier, IntegerFourier, Op, Signal, TensorType, Value};
use crate::{Error, Result, limits};

pub(super) fn window(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let shift = Settings::read(cx, &["shift"])?.integer("shift", 0..=31)?;
    let (samples, ty) = plain_input(cx, 0)?;
    let (weights, len) = vector(cx, 1)?;
    ensure!(
        ty.count().is_multiple_of(len),
        "{ty} is no whole number of windows of {len}"
    );
    let frames = cx.reshape(samples, [ty.count() / len, len])?;
    let product = (x(0) * x(1)).with(ShiftRight, shift);
    let weighted = cx.map(&[frames, weights], product, I16)?;
    cx.reshape(weighted, ty.shape)
}

/// Shifts the samples left as far as the largest allows, and says how far.
pub(super) fn auto_scale(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    Settings::read(cx, &[])?;
    let (samples, _) = vector(cx, 0)?;
    // The reference keeps its maximum in an `i16`, so a sample of -32768 makes it start anew.
    let [so_far, next] = placeholders();
    let negated = Expr::from(0) - next.clone();
    let if_not_above = so_far.clone().with(Less, negated.clone());
    let if_not_above = if_not_above.select(wrapped(negated, I16), so_far.clone());
    let step = so_far.with(Less, next.clone()).select(next, if_not_above);
    let after_zero = cx.pad_with_zeros(samples, &[[1, 0]])?;
    let largest = cx.fold(after_zero, &[0], step, I32)?;

    let spare_bits = x(0).apply(LeadingZeros) - 17;
    let is_positive = Expr::from(0).with(Less, x(0));
    let shift = cx.map_i32(&[largest], is_positive.select(spare_bits, 0))?;
    let shifted = wrapped(x(0).with(ShiftLeft, x(1)), I16);
    let scaled = cx.map(&[samples, shift], shifted, I16)?;
    Ok([scaled, cx.reshape(shift, [])?].map(Contents::Value).into())
}

/// A row of the result has the real and the imaginary part of each bin in turn.
pub(super) fn transform(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let len = transform_len(cx)?;
    let rows = Rows::of_input(cx)?;
    ensure!(
        rows.len <= len,
        "rows of {} samples do not fit a transform of {len}",
        rows.len
    );
    let padded = cx.with_length(rows.value, 1, len)?;
    let bins = fourier(cx, padded, len, false)?;
    cx.reshape(bins, rows.shape_with(&[len + 2]))
}

pub(super) fn inverse_transform(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let len = transform_len(cx)?;
    let rows = Rows::of_input(cx)?;
    ensure!(
        rows.len == len + 2,
        "a spectrum of {len} samples has {} numbers, not {}",
        len + 2,
        rows.len
    );
    let bins = cx.reshape(rows.value, [rows.count, len / 2 + 1, 2])?;
    let samples = fourier(cx, bins, len, true)?;
    cx.reshape(samples, rows.shape_with(&[len]))
}

fn transform_len(cx: &OperatorContext<'_, '_>) -> Result<usize> {
    let len = Settings::read(cx, &[TYPE, "fft_length"])?.count("fft_length", 2..=usize::MAX)?;
    ensure!(len.is_multiple_of(2), "its length {len} is not even");
    limits::table_len(len)
}

fn fourier(
    cx: &mut OperatorContext<'_, '_>,
    rows: Value,
    len: usize,
    is_inverse: bool,
) -> Result<Value> {
    if cx.element(rows) != F32 {
        return cx.integer_fourier(IntegerFourier { is_inverse }, rows, len);
    }
    let of_floats = Fourier {
        is_inverse,
        is_real: true,
    };
    cx.fourier(of_floats, rows, 1, len)
}

/// The squared magnitudes of a range of bins. The reference leaves the others unwritten, and here
/// they are 0.
pub(super) fn energy(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let settings = Settings::read(cx, &["end_index", "start_index"])?;
    let (spectrum, len) = vector(cx, 0)?;
    let bins = len / 2;
    let pairs = cx.reshape(spectrum, [bins, 2])?;
    let end = settings.count("end_index", 0..=bins)?;
    let start = settings.count("start_index", 0..=end)?;
    if start == end {
        return cx.zeros(TensorType::new(I32, [bins]));
    }
    let pairs = cx.slice(pairs, 0, start..end)?;
    let square = |part: i32| Expr::pick(0, 1, part.into()) * Expr::pick(0, 1, part.into());
    let energies = cx.map_i32(&[pairs], square(0) + square(1))?;
    let energies = cx.flattened(energies, 0)?;
    cx.pad_with_zeros(energies, &[[start, bins - end]])
}

/// The file cuts the bins into *spans*. Channel `n` is span `n` times its *unweights*, plus span
/// `n + 1` times its weights. Here those two become one band, without the zeros at its ends.
pub(super) fn filter_bank(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let channels = Settings::read(cx, &["num_channels"])?.count("num_channels", 1..=usize::MAX)?;
    let (energies, bins) = vector(cx, 0)?;
    let weights = constant_table(cx, 1)?;
    let unweights = constant_table(cx, 2)?;
    let spans = Spans {
        first_bins: constant_table(cx, 3)?,
        first_weights: constant_table(cx, 4)?,
        widths: constant_table(cx, 5)?,
    };

    let mut starts = Vec::new();
    let mut lengths = Vec::new();
    let mut all_weights = Vec::new();
    let mut visited = 0;
    for channel in 0..channels {
        let mut taps = spans.taps(channel, &unweights)?;
        taps.extend(spans.taps(channel + 1, &weights)?);
        visited = limits::table_len(visited + taps.len())?;
        // Spans are padded with zeros, which may reach past the last bin.
        taps.retain(|&(_, weight)| weight != 0);
        let first = taps.iter().map(|&(bin, _)| bin).min().unwrap_or(0);
        let last = taps.iter().map(|&(bin, _)| bin).max().unwrap_or(0);
        ensure!(last < bins, "channel {channel} reads bin {last} of {bins}");

        let len = last + 1 - first;
        let band = all_weights.len();
        all_weights.resize(limits::table_len(band + len)?, 0);
        for (bin, weight) in taps {
            all_weights[band + bin - first] += i32::from(weight);
        }
        starts.push(first);
        lengths.push(len);
    }
    count_entries(cx, visited)?;
    let all_weights = cx.table(all_weights, 0)?;
    let sums = Op::Signal(Signal::FilterBank { starts, lengths });
    let result = TensorType::new(I64, [channels]);
    cx.add(sums, &[energies, all_weights], result)
}

/// Operators may share their tables, so reading those counts against the limit on operators.
fn count_entries(cx: &mut OperatorContext<'_, '_>, entries: usize) -> Result<()> {
    cx.importer.visits += entries / 64;
    limits::check_operators(cx.importer.visits)
}

fn constant_table(cx: &mut OperatorContext<'_, '_>, position: usize) -> Result<Vec<i16>> {
    let (table, len) = vector(cx, position)?;
    ensure_supported!(
        cx.is_constant(table),
        "its input {position} must be constant"
    );
    count_entries(cx, len)?;
    let numbers = cx.integers(position)?;
    Ok(numbers.into_iter().map(|number| number as i16).collect())
}

struct Spans {
    first_bins: Vec<i16>,
    first_weights: Vec<i16>,
    widths: Vec<i16>,
}

impl Spans {
    /// Each bin of a span, with its entry in `weights`.
    fn taps(&self, span: usize, weights: &[i16]) -> Result<Vec<(usize, i16)>> {
        let entry = |table: &[i16]| usize::try_from(*table.get(span)?).ok();
        let taps = || {
            let own = weights.get(entry(&self.first_weights)?..)?;
            let own = own.get(..entry(&self.widths)?)?;
            Some((entry(&self.first_bins)?..).zip(own.to_vec()).collect())
        };
        taps().ok_or_else(|| {
            Error::new(format!(
                "entry {span} of its tables is missing or out of range"
            ))
        })
    }
}
