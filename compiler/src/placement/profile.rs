//! Each device's speed and power. Users store these files, so a key never changes its meaning.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use crate::error::ensure;
use crate::ir::{ElementType, TensorType};
use crate::toml_file::{self, FromToml, Item};
use crate::{Error, Result, text_file};

/// What kind of operand an operator works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperandType {
    Scalar(ElementType),
    Tensor(ElementType),
    /// A branch or a loop's body, which costs what its own operators cost.
    Subgraph,
    Extension,
}

impl OperandType {
    pub fn of(ty: &TensorType) -> Self {
        match ty.extension {
            Some(_) => Self::Extension,
            None if ty.is_scalar() => Self::Scalar(ty.element),
            None => Self::Tensor(ty.element),
        }
    }

    fn tabulated() -> impl Iterator<Item = Self> {
        ElementType::BUILT_IN
            .into_iter()
            .flat_map(|element| [Self::Scalar(element), Self::Tensor(element)])
    }
}

/// As a profile spells it.
impl fmt::Display for OperandType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(element) => write!(f, "scalar_{element}"),
            Self::Tensor(element) => write!(f, "tensor_{element}"),
            Self::Subgraph => f.write_str("subgraph"),
            Self::Extension => f.write_str("extension"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Performance {
    /// Nanoseconds for a unit of work, or for a byte of a transfer.
    pub time: f64,
    /// Watts.
    pub power: f64,
}

impl FromToml for Performance {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["time", "power"])?;
        Ok(Self {
            time: fields.required("time")?,
            power: fields.required("power")?,
        })
    }
}

/// An entry for every built-in operand type but the subgraph, sorted by type.
#[derive(Clone, Debug, PartialEq)]
pub struct Table(Vec<(OperandType, Performance)>);

impl Table {
    pub fn filled(default: Performance) -> Self {
        let mut entries: Vec<_> = OperandType::tabulated().map(|ty| (ty, default)).collect();
        entries.sort_by_key(|&(ty, _)| ty);
        Self(entries)
    }

    fn position(&self, ty: OperandType) -> Option<usize> {
        self.0.binary_search_by_key(&ty, |&(ty, _)| ty).ok()
    }

    pub fn get(&self, ty: OperandType) -> Option<Performance> {
        Some(self.0[self.position(ty)?].1)
    }

    pub fn update(&mut self, ty: OperandType, performance: Performance) -> Result<()> {
        let position = self.position(ty).ok_or_else(|| unknown_type(ty))?;
        self.0[position].1 = performance;
        Ok(())
    }
}

fn unknown_type(ty: impl fmt::Display) -> Error {
    let known: Vec<_> = ElementType::BUILT_IN
        .iter()
        .map(|element| element.name())
        .collect();
    Error::new(format!("a performance table has no type `{ty}`")).help(format!(
        "it has `scalar_T` and `tensor_T`, where T is one of {}",
        known.join(", ")
    ))
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceProfile {
    /// Nanoseconds to start a step.
    pub dispatch: f64,
    /// How many it takes to reach the times of the table. A step with fewer is slower in proportion.
    pub invocations: f64,
    pub default: Performance,
    pub table: Table,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    /// Nanoseconds to move a tensor of no size to the GPU or back.
    pub latency: f64,
    pub byte: Performance,
}

impl FromToml for Transfer {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["latency", "byte"])?;
        Ok(Self {
            latency: fields.required("latency")?,
            byte: fields.required("byte")?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub cpu: DeviceProfile,
    pub gpu: DeviceProfile,
    pub transfer: Transfer,
}

struct File {
    cpu: Section,
    gpu: Section,
    transfer: Transfer,
}

impl FromToml for File {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["version", "cpu", "gpu", "transfer"])?;
        Ok(Self {
            cpu: fields.required("cpu")?,
            gpu: fields.required("gpu")?,
            transfer: fields.required("transfer")?,
        })
    }
}

struct Section {
    dispatch: f64,
    invocations: f64,
    default: Performance,
    types: BTreeMap<String, Performance>,
}

impl FromToml for Section {
    fn from_toml(item: Item<'_>) -> Result<Self> {
        let fields = item.fields(&["dispatch", "invocations", "default", "types"])?;
        Ok(Self {
            dispatch: fields.required("dispatch")?,
            invocations: fields.optional("invocations")?.unwrap_or(1.0),
            default: fields.required("default")?,
            types: fields.or_default("types")?,
        })
    }
}

