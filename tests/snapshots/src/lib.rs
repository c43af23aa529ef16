//! Only tests live here. After an intended change, review with `cargo insta test --review`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// By their names.
pub fn files_in(folder: &Path) -> BTreeMap<String, PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
        .collect()
}

/// The defaults for one target, so that generated code is the same on every host.
pub fn options() -> nnbake_compiler::Options {
    let mut options = nnbake_compiler::Options::default();
    options.target = Some("x86_64-unknown-linux-gnu".to_owned());
    options
}

/// `insta::assert_snapshot!`, without a copy of the expression in each file.
#[macro_export]
macro_rules! snapshot {
    ($($arguments:tt)*) => {
        insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!($($arguments)*) })
    };
}
