//! What happens to each channel of a filter bank: its root, less the noise, with its gain under
//! control, as a logarithm. The arithmetic is that of `u32`, and wraps.

use super::settings::Settings;
use super::{kept, plain_input, vector};
use crate::Result;
use crate::compose::{placeholders, x};
use crate::error::ensure;
use crate::formulas::wrapped;
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::operators::unsigned::{less, shifted_right, widened, word};
use crate::ir::BinaryOp::{And, ShiftLeft, ShiftRight};
use crate::ir::ElementType::{I16, I32};
use crate::ir::UnaryOp::{LeadingZeros, ToWide};
use crate::ir::{Expr, Op, Scalar, Signal, TensorType, Value};

/// The second input is the shift that `SignalFftAutoScale` made, which this undoes.
pub(super) fn square_root(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    Settings::read(cx, &[])?;
    let (squares, channels) = vector(cx, 0)?;
    let (shift, _) = plain_input(cx, 1)?;
    let shift = cx.reshape(shift, [])?;
    let result = TensorType::new(I32, [channels]);
    let roots = cx.add(Op::Signal(Signal::SquareRoot), &[squares], result)?;
    let shifted = widened(x(0)).with(ShiftRight, x(1).apply(ToWide));
    cx.map_i32(&[roots, shift], word(shifted, 0))
}

/// Gives the signal less the noise, and the estimate of the noise, which is a running average.
pub(super) fn subtract_noise(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    // Each for the even channels and for the odd ones.
    const OF_SIGNAL: [&str; 2] = ["smoothing", "alternate_smoothing"];
    const OF_NOISE: [&str; 2] = ["one_minus_smoothing", "alternate_one_minus_smoothing"];
    const OTHERS: [&str; 5] = [
        "clamping",
        "min_signal_remaining",
        "num_channels",
        "smoothing_bits",
        "spectral_subtraction_bits",
    ];

    let settings = Settings::read(cx, &[&OF_SIGNAL[..], &OF_NOISE, &OTHERS].concat())?;
    let (signal, channels) = vector(cx, 0)?;
    settings.count("num_channels", channels..=channels)?;
    let extra_bits = settings.integer("smoothing_bits", 0..=31)?;
    let fraction_bits = settings.integer("spectral_subtraction_bits", 0..=32)?;
    let fraction = |name| settings.integer(name, 0..=i32::MAX);
    let scaled_signal = || x(0).with(ShiftLeft, extra_bits);
    let least = |a: Expr, b: Expr| less(a.clone(), b.clone()).select(a, b);

    let (variable, past_noise) = kept(cx, "noise", TensorType::new(I32, [channels]))?;
    let is_odd = cx.table((0..channels).map(|channel| channel as i32 % 2), 0)?;
    let share = |[even, odd]: [&'static str; 2]| -> Result<Expr> {
        Ok(widened(x(2).select(fraction(odd)?, fraction(even)?)))
    };
    let average = widened(scaled_signal()) * share(OF_SIGNAL)? + widened(x(1)) * share(OF_NOISE)?;
    let mut noise = cx.map_i32(&[signal, past_noise, is_odd], word(average, fraction_bits))?;
    if settings.flag("clamping")? {
        noise = cx.map_i32(&[signal, noise], least(x(1), scaled_signal()))?;
    }
    cx.importer.write_variable(variable, noise);

    let rest = shifted_right(scaled_signal() - least(x(1), scaled_signal()), extra_bits);
    let floor = widened(x(0)) * widened(fraction("min_signal_remaining")?);
    let floor = word(floor, fraction_bits);
    let greater = less(floor.clone(), rest.clone()).select(rest, floor);
    let cleaned = cx.map_i32(&[signal, noise], greater)?;
    Ok([cleaned, noise].map(Contents::Value).into())
}

/// The first `bits` bits after the highest one that is set.
fn mantissa(number: Expr, bits: i32) -> Expr {
    let at_top = number.clone().with(ShiftLeft, number.apply(LeadingZeros));
    at_top
        .with(ShiftRight, 31 - bits)
        .with(And, (1 << bits) - 1)
}

