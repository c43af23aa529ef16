//! Gives each build of the macro an empty folder for its cache, so that it never finds the work of
//! another compiler.

use std::error::Error;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    for earlier in fs::read_dir(&out_dir)? {
        // What is left only takes room.
        _ = fs::remove_dir_all(earlier?.path());
    }
    // The name is new, since an editor may still be running the earlier build.
    let cache = out_dir.join(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)?
            .as_nanos()
            .to_string(),
    );
    fs::create_dir(&cache)?;
    println!("cargo::rustc-env=NNBAKE_MACRO_CACHE={}", cache.display());

    // Cargo builds the macro again if this file is gone, as it is when the target folder has moved.
    let marker = cache.join("marker");
    fs::File::create(&marker)?.set_modified(UNIX_EPOCH)?;
    println!("cargo::rerun-if-changed={}", marker.display());
    println!("cargo::rerun-if-changed=src");
    Ok(())
}
