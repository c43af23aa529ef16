//! Writes what `compile` made: all of it or nothing. It replaces only files that nnbake wrote and
//! that nobody has changed since.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::atomic_write::{self, Changes};
use crate::package::Files;

const RECORD_FILE: &str = ".nnbake.json";

/// What nnbake wrote into a folder: the checksum of each file, in groups that are written together.
#[derive(Clone, Default)]
struct Record(BTreeMap<String, BTreeMap<PathBuf, u32>>);

impl Record {
    /// Empty if the folder has none.
    fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(RECORD_FILE);
        let Some(json) = read_if_present(&path)? else {
            return Ok(Self::default());
        };
        let groups = serde_json::from_slice(&json)
            .with_context(|| format!("{} exists, and nnbake did not write it", path.display()))?;
        Ok(Self(groups).with_slashes())
    }

    /// Turns the backslashes of Windows into slashes, so that the record is the same on every
    /// system. No file that nnbake writes has one in its name.
    fn with_slashes(mut self) -> Self {
        let portable = |path: &Path| PathBuf::from(path.to_string_lossy().replace('\\', "/"));
        for checksums in self.0.values_mut() {
            *checksums = checksums
                .iter()
                .map(|(path, &sum)| (portable(path), sum))
                .collect();
        }
        self
    }

    fn set_group(&mut self, name: String, files: &Files) {
        let checksums = files
            .iter()
            .map(|(path, bytes)| (path.clone(), checksum(bytes)));
        self.0.insert(name, checksums.collect());
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.values().flat_map(BTreeMap::keys)
    }

    fn lists(&self, path: &Path) -> bool {
        self.0.values().any(|group| group.contains_key(path))
    }

    /// Whether nnbake wrote these contents to this path.
    fn matches(&self, path: &Path, contents: &[u8]) -> bool {
        let checksum = checksum(contents);
        self.0
            .values()
            .any(|group| group.get(path) == Some(&checksum))
    }
}

/// Writes `groups` into `folder`. Each replaces the earlier group of its name, whose other files
/// are removed. It refuses to overwrite the file `model`.
pub fn replace(folder: &Path, groups: BTreeMap<String, Files>, model: &Path) -> Result<()> {
    let old_record = Record::read(folder)?;
    let mut new_record = old_record.clone();
    let mut files = Files::new();
    for (name, group) in groups {
        new_record.set_group(name, &group);
        files.extend(group);
    }

    let mut changes = Changes::new();
    for (path, contents) in files {
        let full_path = folder.join(&path);
        if let Some(present) = read_if_present(&full_path)? {
            if present == contents {
                continue;
            }
            ensure!(
                !is_same_file(&full_path, model),
                "{} is the model itself\n  help: choose another --out or --name",
                full_path.display()
            );
            ensure!(
                old_record.matches(&path, &present),
                "{} exists, and nnbake did not write it so\n  help: move it away, or choose another --out",
                full_path.display()
            );
        }
        changes.insert(path, Some(contents));
    }
    for path in old_record.paths() {
        let is_stale = stays_inside_folder(path) && !new_record.lists(path);
        if is_stale
            && fs::read(folder.join(path)).is_ok_and(|bytes| old_record.matches(path, &bytes))
        {
            changes.insert(path.clone(), None);
        }
    }
    let json = serde_json::to_vec_pretty(&new_record.with_slashes().0)?;
    changes.insert(RECORD_FILE.into(), Some(json));
    atomic_write::apply(folder, &changes)
        .with_context(|| format!("cannot write to {}", folder.display()))
}

/// A dangling link is an error, and not a missing file.
fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(contents) => Ok(Some(contents)),
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot replace {}", path.display())),
    }
}

/// It ignores the kind of line ends in text, since Git may change that.
fn checksum(bytes: &[u8]) -> u32 {
    match str::from_utf8(bytes) {
        Ok(text) => crc32fast::hash(text.replace("\r\n", "\n").as_bytes()),
        Err(_) => crc32fast::hash(bytes),
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((fs::canonicalize(a), fs::canonicalize(b)), (Ok(a), Ok(b)) if a == b)
}

/// Whether a path is relative and has no `..`.
fn stays_inside_folder(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}
