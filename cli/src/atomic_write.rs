//! Writes a command's files so that a failure leaves no half file, and the old files as they were.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, ensure};

/// The new contents of each file, or `None` to remove it.
pub type Changes = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// Writes all of the files or none. Where one is a link, it replaces the link's target.
pub fn write(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> Result<()> {
    let mut changes = Changes::new();
    for (path, contents) in files {
        let resolved = fs::canonicalize(&path).unwrap_or(path);
        changes.insert(resolved, Some(contents));
    }
    apply(Path::new("."), &changes)
}

/// Makes all of the changes or none. Relative paths start at `folder`.
///
/// All writing, which can run out of space, happens first in temporary folders. After that, files
/// are only renamed. Each temporary folder is beside its files, since a link may lead to another
/// file system.
pub fn apply(folder: &Path, changes: &Changes) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let mut temp_folders = BTreeMap::new();
    let mut renames = Vec::new();
    for (index, (path, contents)) in changes.iter().enumerate() {
        let path = folder.join(path);
        ensure!(
            path.is_file() || !path.exists(),
            "{} exists, and is no file",
            path.display()
        );
        let parent = nearest_existing_ancestor(&path).unwrap_or(&folder);
        ensure!(parent.is_dir(), "{} is no folder", parent.display());
        let temp_folder = match temp_folders.entry(parent.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(tempfile::tempdir_in(parent)?),
        };
        if path.exists() {
            let backup = temp_folder.path().join(format!("old{index}"));
            renames.push(Rename {
                from: path.clone(),
                to: backup,
            });
        }
        if let Some(contents) = contents {
            let staged = temp_folder.path().join(format!("new{index}"));
            fs::write(&staged, contents)?;
            if let Ok(replaced) = path.metadata() {
                fs::set_permissions(&staged, replaced.permissions())?;
            }
            renames.push(Rename {
                from: staged,
                to: path,
            });
        }
    }
    rename_all(&renames)
}

fn nearest_existing_ancestor(path: &Path) -> Option<&Path> {
    let mut ancestors = path.parent()?.ancestors();
    ancestors.find(|ancestor| ancestor.symlink_metadata().is_ok())
}

struct Rename {
    from: PathBuf,
    to: PathBuf,
}

impl Rename {
    fn run(&self) -> io::Result<()> {
        fs::create_dir_all(self.to.parent().unwrap_or(&self.to))?;
        fs::rename(&self.from, &self.to)
    }
}

/// If one fails, it undoes those before it.
fn rename_all(renames: &[Rename]) -> Result<()> {
    for (index, rename) in renames.iter().enumerate() {
        if let Err(error) = rename.run() {
            for done in renames[..index].iter().rev() {
                // The first error is the one to report.
                _ = fs::rename(&done.to, &done.from);
            }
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
        for name in ["file", "new"] {
            fs::write(path(name), name).unwrap();
        }
        let rename = |from, to| Rename {
            from: path(from),
            to: path(to),
        };
        let renames = [
            rename("file", "old"),
            rename("new", "file"),
            rename("missing", "other"),
        ];
        assert!(rename_all(&renames).is_err());
        assert_eq!(fs::read_to_string(path("file")).unwrap(), "file");
    }
}
