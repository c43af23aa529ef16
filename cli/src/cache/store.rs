//! The cache's files, its locks, and the limit on its size. Each version of nnbake has a folder with:
//!
//! - `bin/model_HASH`: a program.
//! - `bin/model_HASH.lock`: a run that uses the program holds a shared lock on it. Its time is that of the last use.
//! - `bin.lock`: held for the moment it takes to reserve or remove a program.
//! - `build/`: the crate that cargo builds, and `lock`, which is held during a build.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::package::{MARKER, WEIGHTS};

/// What all versions' programs and builds may take together after a build, unless they are in use.
const LIMIT_BYTES: u64 = 1 << 30;

pub fn program_name(hash: u64) -> String {
    format!("model_{hash:016x}")
}

fn is_program_name(name: &str) -> bool {
    let hash = name
        .strip_prefix("model_")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok());
    hash.is_some_and(|hash| program_name(hash) == name)
}

/// The folder of one version of nnbake.
#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn of_this_version() -> Result<Self> {
        let chosen = env::var_os("NNBAKE_CACHE")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from);
        let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("nnbake")));
        let root = root.context("this system has no cache folder; set NNBAKE_CACHE")?;
        Ok(Self(
            std::path::absolute(root)?.join(env!("CARGO_PKG_VERSION")),
        ))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn build_folder(&self) -> PathBuf {
        self.0.join("build")
    }

    fn program(&self, name: &str) -> PathBuf {
        self.0
            .join("bin")
            .join(name)
            .with_extension(env::consts::EXE_EXTENSION)
    }

    fn program_lock(&self, name: &str) -> PathBuf {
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

    /// Where this program is or will be. Nothing removes it until this process ends.
    pub fn reserve(&self, name: &str) -> io::Result<PathBuf> {
        fs::create_dir_all(self.0.join("bin"))?;
        let _programs = self.lock_programs()?;
        let lock = open_lock(&self.program_lock(name))?;
        lock.lock_shared()?;
        lock.set_modified(SystemTime::now())?;
        // The system releases it with the process.
        std::mem::forget(lock);
        Ok(self.program(name))
    }

    fn lock_programs(&self) -> io::Result<File> {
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
        self.trim_to(LIMIT_BYTES)
    }

    /// Removes what was used longest ago, of this version or any other.
    fn trim_to(&self, limit: u64) -> io::Result<()> {
        let stores = children(self.0.parent().unwrap_or(&self.0))
            .map(Self)
            .filter(Self::is_ours);
        let mut entries: Vec<_> = stores.flat_map(|store| store.entries()).collect();
        entries.sort_by_key(|entry| entry.last_use);
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        for entry in entries {
            // A program of no bytes is the lock that a failed build left.
            if (total > limit || entry.bytes == 0) && entry.remove_unless_in_use()? {
                total -= entry.bytes;
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<Entry> {
        let stems = children(&self.0.join("bin"))
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()));
        let names: BTreeSet<_> = stems.filter(|stem| is_program_name(stem)).collect();
        let programs = names
            .iter()
            .filter(|name| !self.program(name).is_dir())
            .map(|name| {
                let lock = self.program_lock(name);
                Entry::new(self, vec![self.program(name), lock.clone()], lock)
            });
        let mut built = self.weights();
        built.push(self.build_folder().join("target"));
        programs
            .chain([Entry::new(self, built, self.build_lock())])
            .collect()
    }
}

/// Files that are removed together: a program, or what the builds have left.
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
        let last_lock = lock.metadata().and_then(|it| it.modified()).ok();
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

    /// Whether it is gone.
    fn remove_unless_in_use(&self) -> io::Result<bool> {
        // Without this, a run could lock a file that is about to be removed.
        let _programs = self.store.lock_programs()?;
        let lock = open_lock(&self.lock)?;
        match lock.try_lock() {
            Ok(()) => self
                .paths
                .iter()
                .try_for_each(|path| remove(path))
                .map(|()| true),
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
fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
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
    fn plant(path: &Path, second: u64) {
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
    fn the_programs_that_were_used_longest_ago_go_first_in_any_version() {
        let root = tempfile::tempdir().unwrap();
        let [old, new] = ["0.0.9", "0.1.0"].map(|version| store(root.path(), version, MARKER));
        let programs = [(&new, 0), (&old, 1), (&new, 2), (&new, 3)].map(|(store, second)| {
            let program = store.program(&program_name(second));
            plant(&program, second);
            program
        });
        // The oldest has been used since.
        File::create(new.program_lock(&program_name(0))).unwrap();
        new.trim_to(400).unwrap();
        assert!(programs.iter().all(|it| it.exists()));
        new.trim_to(200).unwrap();
        assert_eq!(programs.map(|it| it.exists()), [true, false, false, true]);
    }

    #[test]
    fn what_is_in_use_stays() {
        let root = tempfile::tempdir().unwrap();
        let store = store(root.path(), "0.1.0", MARKER);
        let paths = [
            store.reserve(&program_name(0)).unwrap(),
            store.program(&program_name(1)),
            store.build_folder().join("target/release/library"),
            store.build_folder().join("src").join(WEIGHTS),
        ];
        paths.iter().for_each(|path| plant(path, 0));
        let build = store.lock_build_folder().unwrap();
        store.trim_to(0).unwrap();
        assert_eq!(
            paths.each_ref().map(|it| it.exists()),
            [true, false, true, true]
        );
        drop(build);
        store.trim_to(0).unwrap();
        assert_eq!(paths.map(|it| it.exists()), [true, false, false, false]);
    }

    #[test]
    fn what_is_not_ours_stays() {
        let root = tempfile::tempdir().unwrap();
        let ours = store(root.path(), "0.1.0", MARKER);
        let foreign = store(root.path(), "project", "[package]");
        let paths = [
            root.path().join("notes"),
            ours.folder().join("bin/model_mine"),
            ours.program(&program_name(0)).with_extension("onnx"),
            ours.program(&program_name(1)).join("notes"),
            ours.build_folder().join("notes"),
            foreign.program(&program_name(0)),
            foreign.build_folder().join("target/notes"),
        ];
        paths.iter().for_each(|path| plant(path, 0));
        #[cfg(unix)]
        std::os::unix::fs::symlink(foreign.folder(), ours.build_folder().join("target")).unwrap();
        ours.trim_to(0).unwrap();
        assert_eq!(paths.map(|it| it.exists()), [true; 7]);
        assert!(foreign.lock_build_folder().is_err());
    }
}
