//! Random layers whose integers are not all `i8`, for a microcontroller's tuned kernels.

use std::ops::RangeInclusive;

use fastrand::Rng;
use nnbake_compiler::formulas::{SumRescale, SumRounding};
use nnbake_compiler::ir::{Bounds, Domain, Expr, Graph, Window, parse};

use crate::Tensors;

/// The numbers of a layer.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    /// The types of the input and of the weights, each with a zero point.
    Bytes(&'static str, &'static str),
    /// From `i16` to `i16`, with sums in this domain.
    Shorts(SumRounding, Domain),
    /// From `i8` to `i16`, as for the gates of an LSTM.
    Gates,
}

const NUMBERS: [Numbers; 8] = [
    Numbers::Bytes("u8", "u8"),
    Numbers::Shorts(SumRounding::Upward, Domain::Wide),
    Numbers::Gates,
    Numbers::Bytes("u8", "i8"),
    Numbers::Shorts(SumRounding::Twice, Domain::Int),
    Numbers::Shorts(SumRounding::AwayFromZero, Domain::Wide),
    Numbers::Bytes("i8", "u8"),
    Numbers::Shorts(SumRounding::AwayFromZero, Domain::Int),
];

/// What a layer has beyond the usual.
#[derive(Clone, Copy, Default)]
struct Extras {
    /// Weights of 4 bits without a zero point.
    has_nibbles: bool,
    /// Sums that pass 32 bits.
    is_wide: bool,
}

/// A layer and its input. Each type of numbers in turn gets a convolution, a layer of one or two
/// pixels, and a depthwise layer, so the first six seeds reach all kernels.
pub fn mixed_layer(seed: u64) -> (Graph, Tensors) {
    let numbers = NUMBERS[seed as usize / 3 % NUMBERS.len()];
    layer(seed, numbers, Extras::default())
}

/// The same with weights of 4 bits, over `i8` and `i16` in turn.
pub fn nibble_layer(seed: u64) -> (Graph, Tensors) {
    let numbers = [
        Numbers::Bytes("i8", "i8"),
        NUMBERS[1],
        Numbers::Bytes("i8", "i8"),
        NUMBERS[4],
    ];
    let extras = Extras {
        has_nibbles: true,
        is_wide: false,
    };
    layer(seed, numbers[seed as usize / 3 % numbers.len()], extras)
}

/// The same over `i16` with sums that pass 32 bits, and with weights of 8 and 4 bits in turn.
pub fn wide_layer(seed: u64) -> (Graph, Tensors) {
    let rounding = [SumRounding::Upward, SumRounding::AwayFromZero][seed as usize / 6 % 2];
    let extras = Extras {
        has_nibbles: seed / 3 % 2 == 1,
        is_wide: true,
    };
    layer(seed, Numbers::Shorts(rounding, Domain::Wide), extras)
}

