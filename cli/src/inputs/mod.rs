//! A model's inputs, from files or from a seed.

mod jpeg;
mod npy;
mod picture;
mod shapes;
mod text;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::Args;
use nnbake_compiler::ir::{Data, ElementType, Graph, Scalar, TensorType};
pub use npy::encode as encode_npy;
use picture::PixelRange;

use crate::cache::harness::InputRefused;
use crate::device::Tensors;
use crate::sizes::Sizes;

/// What a first run takes.
pub struct Inputs {
    pub tensors: Tensors,
    pub sizes: Sizes,
}

#[derive(Args)]
pub struct InputArgs {
    /// A .npy, PNG, JPEG or raw little-endian file for each input, in the order that `inspect`
    /// shows. The shapes of .npy files give the sizes of ranged dimensions
    #[arg(long, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,
    /// What black and white stand for. By default 0 and 1, or the ends of an 8-bit input's range
    #[arg(long, num_args = 2, value_names = ["BLACK", "WHITE"], allow_negative_numbers = true)]
    #[arg(overrides_with = "pixel_range", value_parser = parse_finite)]
    pixel_range: Option<Vec<f32>>,
}

fn parse_finite(text: &str) -> Result<f32> {
    match text.parse::<f32>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bail!("expected a finite number"),
    }
}

impl InputArgs {
    pub fn read(&self, graph: &Graph) -> Result<Inputs> {
        let ports = graph.inputs();
        if self.input.len() != ports.len() {
            let expected: Vec<_> = ports
                .iter()
                .map(|&(name, value)| format!("{name:?}: {}", graph.ty(value)))
                .collect();
            bail!(
                "expected an --input for each of the model's inputs ({}), found {}",
                expected.join(", "),
                self.input.len()
            );
        }
        let mut files = Vec::new();
        let mut arrays = Vec::new();
        for (path, &(name, value)) in self.input.iter().zip(&ports) {
            let ty = graph.ty(value);
            let label = format!("{}, for input {name:?}", path.display());
            let bytes = read_with_limit(path, ty)
                .map_err(|error| mention_open_dimensions(error, graph, ty))
                .context(label.clone())?;
            if ty.is_ranged() && is_npy(path, &bytes, ty) {
                let shape = npy::shape(&bytes).context(label.clone())?;
                arrays.push(shapes::Array {
                    label: label.clone(),
                    ty,
                    shape,
                });
            }
            files.push((path, bytes, label));
        }
        let sizes = shapes::sizes(graph, &arrays)?;

        let sized = sizes.fix(graph)?;
        let mut tensors = Tensors::new();
        for ((path, bytes, label), (_, value)) in files.into_iter().zip(ports) {
            let ty = sized.ty(value);
            let tensor = self
                .decode(path, bytes, ty)
                .map_err(|error| mention_open_dimensions(error, graph, ty))
                .context(label)?;
            tensors.push(tensor);
        }
        Ok(Inputs { tensors, sizes })
    }

    /// Random inputs of these sizes if no file is given.
    pub fn read_or_random(&self, graph: &Graph, sizes: Sizes, seed: u64) -> Result<Inputs> {
        if !self.input.is_empty() {
            return self.read(graph);
        }
        let sized = sizes.fix(graph).map_err(mention_made_up_input)?;
        let tensors = random_inputs(&sized, seed);
        Ok(Inputs { tensors, sizes })
    }

    /// Adds a hint to the error of a model that refused random inputs.
    pub fn explain(&self, error: Error) -> Error {
        if self.input.is_empty() && error.is::<InputRefused>() {
            return mention_made_up_input(error);
        }
        error
    }

    fn pixel_range(&self) -> Option<PixelRange> {
        match self.pixel_range.as_deref()? {
            &[black, white] => Some(PixelRange { black, white }),
            _ => None,
        }
    }

    /// The tensor's little-endian bytes in row-major order.
    fn decode(&self, path: &Path, bytes: Vec<u8>, ty: &TensorType) -> Result<Vec<u8>> {
        let extension = extension(path);
        let is_raw = is_raw(path, &bytes, ty);
        if is_npy(path, &bytes, ty) {
            npy::decode(&bytes, ty)
        } else if picture::has_extension(&extension) || (!is_raw && picture::is_picture(&bytes)) {
            picture::decode(&bytes, ty, self.pixel_range())
        } else if is_raw {
            Ok(bytes)
        } else {
            Err(unreadable_file(&bytes, &extension, ty))
        }
    }
}

