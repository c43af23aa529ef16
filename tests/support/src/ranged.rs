//! Models that are built for ranges of sizes, and the same models at fixed sizes.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use nnbake_compiler::ir::{Data, ElementType, Graph, Scalar};
use nnbake_compiler::{Options, Result, import};

use crate::{Tensors, repository};

/// A file in `fixtures/ranged`.
pub struct RangedFixture {
    file: &'static str,
    dimensions: &'static [(&'static str, &'static str)],
    /// Of the only input, if the file has no names for its dimensions.
    shape: &'static [&'static str],
}

impl RangedFixture {
    /// Where it is.
    pub fn path(&self) -> PathBuf {
        repository().join("fixtures/ranged").join(self.file)
    }
}

/// Those that have no state.
#[rustfmt::skip]
pub const RANGED_FIXTURES: &[RangedFixture] = &[
    RangedFixture { file: "encoder.onnx", dimensions: &[BATCH, TOKENS], shape: &[] },
    RangedFixture { file: "decoder_without_past.onnx", dimensions: &[BATCH, TOKENS], shape: &[] },
    RangedFixture { file: "dynamic.onnx", dimensions: &[BATCH, TOKENS], shape: &[] },
    RangedFixture { file: "speech.onnx", dimensions: &[BATCH, ("frames", "1..=50")], shape: &[] },
    RangedFixture { file: "unet.onnx", dimensions: &[("height", "4..=24/4"), ("width", "8..=64/4")], shape: &[] },
    RangedFixture { file: "windows.onnx", dimensions: &[BATCH, HEIGHT, WIDTH], shape: &[] },
    RangedFixture { file: "movement.onnx", dimensions: &[BATCH, TOKENS, FRAMES], shape: &[] },
    RangedFixture { file: "dilated.onnx", dimensions: &[FRAMES], shape: &[] },
    RangedFixture { file: "classical.onnx", dimensions: &[TOKENS], shape: &[] },
    RangedFixture { file: "signals.onnx", dimensions: &[BATCH, ("frames", "8..=40")], shape: &[] },
    RangedFixture { file: "image_f32.tflite", dimensions: &[HEIGHT, WIDTH], shape: IMAGE },
    RangedFixture { file: "image_int8.tflite", dimensions: &[HEIGHT, WIDTH], shape: IMAGE },
    RangedFixture { file: "sequence_hybrid.tflite", dimensions: &[BATCH, FRAMES], shape: SEQUENCE },
    RangedFixture { file: "sequence_int8.tflite", dimensions: &[BATCH, FRAMES], shape: SEQUENCE },
];
const BATCH: (&str, &str) = ("batch", "1..=3");
const TOKENS: (&str, &str) = ("tokens", "1..=40");
const FRAMES: (&str, &str) = ("frames", "3..=20");
const HEIGHT: (&str, &str) = ("height", "3..=12");
const WIDTH: (&str, &str) = ("width", "3..=30");
const IMAGE: &[&str] = &["1", "height", "width", "3"];
const SEQUENCE: &[&str] = &["batch", "frames", "6"];

/// Runs a model at these sizes, on these inputs, into these outputs.
pub type SizedRun = Box<
    dyn FnMut(
        &[usize],
        &[&[u8]],
        &mut [&mut [u8]],
    ) -> std::result::Result<(), nnbake_runtime::Error>,
>;

/// A model that a build script has compiled with its [`ranged_options`].
pub struct CompiledRanged {
    /// The file that it came from.
    pub path: &'static str,
    /// Makes a `Model`.
    pub instantiate: fn() -> SizedRun,
}

/// The ranges of a fixture, or those that [`open_axes`] makes up for any other file.
pub fn ranged_options(path: &Path) -> Options {
    let Some(fixture) = RANGED_FIXTURES
        .iter()
        .find(|fixture| path.ends_with(fixture.file))
    else {
        return open_axes(&import::read(path, &Options::default()).unwrap());
    };
    let owned = |&(name, sizes): &(&str, &str)| (name.to_owned(), sizes.to_owned());
    let mut options = Options::default();
    options.dimensions = fixture.dimensions.iter().map(owned).collect();
    if !fixture.shape.is_empty() {
        options.input_shapes = Some(vec![
            fixture.shape.iter().map(ToString::to_string).collect(),
        ]);
    }
    options
}

/// Gives a range to all but the last axis of each input. Axes that are alike share theirs.
pub fn open_axes(graph: &Graph) -> Options {
    let mut options = Options::default();
    let mut shapes = Vec::new();
    for input in graph.input_values() {
        let extents = &graph.ty(input).shape;
        let mut shape = Vec::from_iter(extents.iter().map(ToString::to_string));
        for axis in 0..extents.len().saturating_sub(1) {
            shape[axis] = format!("axis{axis}_of_{}", extents[axis]);
            let dimension = (shape[axis].clone(), format!("1..={}", extents[axis] + 2));
            if !options.dimensions.contains(&dimension) {
                options.dimensions.push(dimension);
            }
        }
        shapes.push(shape);
    }
    options.input_shapes = Some(shapes);
    options
}

/// The options of a build for only these sizes.
pub fn fixed_options(ranged: &Options, sizes: &[usize]) -> Options {
    let mut options = ranged.clone();
    for ((_, range), size) in options.dimensions.iter_mut().zip(sizes) {
        *range = size.to_string();
    }
    options
}

/// The graph of a build for only these sizes.
pub fn fixed_graph(file: &[u8], ranged: &Options, sizes: &[usize]) -> Result<Graph> {
    import::import(file, &fixed_options(ranged, sizes))
}

/// A size for each range: the greatest in round 0, the least in round 1, and random ones after that.
pub fn sizes_of_round(graph: &Graph, round: u64) -> Vec<usize> {
    let mut rng = Rng::with_seed(round);
    let sizes = graph.ranges.iter().map(|range| match round {
        0 => range.greatest,
        1 => range.least,
        _ => range.least + rng.usize(..=(range.greatest - range.least) / range.step) * range.step,
    });
    sizes.collect()
}

/// Inputs for a graph without ranges. Wide integers are small, so that they can be tokens.
pub fn random_inputs(graph: &Graph, seed: u64) -> Tensors {
    let mut rng = Rng::with_seed(seed);
    let mut inputs = Vec::new();
    for input in graph.input_values() {
        let ty = graph.ty(input);
        let mut scalar = || match ty.element {
            ElementType::F32 => Scalar::Float(rng.f32() * 2.0 - 1.0),
            ElementType::I8 => Scalar::Int(rng.i8(..).into()),
            ElementType::U8 => Scalar::Int(rng.u8(..).into()),
            other => Scalar::integer(other.domain(), rng.i64(0..8)),
        };
        let data = Data::from_scalars(ty.element, (0..ty.count()).map(|_| scalar()));
        inputs.push(data.bytes().to_vec());
    }
    inputs
}
