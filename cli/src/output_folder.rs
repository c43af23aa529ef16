//! Writes what `compile` made: all of it or nothing, and over nothing but its own untouched files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::package::Files;
use crate::whole_files::install;

/// Lists what nnbake wrote into its folder.
const RECORD: &str = ".nnbake.json";

/// The checksum of each file, in groups that are written together.
type Record = BTreeMap<String, BTreeMap<PathBuf, u32>>;

/// The record has the same paths on every system: a backslash, as Windows writes it, becomes a slash.
/// No name of a file has one.
fn with_slashes(record: Record) -> Record {
    let portable =
        |(path, sum): (PathBuf, u32)| (path.to_string_lossy().replace('\\', "/").into(), sum);
    record
        .into_iter()
        .map(|(group, sums)| (group, sums.into_iter().map(portable).collect()))
        .collect()
}

/// `None` if there is no such file.
fn contents(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot replace {}", path.display())),
    }
}

/// Git may change the line ends of text.
fn checksum(bytes: &[u8]) -> u32 {
    let text = str::from_utf8(bytes).map(|text| text.replace("\r\n", "\n"));
    crc32fast::hash(text.as_ref().map_or(bytes, String::as_bytes))
}

/// Each of `groups` replaces the earlier one of its name, whose other files go. The file `model` stays as it is.
pub fn replace(folder: &Path, groups: BTreeMap<String, Files>, model: &Path) -> Result<()> {
    let foreign = || {
        format!(
            "{} exists, and nnbake did not write it",
            folder.join(RECORD).display()
        )
    };
    let old = contents(&folder.join(RECORD))?
        .map(|json| serde_json::from_slice(&json))
        .transpose();
    let old = with_slashes(old.with_context(foreign)?.unwrap_or_default());
    let is_ours = |path: &Path, bytes: &[u8]| {
        old.values()
            .any(|sums| sums.get(path) == Some(&checksum(bytes)))
    };
    let model = fs::canonicalize(model).ok();
    let is_model =
        |path: &Path| fs::canonicalize(folder.join(path)).is_ok_and(|it| Some(it) == model);

    let (mut record, mut files) = (old.clone(), Files::new());
    for (name, group) in groups {
        record.insert(
            name,
            group
                .iter()
                .map(|(path, bytes)| (path.clone(), checksum(bytes)))
                .collect(),
        );
        files.extend(group);
    }
    let mut changed = BTreeMap::new();
    for (path, bytes) in files {
        match contents(&folder.join(&path))? {
            Some(present) if present == bytes => continue,
            Some(_) if is_model(&path) => {
                bail!(
                    "{} is the model itself\n  help: choose another --out or --name",
                    folder.join(path).display()
                )
            }
            Some(present) if !is_ours(&path, &present) => bail!(
                "{} exists, and nnbake did not write it so\n  help: move it away, or choose another --out",
                folder.join(path).display()
            ),
            _ => changed.insert(path, Some(bytes)),
        };
    }
    let is_stale = |path: &&PathBuf| {
        path.components()
            .all(|part| matches!(part, Component::Normal(_)))
            && record.values().all(|sums| !sums.contains_key(*path))
            && fs::read(folder.join(path)).is_ok_and(|bytes| is_ours(path, &bytes))
    };
    changed.extend(
        old.values()
            .flat_map(BTreeMap::keys)
            .filter(is_stale)
            .map(|path| (path.clone(), None)),
    );
    changed.insert(
        RECORD.into(),
        Some(serde_json::to_vec_pretty(&with_slashes(record))?),
    );
    install(folder, &changed).with_context(|| format!("cannot write to {}", folder.display()))
}
