//! `bindgen MODULE FOLDER` does what `wasm-bindgen --target web MODULE --out-dir FOLDER` does. The
//! glue has to be of the module's version of wasm-bindgen, which sharing its `Cargo.lock` ensures.

use std::error::Error;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, folder] = &arguments[..] else {
        return Err("expected MODULE FOLDER".into());
    };
    Ok(Bindgen::new()
        .input_path(module)
        .web(true)?
        .omit_default_module_path(false)
        .generate(folder)?)
}
