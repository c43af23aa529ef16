//! The cache's files, its locks, and the limit on its size. Each version of nnbake has a folder
//! with:
//!
//! - `bin/model_HASH`: an executable.
//! - `bin/model_HASH.lock`: a run that uses the executable holds a shared lock on this file, and
//!   sets its modification time.
//! - `bin.lock`: held while an executable is reserved or removed.
//! - `build/`: the crate that cargo builds.
//! - `lock`: held during a build.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::package::{MARKER, WEIGHTS};

/// The size that the cache of all versions is trimmed to after a build. What is in use stays.
const MAX_BYTES: u64 = 1 << 30;

pub fn executable_name(hash: u64) -> String {
    format!("model_{hash:016x}")
}

fn is_executable_name(name: &str) -> bool {
    let Some(digits) = name.strip_prefix("model_") else {
        return false;
    };
    u64::from_str_radix(digits, 16).is_ok_and(|hash| executable_name(hash) == name)
}

/// The folder of one version of nnbake.
#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn of_this_version() -> Result<Self> {
        let root = match env::var_os("NNBAKE_CACHE") {
            Some(folder) if !folder.is_empty() => PathBuf::from(folder),
            _ => dirs::cache_dir()
                .context("this system has no cache folder; set NNBAKE_CACHE")?
                .join("nnbake"),
        };
        let root = std::path::absolute(root)?;
        Ok(Self(root.join(env!("CARGO_PKG_VERSION"))))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn build_folder(&self) -> PathBuf {
        self.0.join("build")
    }

    fn executable(&self, name: &str) -> PathBuf {
        self.0
            .join("bin")
            .join(name)
            .with_extension(env::consts::EXE_EXTENSION)
    }

    fn executable_lock(&self, name: &str) -> PathBuf {
        self.0.join("bin").join(name).with_extension("lock")
    }

    fn build_lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// Empty if there is none yet.
    fn manifest(&self) -> Vec<u8> {
        fs::read(self.build_folder().join("Cargo.toml")).unwrap_or_default()
    }

    fn is_ours(&self) -> bool {
        self.manifest().starts_with(MARKER.as_bytes())
    }

    /// Where this executable is or will be. Nothing removes it until this process ends.
    pub fn reserve(&self, name: &str) -> io::Result<PathBuf> {
        fs::create_dir_all(self.0.join("bin"))?;
        let _executables = self.lock_executables()?;
        let lock = open_lock(&self.executable_lock(name))?;
        lock.lock_shared()?;
        lock.set_modified(SystemTime::now())?;
        // The lock is held until the process ends.
        std::mem::forget(lock);
        Ok(self.executable(name))
    }

    fn lock_executables(&self) -> io::Result<File> {
        let lock = open_lock(&self.0.join("bin.lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    /// Waits for any other build to end.
    pub fn lock_build_folder(&self) -> Result<File> {
        let lock = open_lock(&self.build_lock())?;
        lock.lock()?;
        ensure!(
            self.is_ours() || self.manifest().is_empty(),
            "{} has a crate that nnbake did not write\n  help: choose another NNBAKE_CACHE",
            self.build_folder().display()
        );
        Ok(lock)
    }

    fn weights(&self) -> Vec<PathBuf> {
        let is_weights = |path: &PathBuf| {
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(WEIGHTS))
        };
        children(&self.build_folder().join("src"))
            .filter(is_weights)
            .collect()
    }

    /// The caller holds the lock of the build folder.
    pub fn remove_weights(&self) -> io::Result<()> {
        self.weights().iter().try_for_each(|path| remove(path))
    }

    /// Brings the whole cache within its limit.
    pub fn trim(&self) -> io::Result<()> {
        self.trim_to(MAX_BYTES)
    }

    /// Removes what was used longest ago, of this version or any other.
    fn trim_to(&self, limit: u64) -> io::Result<()> {
        let root = self.0.parent().unwrap_or(&self.0);
        let stores = children(root).map(Self).filter(Self::is_ours);
        let mut entries: Vec<_> = stores.flat_map(|store| store.entries()).collect();
        entries.sort_by_key(|entry| entry.last_use);
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        for entry in entries {
            // An entry of no bytes is the lock file of a failed build.
            if (total > limit || entry.bytes == 0) && entry.remove_unless_in_use()? {
                total -= entry.bytes;
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<Entry> {
        let names: BTreeSet<_> = children(&self.0.join("bin"))
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
            .collect();
        let mut entries = Vec::new();
        for name in names {
            let executable = self.executable(&name);
            if is_executable_name(&name) && !executable.is_dir() {
                let lock = self.executable_lock(&name);
                entries.push(Entry::new(self, vec![executable, lock.clone()], lock));
            }
        }
        let mut build_files = self.weights();
        build_files.push(self.build_folder().join("target"));
        entries.push(Entry::new(self, build_files, self.build_lock()));
        entries
    }
}

/// Files that are removed together: an executable, or what the builds have left.
struct Entry {
    store: Store,
    paths: Vec<PathBuf>,
    /// Whoever uses them holds this.
    lock: PathBuf,
    bytes: u64,
    last_use: Option<SystemTime>,
}

impl Entry {
    fn new(store: &Store, paths: Vec<PathBuf>, lock: PathBuf) -> Self {
        let times = paths
            .iter()
            .filter_map(|path| path.symlink_metadata().ok()?.modified().ok());
        let last_lock = lock
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok();
        let last_use = times.chain(last_lock).max();
        let bytes = paths.iter().map(|path| size(path)).sum();
        Self {
            store: store.clone(),
            paths,
            lock,
            bytes,
            last_use,
        }
    }

    /// Returns whether it removed the files.
    fn remove_unless_in_use(&self) -> io::Result<bool> {
        // Without this, a run could lock a file that is about to be removed.
        let _executables = self.store.lock_executables()?;
        let lock = open_lock(&self.lock)?;
        match lock.try_lock() {
            Ok(()) => {
                for path in &self.paths {
                    remove(path)?;
                }
                Ok(true)
            }
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

/// Nothing if the folder cannot be read. Another run may just have removed it.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| Some(entry.ok()?.path()))
}

/// The bytes of a file or a folder. It follows no links.
fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => children(path).map(|child| size(&child)).sum(),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    }
}

/// Removes a file or a folder, if it exists. It follows no links.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Writes 100 bytes that were last used at this second.
    fn write_used_at(path: &Path, second: u64) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = File::create(path).unwrap();
        file.set_len(100).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
            .unwrap();
    }

    fn store(root: &Path, version: &str, manifest: &str) -> Store {
        let store = Store(root.join(version));
        fs::create_dir_all(store.build_folder()).unwrap();
        fs::write(store.build_folder().join("Cargo.toml"), manifest).unwrap();
        store
    }

    #[test]
    fn the_executables_that_were_used_longest_ago_go_first_in_any_version() {
        let root = tempfile::tempdir().unwrap();
        let [old, new] = ["0.0.9", "0.1.0"].map(|version| store(root.path(), version, MARKER));
        let executables = [(&new, 0), (&old, 1), (&new, 2), (&new, 3)].map(|(store, second)| {
            let executable = store.executable(&executable_name(second));
            write_used_at(&executable, second);
            executable
        });
        // The oldest has been used since.
        File::create(new.executable_lock(&executable_name(0))).unwrap();
        new.trim_to(400).unwrap();
        assert!(executables.iter().all(|path| path.exists()));
        new.trim_to(200).unwrap();
        assert_eq!(
            executables.map(|path| path.exists()),
            [true, false, false, true]
        );
    }

    #[test]
    fn what_is_in_use_stays() {
        let root = tempfile::tempdir().unwrap();
        let store = store(root.path(), "0.1.0", MARKER);
        let paths = [
            store.reserve(&executable_name(0)).unwrap(),
            store.executable(&executable_name(1)),
            store.build_folder().join("target/release/library"),
            store.build_folder().join("src").join(WEIGHTS),
        ];
        paths.iter().for_each(|path| write_used_at(path, 0));
        let build = store.lock_build_folder().unwrap();
        store.trim_to(0).unwrap();
        assert_eq!(
            paths.each_ref().map(|path| path.exists()),
            [true, false, true, true]
        );
        drop(build);
        store.trim_to(0).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, false, false, false]);
    }

    #[test]
    fn what_is_not_ours_stays() {
        let root = tempfile::tempdir().unwrap();
        let ours = store(root.path(), "0.1.0", MARKER);
        let foreign = store(root.path(), "project", "[package]");
        let paths = [
            root.path().join("notes"),
            ours.folder().join("bin/model_mine"),
            ours.executable(&executable_name(0)).with_extension("onnx"),
            ours.executable(&executable_name(1)).join("notes"),
            ours.build_folder().join("notes"),
            foreign.executable(&executable_name(0)),
            foreign.build_folder().join("target/notes"),
        ];
        paths.iter().for_each(|path| write_used_at(path, 0));
        #[cfg(unix)]
        std::os::unix::fs::symlink(foreign.folder(), ours.build_folder().join("target")).unwrap();
        ours.trim_to(0).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true; 7]);
        assert!(foreign.lock_build_folder().is_err());
    }
}
