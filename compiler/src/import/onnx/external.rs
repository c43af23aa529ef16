//! Reads the data of a constant from a file beside the model.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use super::OnnxImporter;
use super::schema::TensorProto;
use crate::error::ensure;
use crate::ir::Graph;
use crate::{Error, Result};

/// The folders that a data file may be in once its links are followed: the model's own, and those
/// of a download cache that the model itself is a link into.
///
/// Hugging Face's cache links each file to `CACHE/REPOSITORY/blobs/NAME`, which is either the file
/// or a second link to `CACHE/blobs/XX/NAME`. A model and its data need not be of the same sort.
fn allowed_folders(model: &Path) -> io::Result<Vec<PathBuf>> {
    let own = std::path::absolute(model)?
        .with_file_name("")
        .canonicalize()?;
    let mut folders = vec![own.clone()];
    if !model.is_symlink() {
        return Ok(folders);
    }
    let first_target = own
        .join(model.read_link()?)
        .with_file_name("")
        .canonicalize()?;
    let last_target = model.canonicalize()?.with_file_name("");
    for target in [first_target, last_target] {
        let above = |levels| target.ancestors().nth(levels);
        if target.ends_with("blobs") {
            folders.extend(above(2).map(|cache| cache.join("blobs")));
        }
        folders.extend(
            above(1)
                .filter(|parent| parent.ends_with("blobs"))
                .map(Path::to_owned),
        );
        folders.push(target);
    }
    Ok(folders)
}

impl OnnxImporter<'_> {
    pub(super) fn external(&mut self, constant: &TensorProto, len: usize) -> Result<Vec<u8>> {
        let entry = |key| {
            constant
                .external
                .iter()
                .find(|entry| entry.key == key)
                .map(|entry| &entry.value)
        };
        let number = |key| {
            let parse = |text: &String| {
                text.parse::<u64>()
                    .map_err(|_| Error::new(format!("its {key} is {text:?}")))
            };
            entry(key).map(parse).transpose()
        };
        let location =
            entry("location").ok_or_else(|| Error::new("its data is external, but in no file"))?;
        let model = self
            .path
            .ok_or_else(|| Error::new("its data is external, and the model is in no folder"))?;
        let unreadable = |error| {
            Error::new(format!("cannot read its data from {location:?}: {error}"))
                .help("keep that file beside the model, under the name that it was exported with")
        };
        let stays_in_folder = Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(
            stays_in_folder,
            "its data file {location:?} is outside the model's folder"
        );
        let path = model.with_file_name(location);
        let real = path.canonicalize().map_err(unreadable)?;
        ensure!(
            allowed_folders(model)
                .map_err(unreadable)?
                .iter()
                .any(|folder| real.starts_with(folder)),
            "its data file {location:?} is a link to outside the model's folder"
        );
        ensure!(real.is_file(), "its data file {location:?} is not a file");

        let offset = number("offset")?.unwrap_or(0);
        let stated = number("length")?.unwrap_or(len as u64);
        ensure!(
            stated == len as u64,
            "it takes {len} bytes, but its data has {stated}"
        );
        let mut file = File::open(&real).map_err(unreadable)?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(stated).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        ensure!(
            bytes.len() == len,
            "its data file {location:?} is cut short, or is a Git LFS pointer"
        );
        let size = real.metadata().map_err(unreadable)?.len() as usize;
        let Graph {
            sources,
            file_bytes,
            ..
        } = &mut self.composer.graph;
        if !sources.contains(&path) {
            sources.push(path);
            *file_bytes += size;
        }
        Ok(bytes)
    }
}