/// Per-channel amplitude normalization: the signal times a gain that falls with the noise.
pub(super) fn control_gain(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    const TABLE_LEN: usize = 125;
    const RATIO_BITS: i32 = 12;
    const RESULT_BITS: i32 = 6;

    let shift = Settings::read(cx, &["snr_shift"])?.integer("snr_shift", 0..=32)?;
    let (signal, channels) = vector(cx, 0)?;
    let (noise, noise_channels) = vector(cx, 1)?;
    let (table, table_len) = vector(cx, 2)?;
    ensure!(
        channels == noise_channels,
        "it has {channels} channels of signal and {noise_channels} of noise"
    );
    ensure!(
        table_len >= TABLE_LEN,
        "its table of gains has {table_len} entries, not {TABLE_LEN}"
    );
    let gains = cx.map(&[noise, table], gain(), I16)?;
    let ratios = cx.map_i32(&[signal, gains], word(widened(x(0)) * widened(x(1)), shift))?;

    // A quarter of the square below 2, and 1 less from there on.
    let square = (x(0) * x(0)).with(ShiftRight, 2 + 2 * RATIO_BITS - RESULT_BITS);
    let line = shifted_right(x(0), RATIO_BITS - RESULT_BITS) - (1 << RESULT_BITS);
    cx.map_i32(&[ratios], less(x(0), 2 << RATIO_BITS).select(square, line))
}

/// Of the noise `x0`, by the table `x1`. That has the gains of 0, 1 and 2, and from the last of
/// those on four entries for each octave, of which three are a parabola's coefficients.
fn gain() -> Expr {
    let entry = |index| Expr::pick(1, 0, index);
    let coefficient = |power: i32| entry(Expr::from(122 + power) - x(0).apply(LeadingZeros) * 4);
    let fraction = || mantissa(x(0), 10);
    let slope = (coefficient(2) * fraction()).with(ShiftRight, 5) + coefficient(1) * 32;
    let rise = (slope * fraction() + (1 << 14)).with(ShiftRight, 15);
    less(x(0), 3).select(entry(x(0)), wrapped(coefficient(0) + rise, I16))
}

/// The natural logarithm, times a scale. That of 0 is 0.
pub(super) fn log(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    const FRACTION_BITS: i32 = 16;
    const SEGMENT_BITS: i32 = 9;
    const SEGMENTS: i32 = 1 << (FRACTION_BITS - SEGMENT_BITS);
    const ONE: f64 = (1 << FRACTION_BITS) as f64;
    const HALF: i32 = 1 << (FRACTION_BITS - 1);

    let settings = Settings::read(cx, &["input_correction_bits", "output_scale"])?;
    let shift = settings.integer("input_correction_bits", 0..=31)?;
    let scale = settings.integer("output_scale", 0..=i32::MAX)?;
    let (signal, _) = vector(cx, 0)?;
    let signal = cx.map_i32(&[signal], x(0).with(ShiftLeft, shift))?;

    // How far the binary logarithm is above its chord between 1 and 2.
    let corrections = Vec::from_iter((0..=SEGMENTS).map(|segment| {
        let chord = f64::from(segment) / f64::from(SEGMENTS);
        (ONE * (libm::log2(1.0 + chord) - chord)).round() as i16
    }));
    let corrections = cx.constant(I16, &[corrections.len()], &corrections)?;
    let fraction = || mantissa(x(0), FRACTION_BITS);
    let correction = |next: i32| Expr::pick(1, 0, fraction().with(ShiftRight, SEGMENT_BITS) + next);
    let within_segment = fraction().with(And, (1 << SEGMENT_BITS) - 1);
    let rise = ((correction(1) - correction(0)) * within_segment).with(ShiftRight, FRACTION_BITS);
    let whole = (Expr::from(31) - x(0).apply(LeadingZeros)).with(ShiftLeft, FRACTION_BITS);
    let binary = whole + fraction() + correction(0) + rise;
    let binary = cx.map_i32(&[signal, corrections], binary)?;

    let [number, logarithm] = placeholders();
    let ln_2 = Scalar::Wide((ONE * std::f64::consts::LN_2).round() as i64);
    let natural = widened(logarithm) * ln_2 + Scalar::Wide(HALF.into());
    let scaled = shifted_right(word(natural, FRACTION_BITS) * scale + HALF, FRACTION_BITS);
    cx.map(&[signal, binary], less(number, 2).select(0, scaled), I16)
}
