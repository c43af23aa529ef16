//! Single layers in every type, with shapes that reach each part of the loops in assembly.

use fastrand::Rng;
use nnbake_compiler::ir::parse;
use nnbake_targets::Sample;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Numbers {
    F32,
    F16Weights,
    /// Inputs and results that 32-bit NEON would take for zeros.
    Denormal,
    I8,
    /// The same with a channel that the vector form of the rescale cannot take.
    WideSums,
    /// With a zero point for the weights.
    U8,
    I16,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    /// The height, the width and the channels.
    input: [usize; 3],
    /// `None` for a depthwise layer.
    outputs: Option<usize>,
    window: usize,
    stride: usize,
}

const fn shape(input: [usize; 3], outputs: Option<usize>, window: usize, stride: usize) -> Shape {
    Shape {
        input,
        outputs,
        window,
        stride,
    }
}

/// Rows of taps that are no multiple of four, short panels, and pixels that do not fill a tile.
const SHAPES: [Shape; 9] = [
    shape([3, 7, 24], Some(31), 3, 1),
    shape([3, 29, 23], None, 3, 1),
    // Winograd's.
    shape([12, 12, 16], Some(16), 3, 1),
    shape([1, 1, 77], Some(117), 1, 1),
    shape([5, 7, 3], Some(16), 3, 2),
    shape([1, 19, 64], Some(48), 1, 1),
    // More taps than a block of floats.
    shape([1, 3, 2102], Some(17), 1, 1),
    shape([5, 11, 32], None, 3, 2),
    shape([3, 5, 21], None, 5, 1),
];

pub fn samples() -> Vec<Sample> {
    use Numbers::*;

    let mut samples = Vec::new();
    for numbers in [F32, F16Weights, I8, U8, I16] {
        samples.extend(SHAPES.map(|shape| sample(numbers, shape)));
    }
    for numbers in [Denormal, WideSums] {
        samples.extend(SHAPES[..3].iter().map(|&shape| sample(numbers, shape)));
    }
    samples.push(repeated_tap());
    samples
}

/// A weight far from its zero point gets its tap twice. Here that makes the taps 0, 6, 12 and 12,
/// which span as much as four that lie side by side.
fn repeated_tap() -> Sample {
    let mut rng = Rng::with_seed(0);
    let mut weights: Vec<_> = (0..16 * 9).map(|_| rng.u8(130..170)).collect();
    weights[8] = 3;
    let text = format!(
        "%x: u8[1,4,40,3] = input
        %w: u8[16,1,3,3] = const values={weights:?}
        %b: i32[16] = const values={:?}
        %y: u8[1,4,36,16] = conv %x, %w, %b dilation=[1,2] zero_points=[120,150,120] multipliers=[[1518500250,-6]]
        output %y",
        [0; 16]
    );
    let input = (0..4 * 40 * 3).map(|_| rng.u8(..)).collect();
    Sample::evaluated("a repeated tap".into(), parse(&text).unwrap(), vec![input])
}

fn sample(numbers: Numbers, shape: Shape) -> Sample {
    let Shape { window, stride, .. } = shape;
    let [height, width, channels] = shape.input;
    let outputs = shape.outputs.unwrap_or(channels);
    let groups = shape.outputs.map_or(channels, |_| 1);
    let filter = [outputs, window, window, channels / groups];
    let depth = window * window * channels / groups;
    let mut rng = Rng::with_seed(depth as u64);

    let [input_type, weight_type, bias_type, result_type] = match numbers {
        Numbers::F32 | Numbers::Denormal => ["f32"; 4],
        Numbers::F16Weights => ["f32", "f16", "f32", "f32"],
        Numbers::I8 | Numbers::WideSums => ["i8", "i8", "i32", "i8"],
        Numbers::U8 => ["u8", "u8", "i32", "u8"],
        Numbers::I16 => ["i16", "i8", "i32", "i32"],
    };
    let mut weights = Vec::new();
    for index in 0..outputs * depth {
        let is_small = has_small_sums(index / depth);
        weights.push(match numbers {
            Numbers::F32 | Numbers::Denormal => rng.f32() - 0.5,
            Numbers::F16Weights => f32::from(rng.i8(..)) / 64.0,
            Numbers::I8 | Numbers::WideSums if is_small => f32::from(index % depth == depth / 2),
            Numbers::I8 | Numbers::WideSums | Numbers::I16 => rng.i8(..).into(),
            Numbers::U8 => rng.u8(..).into(),
        });
    }
    let largest_bias = if numbers == Numbers::Denormal { 0 } else { 9 };
    let biases: Vec<_> = (0..outputs).map(|_| rng.i8(0..=largest_bias)).collect();
    let scaling = match numbers {
        Numbers::I8 | Numbers::WideSums => {
            let each = |channel| multiplier(&mut rng, channel, depth);
            let mut multipliers: Vec<_> = (0..outputs).map(each).collect();
            if numbers == Numbers::WideSums {
                multipliers[3] = [1 << 30, 23];
            }
            format!("zero_points=[5,0,-7] multipliers={multipliers:?} clamp=[-120,110]")
        }
        Numbers::U8 => {
            let multiplier = multiplier(&mut rng, 0, depth);
            format!("zero_points=[120,131,140] multipliers=[{multiplier:?}]")
        }
        _ => String::new(),
    };
    let (widening, read) = match numbers {
        Numbers::F16Weights => (format!("%wide: f32{filter:?} = map %w {{ x0 }}"), "%wide"),
        _ => (String::new(), "%w"),
    };
    let result = [1, height.div_ceil(stride), width.div_ceil(stride), outputs];
    let padding = [[window / 2; 2]; 2];
    let weights: Vec<_> = weights.iter().map(f32::to_string).collect();
    let text = format!(
        "%x: {input_type}[1,{height},{width},{channels}] = input
        %w: {weight_type}{filter:?} = const values=[{}]
        {widening}
        %b: {bias_type}[{outputs}] = const values={biases:?}
        %y: {result_type}{result:?} = conv %x, {read}, %b stride={:?} pad={padding:?} groups={groups} {scaling}
        output %y",
        weights.join(","),
        [stride; 2],
    );

    let element = |_| match numbers {
        Numbers::F32 | Numbers::F16Weights => (rng.f32() - 0.5).to_le_bytes().to_vec(),
        Numbers::Denormal => (rng.f32() * f32::MIN_POSITIVE).to_le_bytes().to_vec(),
        Numbers::I8 | Numbers::WideSums | Numbers::U8 => vec![rng.u8(..)],
        Numbers::I16 => rng.i16(..).to_le_bytes().to_vec(),
    };
    let input = (0..height * width * channels).flat_map(element).collect();
    let name = format!("{numbers:?} {shape:?}");
    Sample::evaluated(name, parse(&text).unwrap(), vec![input])
}

/// Such a channel of an `i8` layer has one weight, so that a multiplier near 1 suits it.
fn has_small_sums(channel: usize) -> bool {
    channel % 7 == 3
}

/// A mantissa and an exponent with which few results saturate. A round mantissa makes ties.
fn multiplier(rng: &mut Rng, channel: usize, depth: usize) -> [i32; 2] {
    let mantissa = if channel % 2 == 1 {
        1 << 30
    } else {
        rng.i32(1 << 30..)
    };
    if has_small_sums(channel) {
        [mantissa, rng.i32(-2..=1)]
    } else {
        [mantissa, -7 - depth.ilog2() as i32 / 2]
    }
}
