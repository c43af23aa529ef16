//! Writes what `compile` made: all of it or nothing, and over nothing but its own untouched files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::package::Files;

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

/// Git may change the line ends of text.
fn checksum(bytes: &[u8]) -> u32 {
    let text = str::from_utf8(bytes).map(|text| text.replace("\r\n", "\n"));
    crc32fast::hash(text.as_ref().map_or(bytes, String::as_bytes))
}

/// Each of `groups` replaces the earlier one of its name, whose other files go. The file `model` stays as it is.
pub fn replace(folder: &Path, groups: BTreeMap<String, Files>, model: &Path) -> Result<()> {
    let foreign = || format!("{} exists, and nnbake did not write it", folder.join(RECORD).display());
    let old = contents(&folder.join(RECORD))?.map(|json| serde_json::from_slice(&json)).transpose();
    let old: Record = old.with_context(foreign)?.unwrap_or_default();
    let is_ours =
        |path: &Path, bytes: &[u8]| old.values().any(|sums| sums.get(path) == Some(&checksum(bytes)));
    let model = fs::canonicalize(model).ok();
    let is_model = |path: &Path| fs::canonicalize(folder.join(path)).is_ok_and(|it| Some(it) == model);

    let (mut record, mut files) = (old.clone(), Files::new());
    for (name, group) in groups {
        record.insert(name, group.iter().map(|(path, bytes)| (path.clone(), checksum(bytes))).collect());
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
        path.components().all(|part| matches!(part, Component::Normal(_)))
            && record.values().all(|sums| !sums.contains_key(*path))
            && fs::read(folder.join(path)).is_ok_and(|bytes| is_ours(path, &bytes))
    };
    changed.extend(old.values().flat_map(BTreeMap::keys).filter(is_stale).map(|path| (path.clone(), None)));
    changed.insert(RECORD.into(), Some(serde_json::to_vec_pretty(&record)?));
    install(folder, &changed).with_context(|| format!("cannot write to {}", folder.display()))
}

/// Writes files, and removes those that are `None`. Whatever can run out of room happens first, in scratch folders
/// beside them, since a link may lead to another file system. After that, files are only renamed.
fn install(folder: &Path, files: &BTreeMap<PathBuf, Option<Vec<u8>>>) -> Result<()> {
    let (folder, mut scratches, mut moves) = (std::path::absolute(folder)?, BTreeMap::new(), Vec::new());
    for (index, (path, bytes)) in files.iter().enumerate() {
        let path = folder.join(path);
        let nearest = path.ancestors().skip(1).find(|it| it.symlink_metadata().is_ok()).unwrap_or(&folder);
        ensure!(nearest.is_dir(), "{} is no folder", nearest.display());
        let scratch = match scratches.entry(nearest.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(tempfile::tempdir_in(nearest)?),
        };
        let [old, new] = ["old", "new"].map(|age| scratch.path().join(format!("{age}{index}")));
        moves.extend(path.exists().then(|| [path.clone(), old]));
        if let Some(bytes) = bytes {
            fs::write(&new, bytes)?;
            moves.push([new, path]);
        }
    }
    rename_all(&moves)
}

/// If one fails, it undoes the others.
fn rename_all(moves: &[[PathBuf; 2]]) -> Result<()> {
    for (done, [from, to]) in moves.iter().enumerate() {
        if let Err(error) = fs::create_dir_all(to.parent().unwrap_or(to)).and_then(|()| fs::rename(from, to))
        {
            moves[..done].iter().rev().for_each(|[from, to]| drop(fs::rename(to, from)));
            return Err(error.into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_rename_undoes_the_earlier_ones() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        ["file", "new"].into_iter().for_each(|name| fs::write(path(name), name).unwrap());
        let moves = [["file", "old"], ["new", "file"], ["missing", "other"]].map(|pair| pair.map(path));
        assert!(rename_all(&moves).is_err());
        assert_eq!(fs::read_to_string(path("file")).unwrap(), "file");
    }
}