fn layer(
    seed: u64,
    numbers: Numbers,
    Extras {
        has_nibbles,
        is_wide,
    }: Extras,
) -> (Graph, Tensors) {
    let mut rng = Rng::with_seed(seed);
    let has_few_pixels = seed % 3 == 1;
    // No kernel takes a depthwise layer of `i8` with these weights or results.
    let is_depthwise =
        seed % 3 == 2 && !matches!(numbers, Numbers::Gates | Numbers::Bytes("i8", "u8"));

    let mut window = Window::POINTWISE;
    let mut image = [1; 2];
    for (axis, len) in image.iter_mut().enumerate() {
        window.size[axis] = rng.usize(1..=3);
        window.dilation[axis] = rng.usize(1..=2);
        window.stride[axis] = rng.usize(1..=2);
        *len = window.span(axis);
        if !has_few_pixels {
            // Some windows lie wholly in the padding.
            window.padding[axis] = [rng.usize(0..=2), rng.usize(0..=2)];
            *len += rng.usize(2..=4);
        }
    }
    let [rows, columns] = window.positions(image).unwrap();
    let images = rng.usize(1..=2);
    let outputs = if is_wide && !is_depthwise {
        rng.usize(5..=8)
    } else if has_nibbles {
        // Fewer weights would stay bytes.
        rng.choice([34, 40, 67]).unwrap()
    } else {
        rng.choice([5, 7, 8, 34, 67]).unwrap()
    };
    let (channels, groups) = if is_depthwise {
        (outputs, outputs)
    } else if is_wide {
        // Such a window has two or three segments.
        (rng.usize(520..1100) / (window.size[0] * window.size[1]), 1)
    } else {
        (rng.choice([1, 2, 3, 4, 7, 12]).unwrap(), 1)
    };
    let input_shape = [images, image[0], image[1], channels];
    let filter = [outputs, window.size[0], window.size[1], channels / groups];
    let result = [images, rows, columns, outputs];

    let [input_type, weight_type, bias_type] = match numbers {
        Numbers::Bytes(input, weights) => [input, weights, "i32"],
        Numbers::Shorts(_, sums) => ["i16", "i8", sums.element().name()],
        Numbers::Gates => ["i8", "i8", "i32"],
    };
    let weight = |_| {
        if has_nibbles {
            rng.i32(-8..8)
        } else {
            random_byte(&mut rng, weight_type)
        }
    };
    let weights: Vec<_> = (0..filter.iter().product()).map(weight).collect();
    let mut biases: Vec<i64> = (0..outputs).map(|_| rng.i32(-5000..5000).into()).collect();
    // Smaller sums get larger factors, so that their results still spread.
    let gain = if has_nibbles { 4 } else { 0 };
    let mut exponents = -12..=2;
    if is_wide {
        biases[1] += 3 << 30;
        biases[4] -= 3 << 30;
        exponents = -19..=-12 + gain;
    }
    let mut text = format!(
        "%x: {input_type}{input_shape:?} = input
        %w: {weight_type}{filter:?} = const values={weights:?}
        %b: {bias_type}[{outputs}] = const values={biases:?}\n"
    );
    let attributes = format!(
        "stride={:?} dilation={:?} pad={:?} groups={groups}",
        window.stride, window.dilation, window.padding
    );
    text += &match numbers {
        Numbers::Bytes(..) => {
            let mut zero_points =
                [input_type, weight_type, input_type].map(|ty| random_byte(&mut rng, ty));
            if has_nibbles {
                zero_points[1] = 0;
            }
            let count = if rng.bool() { outputs } else { 1 };
            let multiplier = |_| [rng.i32(1 << 30..), rng.i32(-10..=-7) + gain];
            let multipliers: Vec<_> = (0..count).map(multiplier).collect();
            let clamp = if rng.bool() { "clamp=[9,120]" } else { "" };
            format!(
                "%y: {input_type}{result:?} = conv %x, %w, %b {attributes} {clamp} \
                zero_points={zero_points:?} multipliers={multipliers:?}\n"
            )
        }
        Numbers::Shorts(rounding, sums) => {
            let layer = format!("%s: {bias_type}{result:?} = conv %x, %w, %b {attributes}\n");
            layer + &rescaling(&mut rng, rounding, sums, result, exponents)
        }
        Numbers::Gates => {
            let layer = format!(
                "%centred: i16{input_shape:?} = map %x {{ {} }}
                %s: i32{result:?} = conv %centred, %w, %b {attributes}\n",
                Expr::Operand(0) - i32::from(rng.i8(..))
            );
            layer + &rescaling(&mut rng, SumRounding::Twice, Domain::Int, result, exponents)
        }
    };
    let graph = parse(&(text + "output %y")).unwrap();

    let element = |_| match input_type {
        // Small inputs keep the results of large factors from saturating.
        "i16" if seed.is_multiple_of(5) => rng.i16(-9..=9).to_le_bytes().to_vec(),
        "i16" => rng.i16(..).to_le_bytes().to_vec(),
        _ => vec![rng.u8(..)],
    };
    let input = (0..input_shape.iter().product()).flat_map(element);
    (graph, vec![input.collect()])
}

fn random_byte(rng: &mut Rng, element: &str) -> i32 {
    match element {
        "u8" => rng.u8(..).into(),
        _ => rng.i8(..).into(),
    }
}

/// The statements that rescale `%s` to `%y`.
fn rescaling(
    rng: &mut Rng,
    rounding: SumRounding,
    domain: Domain,
    shape: [usize; 4],
    exponents: RangeInclusive<i32>,
) -> String {
    let count = if rng.u8(..4) == 0 { 1 } else { shape[3] };
    let spare_bits = if rounding == SumRounding::Upward {
        16
    } else {
        0
    };
    // A round mantissa makes ties.
    let mantissa = |_| {
        (if rng.bool() {
            1 << 30
        } else {
            rng.i32(1 << 30..)
        }) >> spare_bits
    };
    let mantissas: Vec<_> = (0..count).map(mantissa).collect();
    let exponents: Vec<_> = (0..count).map(|_| rng.i32(exponents.clone())).collect();
    let is_plain = rng.bool();
    let rescale = SumRescale {
        rounding,
        domain,
        sum: Expr::Operand(0),
        mantissa: Expr::Operand(1),
        exponent: Expr::Operand(2),
        zero_point: if is_plain { 0 } else { rng.i32(-900..900) }.into(),
        clamp: if is_plain {
            Bounds::NONE
        } else {
            (-20_000..=30_000).into()
        },
    };
    format!(
        "%m: i32[{count}] = const values={mantissas:?}
        %e: i32[{count}] = const values={exponents:?}
        %y: i16{shape:?} = map %s, %m, %e {{ {} }}\n",
        rescale.formula()
    )
}
