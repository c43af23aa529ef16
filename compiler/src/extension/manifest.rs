//! An extension's TOML file. Users store these, so a key never changes its meaning.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::Parameter;
use crate::ir::ElementType;
use crate::{Result, text_file};

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    version: u32,
    pub name: String,
    /// The kernels' file, from the manifest's folder.
    pub rust: PathBuf,
    /// The crates that the kernels use, as in `Cargo.toml`.
    #[serde(default)]
    pub dependencies: toml::Table,
    #[serde(default, rename = "type")]
    pub types: Vec<TypeDefinition>,
    #[serde(default, rename = "operator")]
    pub operators: Vec<Operator>,
}

impl Manifest {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let manifest: Self = text_file::versioned_toml(text, 1)?;
        manifest.validate()?;
        Ok(manifest)
    }

    /// The index of the type with this local name.
    pub(super) fn type_named(&self, name: &str) -> Option<usize> {
        self.types.iter().position(|ty| ty.name == name)
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct TypeDefinition {
    pub number: u16,
    pub name: String,
    pub kind: Kind,
    pub element: ElementType,
    /// The bytes of one value, if that is an array of several `element`s.
    pub(super) size: Option<usize>,
    #[serde(default)]
    pub parameters: Vec<Parameter>,
}

impl TypeDefinition {
    /// How many `element`s make one value.
    pub fn width(&self) -> usize {
        self.size.map_or(1, |size| size / self.element.size())
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Scalar,
    Tensor,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Operator {
    pub number: u16,
    pub name: String,
    /// Custom codes that mean this operator.
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(default)]
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    #[serde(default)]
    pub options: Vec<Parameter>,
    #[serde(rename = "kernel")]
    pub kernels: Vec<Kernel>,
}

impl Operator {
    /// The names of the inputs, then of the outputs. A port's number is its place here.
    pub fn ports(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().map(|input| input.name.as_str());
        inputs.chain(self.outputs.iter().map(|output| output.name.as_str()))
    }

    pub(super) fn port(&self, name: &str) -> Option<usize> {
        self.ports().position(|port| port == name)
    }

    /// The output whose length the kernel reports.
    pub fn counted(&self) -> Option<usize> {
        self.outputs.iter().position(|output| output.counted)
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub name: String,
    pub rank: Option<usize>,
    pub elements: Option<usize>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub name: String,
    pub rank: Option<usize>,
    /// A sum of products for each dimension, such as `power.shape[0]`.
    pub shape: Option<Vec<String>>,
    /// An input with the same shape.
    pub shape_like: Option<String>,
    /// An input whose values, if they are constant, are the shape.
    pub shape_from: Option<String>,
    #[serde(default)]
    pub counted: bool,
}

impl Output {
    /// How many rules for its shape the manifest gives.
    pub(crate) fn rules(&self) -> usize {
        usize::from(self.shape.is_some()) + self.shape_like.iter().chain(&self.shape_from).count()
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    /// By port: a built-in type, or the local name of one of the extension's.
    pub types: BTreeMap<String, String>,
    pub function: String,
    pub arguments: Vec<String>,
    pub scratch: Option<Scratch>,
    /// The file of the same kernel for the GPU.
    pub wgsl: Option<PathBuf>,
    /// The messages of the WGSL kernel's failures, by their numbers.
    #[serde(default)]
    pub failures: Vec<String>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Scratch {
    pub element: ElementType,
    /// A sum of products, such as `2 * frames.elements + bins`.
    pub count: String,
}
