//! An extension's TOML file. Users store these, so a key never changes its meaning.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Parameter;
use crate::Result;
use crate::ir::ElementType;
use crate::toml_file::{self, FromToml, Item};

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub name: String,
    /// The kernels' file, from the manifest's folder.
    pub rust: PathBuf,
    /// The whole file. Its table `dependencies` has the kernels' crates, as in `Cargo.toml`, and
    /// only the command-line program reads that.
    pub text: String,
    pub types: Vec<TypeDefinition>,
    pub operators: Vec<Operator>,
}

impl FromToml for Manifest {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&[
            "version",
            "name",
            "rust",
            "dependencies",
            "type",
            "operator",
        ])?;
        fields.optional::<BTreeMap<String, ()>>("dependencies")?;
        Ok(Self {
            name: fields.required("name")?,
            rust: fields.required("rust")?,
            text: item.file_text().to_owned(),
            types: fields.or_default("type")?,
            operators: fields.or_default("operator")?,
        })
    }
}

impl Manifest {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let manifest: Self = toml_file::parse_versioned(text, 1)?;
        manifest.validate()?;
        Ok(manifest)
    }

    /// The index of the type with this local name.
    pub(super) fn type_named(&self, name: &str) -> Option<usize> {
        self.types.iter().position(|ty| ty.name == name)
    }
}

#[derive(Debug, PartialEq)]
pub struct TypeDefinition {
    pub number: u16,
    pub name: String,
    pub kind: Kind,
    pub element: ElementType,
    /// The bytes of one value, if that is an array of several `element`s.
    pub(super) size: Option<usize>,
    pub parameters: Vec<Parameter>,
}

impl FromToml for TypeDefinition {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["number", "name", "kind", "element", "size", "parameters"])?;
        Ok(Self {
            number: fields.required("number")?,
            name: fields.required("name")?,
            kind: fields.required("kind")?,
            element: fields.required("element")?,
            size: fields.optional("size")?,
            parameters: fields.or_default("parameters")?,
        })
    }
}

impl TypeDefinition {
    /// How many `element`s make one value.
    pub fn width(&self) -> usize {
        self.size.map_or(1, |size| size / self.element.size())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    Tensor,
}

impl FromToml for Kind {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        match item.value().as_str() {
            Some("scalar") => Ok(Self::Scalar),
            Some("tensor") => Ok(Self::Tensor),
            _ => Err(item.expected(r#""scalar" or "tensor""#)),
        }
    }
}

impl FromToml for ElementType {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let named = item.value().as_str().and_then(Self::named);
        let native = named.filter(|element| element.is_native());
        native.ok_or_else(|| item.expected(r#"a type of number, such as "f32" or "u8""#))
    }
}

#[derive(Debug, PartialEq)]
pub struct Operator {
    pub number: u16,
    pub name: String,
    /// Custom codes that mean this operator.
    pub aliases: Vec<String>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub options: Vec<Parameter>,
    pub kernels: Vec<KernelSpec>,
}

impl FromToml for Operator {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&[
            "number", "name", "aliases", "inputs", "outputs", "options", "kernel",
        ])?;
        Ok(Self {
            number: fields.required("number")?,
            name: fields.required("name")?,
            aliases: fields.or_default("aliases")?,
            inputs: fields.or_default("inputs")?,
            outputs: fields.required("outputs")?,
            options: fields.or_default("options")?,
            kernels: fields.required("kernel")?,
        })
    }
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

#[derive(Debug, PartialEq)]
pub struct Input {
    pub name: String,
    pub rank: Option<usize>,
    pub elements: Option<usize>,
}

impl FromToml for Input {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["name", "rank", "elements"])?;
        Ok(Self {
            name: fields.required("name")?,
            rank: fields.optional("rank")?,
            elements: fields.optional("elements")?,
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Output {
    pub name: String,
    pub rank: Option<usize>,
    /// A sum of products for each dimension, such as `power.shape[0]`.
    pub shape: Option<Vec<String>>,
    /// An input with the same shape.
    pub shape_like: Option<String>,
    /// An input whose values, if they are constant, are the shape.
    pub shape_from: Option<String>,
    pub counted: bool,
}

impl FromToml for Output {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&[
            "name",
            "rank",
            "shape",
            "shape_like",
            "shape_from",
            "counted",
        ])?;
        Ok(Self {
            name: fields.required("name")?,
            rank: fields.optional("rank")?,
            shape: fields.optional("shape")?,
            shape_like: fields.optional("shape_like")?,
            shape_from: fields.optional("shape_from")?,
            counted: fields.or_default("counted")?,
        })
    }
}

impl Output {
    /// How many rules for its shape the manifest gives.
    pub(crate) fn rules(&self) -> usize {
        usize::from(self.shape.is_some()) + self.shape_like.iter().chain(&self.shape_from).count()
    }
}

#[derive(Debug, PartialEq)]
pub struct KernelSpec {
    /// By port: a built-in type, or the local name of one of the extension's.
    pub types: BTreeMap<String, String>,
    pub function: String,
    pub arguments: Vec<String>,
    pub scratch: Option<Scratch>,
    pub states: Vec<State>,
    /// The file of the same kernel for the GPU.
    pub wgsl: Option<PathBuf>,
    /// The messages of the WGSL kernel's failures, by their numbers.
    pub failures: Vec<String>,
}

impl FromToml for KernelSpec {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&[
            "types",
            "function",
            "arguments",
            "scratch",
            "states",
            "wgsl",
            "failures",
        ])?;
        Ok(Self {
            types: fields.required("types")?,
            function: fields.required("function")?,
            arguments: fields.required("arguments")?,
            scratch: fields.optional("scratch")?,
            states: fields.or_default("states")?,
            wgsl: fields.optional("wgsl")?,
            failures: fields.or_default("failures")?,
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Scratch {
    pub element: ElementType,
    /// A sum of products, such as `2 * frames.elements + bins`.
    pub count: String,
}

impl FromToml for Scratch {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["element", "count"])?;
        Ok(Self {
            element: fields.required("element")?,
            count: fields.required("count")?,
        })
    }
}

/// Memory that each use of a kernel keeps from one run to the next.
#[derive(Debug, PartialEq)]
pub struct State {
    pub name: String,
    pub element: ElementType,
    /// A sum of products over the inputs and options.
    pub count: String,
}

impl FromToml for State {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["name", "element", "count"])?;
        Ok(Self {
            name: fields.required("name")?,
            element: fields.required("element")?,
            count: fields.required("count")?,
        })
    }
}
