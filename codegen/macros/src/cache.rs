//! Keeps each expansion and its weights in the target folder, so that an edit beside the macro
//! compiles no model.
//!
//! An entry is a folder for one model's path and options. It holds the latest expansion, which is
//! current while each file that the compiler read has the checksum that it had.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use nnbake_codegen::weight_files::{self, Folder, WeightFiles, is_piece};
use nnbake_compiler::Options;
use nnbake_runtime::support::checksum;
use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{LitInt, LitStr};

use crate::expansion::Expansion;

const ITEMS: &str = "items";

/// Has all but the items. It is written last, so an entry that has it is whole.
const RECORD: &str = "record";

pub struct Entry {
    folder: String,
    /// A build in parallel waits for this, and then finds the work done.
    _lock: File,
}

/// A file that the compiler read, as it was then.
type Fingerprint = (String, u64);

impl Entry {
    /// Fails if `cache` is gone or read-only.
    pub fn open(cache: &str, model: &Path, options: &Options) -> io::Result<Self> {
        let mut hasher = DefaultHasher::new();
        format!("{model:?} {options:?}").hash(&mut hasher);
        let folder = format!("{cache}/{:016x}", hasher.finish());
        match fs::create_dir(&folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let lock = File::create(format!("{folder}/lock"))?;
        lock.lock()?;
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    pub fn weights(&self) -> WeightFiles<'_> {
        WeightFiles {
            folder: Folder::Cache(&self.folder),
            prefix: "weights".to_owned(),
        }
    }

    /// The expansion, if it is current.
    pub fn load(&self) -> Option<Expansion> {
        let Record {
            weights,
            checksums,
            mut expansion,
        } = parse_record.parse2(self.tokens(RECORD)?).ok()?;
        // A user may have moved external weights away.
        if !weights
            .iter()
            .all(|name| Path::new(&self.folder).join(name).exists())
        {
            return None;
        }
        for (path, expected) in expansion.sources.iter().zip(checksums) {
            if file_checksum(path).ok()? != expected {
                return None;
            }
        }
        expansion.items = self.tokens(ITEMS)?;
        Some(expansion)
    }

    fn tokens(&self, name: &str) -> Option<TokenStream> {
        let text = fs::read_to_string(Path::new(&self.folder).join(name)).ok()?;
        text.parse().ok()
    }

    /// Replaces the entry. The compiler began to read its sources at `start`.
    pub fn store(
        &self,
        expansion: &Expansion,
        weights: &[weight_files::File<'_>],
        start: SystemTime,
    ) -> io::Result<()> {
        for old in fs::read_dir(&self.folder)? {
            let old = old?;
            let name = old.file_name().display().to_string();
            // Another build may be about to assemble a piece that stays the same.
            let is_current = weights.iter().any(|(current, _)| *current == name);
            if name == RECORD || (is_piece(&name) && !is_current) {
                fs::remove_file(old.path())?;
            }
        }
        for (name, bytes) in weights {
            self.write(name, bytes)?;
        }

        let Some(fingerprints) = fingerprints(&expansion.sources, start)? else {
            return Ok(());
        };
        let sources = fingerprints
            .iter()
            .map(|(path, checksum)| quote!(#path #checksum));
        let Expansion {
            warnings,
            summary,
            items,
            ..
        } = expansion;
        self.write(ITEMS, items.to_string().as_bytes())?;
        let names = weights.iter().map(|(name, _)| name);
        let record = quote!(#(#sources)* ; #(#names)* ; #(#warnings)* ; #summary);
        self.write(RECORD, record.to_string().as_bytes())
    }

    /// No reader sees a part of the file.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let folder = Path::new(&self.folder);
        let partial = folder.join("partial");
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        // Cargo would build again for an included file that is newer than the start of its build.
        file.set_modified(UNIX_EPOCH)?;
        drop(file);
        fs::rename(partial, folder.join(name))
    }
}

struct Record {
    /// One for each of the expansion's sources.
    checksums: Vec<u64>,
    /// The names of their files.
    weights: Vec<String>,
    /// Without its items.
    expansion: Expansion,
}

/// Strings up to a semicolon.
fn parse_strings(input: ParseStream<'_>) -> syn::Result<Vec<String>> {
    let mut strings = Vec::new();
    while input.parse::<Option<syn::Token![;]>>()?.is_none() {
        strings.push(input.parse::<LitStr>()?.value());
    }
    Ok(strings)
}

fn parse_record(input: ParseStream<'_>) -> syn::Result<Record> {
    let mut sources = Vec::new();
    let mut checksums = Vec::new();
    while input.parse::<Option<syn::Token![;]>>()?.is_none() {
        sources.push(input.parse::<LitStr>()?.value());
        checksums.push(input.parse::<LitInt>()?.base10_parse()?);
    }
    let weights = parse_strings(input)?;
    let expansion = Expansion {
        sources,
        warnings: parse_strings(input)?,
        summary: input.parse()?,
        items: TokenStream::new(),
    };
    Ok(Record {
        checksums,
        weights,
        expansion,
    })
}

/// `None` if a file has changed since `start`, when the compiler may have read either version.
fn fingerprints(paths: &[String], start: SystemTime) -> io::Result<Option<Vec<Fingerprint>>> {
    let mut fingerprints = Vec::new();
    for path in paths {
        fingerprints.push((path.clone(), file_checksum(path)?));
        let modified = fs::metadata(path)?.modified()?;
        if (start..=SystemTime::now()).contains(&modified) {
            return Ok(None);
        }
    }
    Ok(Some(fingerprints))
}

fn file_checksum(path: &str) -> io::Result<u64> {
    const CHUNK_BYTES: u64 = 1 << 20;

    let mut file = File::open(path)?;
    let mut checksums = Vec::new();
    let mut chunk = Vec::new();
    while Read::take(&mut file, CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        checksums.extend(checksum(&chunk).to_le_bytes());
        chunk.clear();
    }
    Ok(checksum(&checksums))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_current_only_for_the_same_contents_and_options() {
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().to_str().unwrap();
        let model = folder.path().join("model");
        let write_model = |contents: &str| {
            fs::write(&model, contents).unwrap();
            let file = File::options().write(true).open(&model).unwrap();
            file.set_modified(UNIX_EPOCH).unwrap();
        };
        let expansion = Expansion {
            sources: vec![model.to_str().unwrap().to_owned()],
            warnings: vec!["a \"warning\"; of two\nlines".to_owned()],
            summary: quote!(#[doc = "summary"]),
            items: quote!(
                struct Model;
            ),
        };
        let mut options = Options::default();
        let entry = |options: &Options| Entry::open(cache, &model, options).unwrap();

        write_model("first");
        entry(&options)
            .store(&expansion, &[], SystemTime::now())
            .unwrap();
        let loaded = entry(&options).load().unwrap();
        assert_eq!(loaded.warnings, expansion.warnings);
        assert_eq!(loaded.summary.to_string(), expansion.summary.to_string());
        assert_eq!(loaded.items.to_string(), expansion.items.to_string());

        // Its size and its time stay the same.
        write_model("other");
        assert!(entry(&options).load().is_none());
        // It was written while the compiler ran.
        entry(&options).store(&expansion, &[], UNIX_EPOCH).unwrap();
        assert!(entry(&options).load().is_none());

        entry(&options)
            .store(&expansion, &[], SystemTime::now())
            .unwrap();
        assert!(entry(&options).load().is_some());

        let weights = [("weights".to_owned(), &b"bytes"[..])];
        entry(&options)
            .store(&expansion, &weights, SystemTime::now())
            .unwrap();
        assert!(entry(&options).load().is_some());
        fs::remove_file(format!("{}/weights", entry(&options).folder)).unwrap();
        assert!(entry(&options).load().is_none());

        entry(&options)
            .store(&expansion, &[], SystemTime::now())
            .unwrap();
        options.precision_loss_allowed = true;
        assert!(entry(&options).load().is_none());
    }
}
