//! Third-party operators and operand types. `docs/extensions.md` describes them for their authors.
//!
//! The compiler knows an extension only by its manifest. It hands the kernels' source to the back
//! ends, and never runs them.

mod arguments;
mod call;
mod formula;
mod manifest;
mod operand;
mod parameter;
mod shapes;
mod state;
mod validate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use arguments::Argument;
pub use call::Call;
pub(crate) use call::{PortType, length_type};
pub use manifest::{KernelSpec, Kind, Manifest, Operator, Output, TypeDefinition};
pub use operand::Operand;
pub use parameter::{Constant, Parameter, Setting};
pub use shapes::{Declared, Stated};
pub use state::Roles;

use crate::error::ensure;
use crate::text_file;
use crate::{Error, Result};

pub(crate) const MANUAL: &str = "docs/extensions.md in nnbake's repository";

/// Extensions that need no set-up: the name and contents of each file, the manifest first.
const BUNDLED: &[&[(&str, &str)]] = &[&[
    (
        "extension.toml",
        include_str!("../../extensions/fibonacci/extension.toml"),
    ),
    (
        "kernels.rs",
        include_str!("../../extensions/fibonacci/kernels.rs"),
    ),
    (
        "floats.wgsl",
        include_str!("../../extensions/fibonacci/floats.wgsl"),
    ),
]];

#[derive(Debug, PartialEq)]
pub struct Extension {
    pub manifest: Manifest,
    /// The source of the kernels' module.
    pub rust: String,
    /// The source of each kernel for the GPU, by its path in the manifest.
    pub wgsl: BTreeMap<PathBuf, String>,
    /// Where the manifest is, unless the extension is bundled.
    pub folder: Option<PathBuf>,
}

impl Extension {
    /// `read` gives the contents of a file that the manifest names.
    fn new(
        text: &str,
        folder: Option<PathBuf>,
        read: &dyn Fn(&Path) -> Result<String>,
    ) -> Result<Self> {
        let manifest = Manifest::parse(text)?;
        let read = |path: &PathBuf| read(path).map_err(|error| error.in_file(path));
        let mut wgsl = BTreeMap::new();
        for kernel in manifest
            .operators
            .iter()
            .flat_map(|operator| &operator.kernels)
        {
            if let Some(path) = &kernel.wgsl {
                wgsl.insert(path.clone(), read(path)?);
            }
        }
        Ok(Self {
            rust: read(&manifest.rust)?,
            wgsl,
            manifest,
            folder,
        })
    }

    fn load(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        Self::new(&text_file::read(path)?, Some(folder.to_owned()), &|file| {
            text_file::read(&folder.join(file))
        })
    }

    fn bundled(files: &[(&str, &str)]) -> Self {
        let read = |path: &Path| {
            let file = files.iter().find(|(name, _)| Path::new(name) == path);
            file.map(|(_, text)| (*text).to_owned())
                .ok_or_else(|| Error::new("the file is not bundled"))
        };
        let (_, manifest) = files[0];
        Self::new(manifest, None, &read).expect("bundled extensions are valid")
    }

    pub fn rust_path(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(&self.manifest.rust))
    }
}

/// An extension, and the index of one of the operators or types in its manifest.
pub(crate) type Member = (Arc<Extension>, usize);

/// All the extensions that a model may use.
#[derive(Debug)]
pub struct Extensions(Vec<Arc<Extension>>);

impl Default for Extensions {
    fn default() -> Self {
        Self(
            BUNDLED
                .iter()
                .map(|files| Arc::new(Extension::bundled(files)))
                .collect(),
        )
    }
}

impl Extensions {
    /// The bundled extensions, and those with these manifests.
    pub fn load(manifests: &[PathBuf]) -> Result<Self> {
        let mut extensions = Self::default();
        for path in manifests {
            let added = Extension::load(path).and_then(|extension| extensions.add(extension));
            added.map_err(|error| error.within(format_args!("extension {}", path.display())))?;
        }
        Ok(extensions)
    }

    fn add(&mut self, extension: Extension) -> Result<()> {
        let Manifest {
            name, operators, ..
        } = &extension.manifest;
        ensure!(
            self.named(name).is_err(),
            "there already is an extension named {name}"
        );
        for alias in operators.iter().flat_map(|operator| &operator.aliases) {
            if let Some((other, _)) = self.aliased(alias) {
                return Err(Error::new(format!(
                    "the alias {alias:?} is taken by {}",
                    other.manifest.name
                )));
            }
        }
        self.0.push(Arc::new(extension));
        Ok(())
    }

    /// The source files of the extensions that are not bundled.
    pub fn sources(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(|extension| {
            let files = extension.wgsl.keys().chain([&extension.manifest.rust]);
            files.filter_map(|file| Some(extension.folder.as_ref()?.join(file)))
        })
    }

    fn named(&self, name: &str) -> Result<&Arc<Extension>> {
        let found = self
            .0
            .iter()
            .find(|extension| extension.manifest.name == name);
        found.ok_or_else(|| {
            Error::new(format!("there is no extension {name}")).help(format!(
                "give its manifest in the option `extensions`; see {MANUAL}"
            ))
        })
    }

    /// The operator with this alias.
    fn aliased(&self, alias: &str) -> Option<Member> {
        let has_alias = |operator: &Operator| operator.aliases.iter().any(|own| own == alias);
        self.0.iter().find_map(|extension| {
            let index = extension.manifest.operators.iter().position(has_alias)?;
            Some((extension.clone(), index))
        })
    }

    /// The type that `extension::local` stands for, where `local` is a name or a number.
    pub(crate) fn operand_type(&self, extension: &str, local: &str) -> Result<Member> {
        let found = self.named(extension)?;
        let mut types = found.manifest.types.iter();
        match types.position(|ty| is_called(local, ty.number, &ty.name)) {
            Some(index) => Ok((found.clone(), index)),
            None => Err(Error::new(format!("{extension} has no type {local}"))),
        }
    }

    /// The operator that `extension::local` stands for, where `local` is a name or a number.
    pub(crate) fn operator(&self, extension: &str, local: &str) -> Result<Member> {
        let found = self.named(extension)?;
        let mut operators = found.manifest.operators.iter();
        match operators.position(|operator| is_called(local, operator.number, &operator.name)) {
            Some(index) => Ok((found.clone(), index)),
            None => Err(Error::new(format!("{extension} has no operator {local}"))),
        }
    }

    /// The operator that a model file's custom code stands for: an alias, or `extension::local`.
    pub(crate) fn custom(&self, code: &str) -> Result<Member> {
        match (self.aliased(code), code.split_once("::")) {
            (Some(found), _) => Ok(found),
            (None, Some((extension, local))) if self.named(extension).is_ok() => {
                self.operator(extension, local)
            }
            _ => Err(Error::unsupported(format!(
                "no extension provides this operator; {MANUAL} shows how to write one"
            ))),
        }
    }
}

fn is_called(local: &str, number: u16, name: &str) -> bool {
    local == name || local.parse() == Ok(number)
}

/// Included so that rustfmt and clippy check the bundled kernels.
#[cfg(test)]
#[path = "../../extensions/fibonacci/kernels.rs"]
#[allow(dead_code)]
mod fibonacci;