impl Section {
    fn resolve(self) -> Result<DeviceProfile> {
        let mut table = Table::filled(self.default);
        for (name, &performance) in &self.types {
            let ty = OperandType::tabulated().find(|ty| ty.to_string() == *name);
            table.update(ty.ok_or_else(|| unknown_type(name))?, performance)?;
        }
        check_figures(self.dispatch, self.types.values().chain([&self.default]))?;
        let invocations = self.invocations;
        ensure!(
            invocations >= 1.0 && invocations.is_finite(),
            "`invocations` must be 1 or more, not {invocations}"
        );
        Ok(DeviceProfile {
            dispatch: self.dispatch,
            invocations,
            default: self.default,
            table,
        })
    }
}

/// `overhead` is the time of a dispatch, or the latency of a transfer.
fn check_figures<'a>(
    overhead: f64,
    entries: impl IntoIterator<Item = &'a Performance>,
) -> Result<()> {
    let figures = entries
        .into_iter()
        .flat_map(|entry| [entry.time, entry.power]);
    for number in figures.chain([overhead]) {
        ensure!(
            number >= 0.0 && number.is_finite(),
            "a time or a power cannot be {number}"
        );
    }
    Ok(())
}

impl Profile {
    /// The built-in profile if there is no path.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Self::parse(include_str!("default.toml"));
        };
        let profile = text_file::read(path).and_then(|text| Self::parse(&text));
        profile.map_err(|error| error.within(format_args!("device profile {}", path.display())))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let File { cpu, gpu, transfer } = toml_file::parse_versioned(text, 1)?;
        check_figures(transfer.latency, [&transfer.byte])
            .map_err(|error| error.within("[transfer]"))?;
        let cpu = cpu.resolve().map_err(|error| error.within("[cpu]"))?;
        ensure!(
            cpu.invocations == 1.0,
            "[cpu]: only a GPU has `invocations`"
        );
        let gpu = gpu.resolve().map_err(|error| error.within("[gpu]"))?;
        Ok(Self { cpu, gpu, transfer })
    }
}

/// The file that parses as this profile.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry =
            |Performance { time, power }| format!("{{ time = {time:?}, power = {power:?} }}");
        writeln!(f, "version = 1")?;
        for (name, device) in [("cpu", &self.cpu), ("gpu", &self.gpu)] {
            writeln!(
                f,
                "\n[{name}]\ndispatch = {:?}\ndefault = {}",
                device.dispatch,
                entry(device.default)
            )?;
            if device.invocations > 1.0 {
                writeln!(f, "invocations = {:?}", device.invocations)?;
            }
            for &(ty, performance) in &device.table.0 {
                if performance != device.default {
                    writeln!(f, "types.{ty} = {}", entry(performance))?;
                }
            }
        }
        writeln!(
            f,
            "\n[transfer]\nlatency = {:?}\nbyte = {}",
            self.transfer.latency,
            entry(self.transfer.byte)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: Performance = Performance {
        time: 2.0,
        power: 1.0,
    };
    const FAST: Performance = Performance {
        time: 1.0,
        power: 3.0,
    };

    #[test]
    fn a_table_has_each_built_in_type_and_updates_one() {
        let mut table = Table::filled(SLOW);
        table
            .update(OperandType::Tensor(ElementType::I8), FAST)
            .unwrap();
        for element in ElementType::BUILT_IN {
            assert_eq!(table.get(OperandType::Scalar(element)), Some(SLOW));
            let expected = if element == ElementType::I8 {
                FAST
            } else {
                SLOW
            };
            assert_eq!(table.get(OperandType::Tensor(element)), Some(expected));
        }
        for absent in [
            OperandType::Subgraph,
            OperandType::Extension,
            OperandType::Tensor(ElementType::U64),
        ] {
            assert!(
                table.get(absent).is_none() && table.update(absent, FAST).is_err(),
                "{absent}"
            );
        }
    }

    #[test]
    fn without_invocations_any_step_fills_the_gpu() {
        let text = include_str!("../../../fixtures/gpu/slow_cpu.toml");
        let with = |line: &str| Profile::parse(&text.replace("[gpu]", &format!("[gpu]\n{line}")));
        assert_eq!(with("").unwrap().gpu.invocations, 1.0);
        assert_eq!(with("invocations = 512").unwrap().gpu.invocations, 512.0);
        assert!(with("invocations = 0").is_err());
    }

    #[test]
    fn a_printed_profile_parses_back() {
        let profile = Profile::load(None).unwrap();
        assert_eq!(Profile::parse(&profile.to_string()), Ok(profile));
    }
}
