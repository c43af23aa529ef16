//! The data of initializers and `Constant` nodes, in the model's file or beside it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use half::bf16;

use super::layout::Tensor;
use super::schema::Constant;
use super::{Held, Importer, Kind};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::ir::{Data, ElementType, Graph, Op, TensorType};
use crate::{Error, Result};

impl Importer<'_> {
    /// Other floats become `f32`, and 4-bit integers bytes. Their kind lets only a conversion read them.
    pub(super) fn constant(&mut self, constant: &Constant) -> Result<Held> {
        let shape: Vec<_> = constant.shape.iter().copied().map(count).collect::<Result<_>>()?;
        let kind = Kind(constant.kind);
        if shape.contains(&0) {
            return Ok(Held::Empty(kind, shape));
        }
        let (element, bits) = match kind {
            Kind::F16 | Kind::BF16 => (ElementType::F32, 16),
            Kind::F64 => (ElementType::F32, 64),
            Kind::I4 => (ElementType::I8, 4),
            Kind::U4 => (ElementType::U8, 4),
            _ => kind.element().map(|element| (element, 8 * element.size()))?,
        };
        let ty = TensorType::new(element, shape);
        ty.check()?;
        let expected = (ty.count() * bits).div_ceil(8);
        let stored = match (&constant.raw, kind) {
            _ if constant.is_external => Data::new(&self.external(constant, expected)?),
            (Some(raw), _) => Data::new(raw),
            (None, Kind::F32) => Data::new(&constant.floats),
            (None, Kind::F64) => Data::new(&constant.doubles),
            (None, Kind::I64) => Data::new(&constant.longs),
            (None, _) => {
                let bytes =
                    constant.ints.iter().flat_map(|int| int.to_le_bytes().into_iter().take(bits.div_ceil(8)));
                Data::new(&bytes.collect::<Vec<_>>())
            }
        };
        let found = stored.bytes().len();
        ensure!(found == expected, "{kind}{:?} takes {expected} bytes, but its data has {found}", ty.shape);

        let nibbles = || stored.bytes().iter().flat_map(|&byte| [byte << 4, byte & 0xF0]).take(ty.count());
        let data = match kind {
            Kind::F16 => Data::new(&stored.widened()),
            Kind::BF16 => collected(stored.elements().iter().map(|&bits| bf16::from_bits(bits).to_f32())),
            Kind::F64 => collected(stored.elements::<f64>().iter().map(|&double| double as f32)),
            Kind::I4 => collected(nibbles().map(|high| high.cast_signed() >> 4)),
            Kind::U4 => collected(nibbles().map(|high| high >> 4)),
            Kind::BOOL => collected(stored.bytes().iter().map(|&byte| byte.min(1))),
            _ => stored,
        };
        let value = self.composer.add(Op::Constant(data), &[], ty)?;
        Ok(Held::Tensor(Tensor::dense(&self.composer, value, kind)))
    }

    fn external(&mut self, constant: &Constant, len: usize) -> Result<Vec<u8>> {
        let entry = |key| constant.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key| {
            let parse =
                |text: &String| text.parse::<u64>().map_err(|_| Error::new(format!("its {key} is {text:?}")));
            entry(key).map(parse).transpose()
        };
        let location = entry("location").ok_or_else(|| Error::new("its data is external, but in no file"))?;
        let model =
            self.path.ok_or_else(|| Error::new("its data is external, and the model is in no folder"))?;
        let unreadable = |error| {
            Error::new(format!("cannot read its data from {location:?}: {error}"))
                .help("keep that file beside the model, under the name that it was exported with")
        };
        let is_plain =
            Path::new(location).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        ensure!(is_plain, "its data file {location:?} is outside the model's folder");
        // A download cache links both files to one other folder.
        let (path, absolute) =
            (model.with_file_name(location), std::path::absolute(model).map_err(unreadable)?);
        let homes = [
            absolute.with_file_name("").canonicalize(),
            model.canonicalize().map(|it| it.with_file_name("")),
        ];
        let real = path.canonicalize().map_err(unreadable)?;
        ensure!(
            homes.iter().flatten().any(|home| real.starts_with(home)),
            "its data file {location:?} is a link to outside the model's folder"
        );
        ensure!(real.is_file(), "its data file {location:?} is not a file");

        let (offset, stated) = (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(len as u64));
        ensure!(stated == len as u64, "it takes {len} bytes, but its data has {stated}");
        let (mut file, mut bytes) = (File::open(&real).map_err(unreadable)?, Vec::new());
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(stated).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        ensure!(bytes.len() == len, "its data file {location:?} is cut short, or is a Git LFS pointer");
        let size = real.metadata().map_err(unreadable)?.len() as usize;
        let Graph { sources, file_bytes, .. } = &mut self.composer.graph;
        if !sources.contains(&path) {
            sources.push(path);
            *file_bytes += size;
        }
        Ok(bytes)
    }
}

fn collected<T: bytemuck::Pod>(elements: impl Iterator<Item = T>) -> Data {
    Data::new(&elements.collect::<Vec<_>>())
}
