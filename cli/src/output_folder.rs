//! Writes what `compile` made: all of it or nothing, and over nothing but its own untouched files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::package::{self, Files};

/// Lists what nnbake wrote into its folder.
const RECORD: &str = ".nnbake.json";

/// The checksum of each file, in groups that are written together.
type Record = BTreeMap<String, BTreeMap<PathBuf, u32>>;

/// `None` if there is no such file.
fn contents(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot replace {}", path.display())),
    }
}

/// Each of `groups` replaces the earlier one of its name, whose other files go.
pub fn replace(folder: &Path, groups: BTreeMap<String, Files>) -> Result<()> {
    let foreign = || format!("{} exists, and nnbake did not write it", folder.join(RECORD).display());
    let old = contents(&folder.join(RECORD))?.map(|json| serde_json::from_slice(&json)).transpose();
    let old: Record = old.with_context(foreign)?.unwrap_or_default();
    let is_ours =
        |path: &Path, bytes: &[u8]| old.values().any(|sums| sums.get(path) == Some(&crc32fast::hash(bytes)));

    let (mut record, mut files) = (old.clone(), Files::new());
    for (name, group) in groups {
        record
            .insert(name, group.iter().map(|(path, bytes)| (path.clone(), crc32fast::hash(bytes))).collect());
        files.extend(group);
    }
    let mut changed = Files::new();
    for (path, bytes) in files {
        match contents(&folder.join(&path))? {
            Some(present) if present == bytes => continue,
            Some(present) if !is_ours(&path, &present) => bail!(
                "{} exists, and nnbake did not write it so\n  help: move it away, or choose another --out",
                folder.join(path).display()
            ),
            _ => changed.insert(path, bytes),
        };
    }
    changed.insert(RECORD.into(), serde_json::to_vec_pretty(&record)?);
    install(folder, &changed).with_context(|| format!("cannot write to {}", folder.display()))?;

    let is_stale = |path: &&PathBuf| {
        path.components().all(|part| matches!(part, Component::Normal(_)))
            && record.values().all(|sums| !sums.contains_key(*path))
            && fs::read(folder.join(path)).is_ok_and(|bytes| is_ours(path, &bytes))
    };
    Ok(old
        .values()
        .flat_map(BTreeMap::keys)
        .filter(is_stale)
        .try_for_each(|path| fs::remove_file(folder.join(path)))?)
}

/// Whatever can run out of room happens in a scratch folder. After that, files are only renamed.
fn install(folder: &Path, files: &Files) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&folder);
    ensure!(nearest.is_dir(), "{} is no folder", nearest.display());
    let scratch = tempfile::tempdir_in(nearest)?;
    package::write(scratch.path(), files)?;
    files
        .keys()
        .filter_map(|path| path.parent())
        .try_for_each(|parent| fs::create_dir_all(folder.join(parent)))?;
    Ok(files.keys().try_for_each(|path| fs::rename(scratch.path().join(path), folder.join(path)))?)
}
