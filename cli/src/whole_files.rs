//! Writes a command's files so that a failure leaves no half file, and the earlier files as they were.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// Writes all of the files or none. Where one is a link, it replaces the file that the link leads to.
pub fn write(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> Result<()> {
    let resolved = files
        .into_iter()
        .map(|(path, bytes)| (fs::canonicalize(&path).unwrap_or(path), Some(bytes)));
    install(Path::new("."), &resolved.collect())
}

/// Writes files, and removes those that are `None`. Whatever can run out of room happens first, in scratch folders
/// beside them, since a link may lead to another file system. After that, files are only renamed.
pub fn install(folder: &Path, files: &BTreeMap<PathBuf, Option<Vec<u8>>>) -> Result<()> {
    let (folder, mut scratches, mut moves) =
        (std::path::absolute(folder)?, BTreeMap::new(), Vec::new());
    for (index, (path, bytes)) in files.iter().enumerate() {
        let path = folder.join(path);
        ensure!(
            path.is_file() || !path.exists(),
            "{} exists, and is no file",
            path.display()
        );
        let nearest = path
            .ancestors()
            .skip(1)
            .find(|it| it.symlink_metadata().is_ok())
            .unwrap_or(&folder);
        ensure!(nearest.is_dir(), "{} is no folder", nearest.display());
        let scratch = match scratches.entry(nearest.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(tempfile::tempdir_in(nearest)?),
        };
        let [old, new] = ["old", "new"].map(|age| scratch.path().join(format!("{age}{index}")));
        moves.extend(path.exists().then(|| [path.clone(), old]));
        if let Some(bytes) = bytes {
            fs::write(&new, bytes)?;
            if let Ok(replaced) = path.metadata() {
                fs::set_permissions(&new, replaced.permissions())?;
            }
            moves.push([new, path]);
        }
    }
    rename_all(&moves)
}

/// If one fails, it undoes the others.
fn rename_all(moves: &[[PathBuf; 2]]) -> Result<()> {
    for (done, [from, to]) in moves.iter().enumerate() {
        if let Err(error) =
            fs::create_dir_all(to.parent().unwrap_or(to)).and_then(|()| fs::rename(from, to))
        {
            moves[..done]
                .iter()
                .rev()
                .for_each(|[from, to]| drop(fs::rename(to, from)));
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
        ["file", "new"]
            .into_iter()
            .for_each(|name| fs::write(path(name), name).unwrap());
        let moves =
            [["file", "old"], ["new", "file"], ["missing", "other"]].map(|pair| pair.map(path));
        assert!(rename_all(&moves).is_err());
        assert_eq!(fs::read_to_string(path("file")).unwrap(), "file");
    }
}
