//! Compiles the models that the tests include, but only when the tests themselves are built.

#[cfg(feature = "models")]
mod compile;
#[cfg(feature = "models")]
mod handmade;
#[cfg(feature = "models")]
mod ranged;
#[cfg(feature = "models")]
mod tied;

fn main() {
    println!("cargo::rerun-if-changed=build");
    #[cfg(feature = "models")]
    if let Err(error) = compile::all() {
        panic!("{error}");
    }
}