fn mention_made_up_input(error: Error) -> Error {
    anyhow!("{error:#}\n  help: the input was made up; give a real one with --input")
}

/// In lower case.
fn extension(path: &Path) -> OsString {
    path.extension().unwrap_or_default().to_ascii_lowercase()
}

/// Raw bytes can start like any format, so a file of the right size is not sniffed.
fn is_raw(path: &Path, bytes: &[u8], ty: &TensorType) -> bool {
    bytes.len() == ty.bytes() && !text::has_extension(&extension(path))
}

fn is_npy(path: &Path, bytes: &[u8], ty: &TensorType) -> bool {
    extension(path) == "npy" || (!is_raw(path, bytes, ty) && bytes.starts_with(npy::MAGIC))
}

fn read_with_limit(path: &Path, ty: &TensorType) -> Result<Vec<u8>> {
    // Room for an `f64` in place of each byte, and for a photo's metadata.
    let limit = 8 * ty.bytes() + (64 << 20);
    let mut bytes = Vec::new();
    File::open(path)?
        .take(limit as u64)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() < limit,
        "expected {ty}, found a file of {limit} bytes or more"
    );
    Ok(bytes)
}

/// The error for a file in no format that nnbake reads, with a guess at what it is.
fn unreadable_file(bytes: &[u8], extension: &OsStr, ty: &TensorType) -> Error {
    let text_help = text::help(extension, ty);
    if text::has_extension(extension) {
        return anyhow!(
            "expected {ty}, found a text file, which nnbake does not read\n  help: {text_help}\n  \
            help: if it does hold raw bytes, rename it to end in .bin"
        );
    }
    let guess = if bytes.starts_with(b"PK\x03\x04") {
        ", which start like a .npz or ZIP archive\n  help: save each array with `numpy.save`".into()
    } else if let Ok(format) = image::guess_format(bytes)
        && let Some(extension) = format.extensions_str().first()
    {
        format!(", which start like a .{extension} picture\n  help: convert it to PNG")
    } else if text::looks_like_numbers(bytes) {
        format!(", which look like text\n  help: {text_help}")
    } else {
        String::new()
    };
    anyhow!(
        "expected the {} bytes of {ty}, found {}{guess}",
        ty.bytes(),
        bytes.len()
    )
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

/// Whether [`encode_reals`] can fill a tensor of this type: one of `f32`, or a quantized one.
fn takes_reals(ty: &TensorType) -> bool {
    let is_quantized = ty.quantization.is_some() && ty.element.size() < 4;
    ty.extension.is_none() && (ty.element == ElementType::F32 || is_quantized)
}

/// The bytes of a tensor with these real numbers, which it quantizes if the type says so.
fn encode_reals(reals: impl IntoIterator<Item = f32>, ty: &TensorType) -> Vec<u8> {
    let encode = |(index, real): (usize, f32)| match ty.quantization_at(index) {
        Some((scale, zero_point)) => {
            let steps = (real / scale).round() as i32;
            Scalar::Int(steps.saturating_add(zero_point))
        }
        None => Scalar::Float(real),
    };
    let scalars = reals.into_iter().enumerate().map(encode);
    Data::from_scalars(ty.element, scalars).bytes().to_vec()
}

fn random_inputs(graph: &Graph, seed: u64) -> Tensors {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut tensors = Tensors::new();
    for (_, value) in graph.inputs() {
        let ty = graph.ty(value);
        tensors.push(
            if ty.extension.is_none() && ty.element == ElementType::F64 {
                (0..ty.count())
                    .flat_map(|_| random.f64().to_le_bytes())
                    .collect()
            } else if !takes_reals(ty) {
                // Plain integers are mostly indices or truth values, where only 0 is sure to be valid.
                vec![0; ty.bytes()]
            } else if ty.element == ElementType::F32 {
                encode_reals((0..ty.count()).map(|_| random.f32()), ty)
            } else {
                (0..ty.bytes()).map(|_| random.u8(..)).collect()
            },
        );
    }
    tensors
}
