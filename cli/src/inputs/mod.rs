//! A model's inputs, from files or from a seed.

mod jpeg;
mod npy;
mod picture;
mod text;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::Args;
use nnbake_compiler::ir::{Data, ElementType, Graph, Scalar, TensorType};
pub use npy::encode as encode_npy;

use crate::device::{Refusal, Tensors};

#[derive(Args)]
pub struct Inputs {
    /// A .npy, PNG, JPEG or raw little-endian file for each input, in the order that `inspect` shows
    #[arg(long, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,
    /// What black and white stand for. By default 0 and 1, or the ends of an 8-bit input's range
    #[arg(long, num_args = 2, value_names = ["BLACK", "WHITE"], allow_negative_numbers = true)]
    #[arg(overrides_with = "pixel_range", value_parser = finite)]
    pixel_range: Option<Vec<f32>>,
}

fn finite(text: &str) -> Result<f32> {
    text.parse()
        .ok()
        .filter(|number: &f32| number.is_finite())
        .context("expected a finite number")
}

impl Inputs {
    pub fn read(&self, graph: &Graph) -> Result<Tensors> {
        let ports = graph.inputs();
        let wanted: Vec<_> = ports
            .iter()
            .map(|&(name, value)| format!("{name:?}: {}", graph.ty(value)))
            .collect();
        ensure!(
            self.input.len() == ports.len(),
            "expected an --input for each of the model's inputs ({}), found {}",
            wanted.join(", "),
            self.input.len()
        );
        let one = |(path, &(name, value)): (&PathBuf, _)| {
            self.one(path, graph.ty(value))
                .map_err(|error| mention_open_dimensions(error, graph, graph.ty(value)))
                .with_context(|| format!("{}, for input {name:?}", path.display()))
        };
        self.input.iter().zip(&ports).map(one).collect()
    }

    pub fn read_or_draw(&self, graph: &Graph, seed: u64) -> Result<Tensors> {
        if self.input.is_empty() {
            Ok(noise(graph, seed))
        } else {
            self.read(graph)
        }
    }

    /// Says so if what the model refused was noise.
    pub fn explain(&self, error: Error) -> Error {
        if self.input.is_empty() && error.is::<Refusal>() {
            return anyhow!(
                "{error:#}\n  help: the input was made up; give a real one with --input"
            );
        }
        error
    }

    /// The tensor's little-endian bytes in row-major order.
    fn one(&self, path: &Path, ty: &TensorType) -> Result<Vec<u8>> {
        // Room for `f64`s in place of bytes, and for what a photo carries besides its pixels.
        let (limit, mut bytes) = (8 * ty.bytes() + (64 << 20), Vec::new());
        File::open(path)?
            .take(limit as u64)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() < limit,
            "expected {ty}, found a file of {limit} bytes or more"
        );
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        // Raw bytes can start like anything.
        let is_raw = bytes.len() == ty.bytes() && !text::has_extension(&extension);
        if extension == "npy" || (!is_raw && bytes.starts_with(npy::MAGIC)) {
            npy::decode(&bytes, ty)
        } else if ["png", "jpg", "jpeg"].iter().any(|it| extension == *it)
            || (!is_raw && picture::is_one(&bytes))
        {
            picture::decode(
                &bytes,
                ty,
                self.pixel_range
                    .as_deref()
                    .map(|range| [range[0], range[1]]),
            )
        } else if is_raw {
            Ok(bytes)
        } else if text::has_extension(&extension) {
            bail!(
                "expected {ty}, found a text file, which nnbake does not read\n  help: {}\n  \
                help: if it does hold raw bytes, rename it to end in .bin",
                text::help(&extension, ty)
            )
        } else {
            let as_text = || {
                format!(
                    ", which look like text\n  help: {}",
                    text::help(&extension, ty)
                )
            };
            let note = other_format(&bytes).or_else(|| text::looks_like_one(&bytes).then(as_text));
            let note = note.unwrap_or_default();
            bail!(
                "expected the {} bytes of {ty}, found {}{note}",
                ty.bytes(),
                bytes.len()
            )
        }
    }
}

/// An error that quotes an input's shape also says which dimensions the model left open.
fn mention_open_dimensions(error: Error, graph: &Graph, ty: &TensorType) -> Error {
    match graph.open_dimensions_note() {
        Some(note) if error.to_string().contains(&ty.to_string()) => {
            anyhow!("{error:#}\n  help: {note}")
        }
        _ => error,
    }
}

/// The end of a message about a file that may not be meant as raw bytes.
fn other_format(bytes: &[u8]) -> Option<String> {
    let (what, help) = if bytes.starts_with(b"PK\x03\x04") {
        (
            "a .npz or ZIP archive".to_owned(),
            "save each array with `numpy.save`",
        )
    } else {
        (
            format!(
                "a .{} picture",
                image::guess_format(bytes).ok()?.extensions_str().first()?
            ),
            "convert it to PNG",
        )
    };
    Some(format!(", which start like {what}\n  help: {help}"))
}

/// Real numbers as a tensor of floats or a quantized one stores them.
fn stored(reals: impl Iterator<Item = f32>, ty: &TensorType) -> Vec<u8> {
    let number = |(index, real): (usize, f32)| match ty.quantization_at(index) {
        Some((scale, zero_point)) => {
            Scalar::Int(((real / scale).round() as i32).saturating_add(zero_point))
        }
        None => Scalar::Float(real),
    };
    Data::from_scalars(ty.element, reals.enumerate().map(number))
        .bytes()
        .to_vec()
}

fn takes_reals(ty: &TensorType) -> bool {
    ty.extension.is_none()
        && (ty.element == ElementType::F32 || (ty.quantization.is_some() && ty.element.size() < 4))
}

/// Other integers are mostly indices or truth values, for which only 0 is sure to be valid.
fn noise(graph: &Graph, seed: u64) -> Tensors {
    let mut random = fastrand::Rng::with_seed(seed);
    let tensor = |&(_, value): &(&str, _)| match graph.ty(value) {
        ty if !takes_reals(ty) => vec![0; ty.bytes()],
        ty if ty.element == ElementType::F32 => stored((0..ty.count()).map(|_| random.f32()), ty),
        ty => (0..ty.bytes()).map(|_| random.u8(..)).collect(),
    };
    graph.inputs().iter().map(tensor).collect()
}
