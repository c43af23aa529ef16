//! The procedural macro behind `nnbake::include_model!`. Use that instead.

#![forbid(unsafe_code)]

mod arguments;
mod cache;
mod expansion;

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use arguments::Arguments;
use expansion::Expansion;
use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_codegen::weight_files::{Folder, WeightFiles};
use nnbake_compiler::{Error, Options, Weights, import};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};

/// Takes the path to `nnbake`, the target's triple, any warning about the build and a `;` before
/// the user's arguments.
#[doc(hidden)]
#[proc_macro]
pub fn compile_model(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let arguments = syn::parse_macro_input!(input as Arguments);
    match expand(&arguments) {
        Ok(module) => module.into(),
        Err(error) => {
            let model = &arguments.model;
            let error = syn::Error::new(model.span(), error.within(model.value()));
            error.into_compile_error().into()
        }
    }
}

/// Expands to a string with a Markdown table of the options, for the docs of `include_model!`.
#[doc(hidden)]
#[proc_macro]
pub fn options_table(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let mut table = String::from("| Option | Meaning |\n| --- | --- |\n");
    for option in Options::DEFINITIONS {
        let description = option.description();
        table += &format!(
            "| `{} = {}` | {description} |\n",
            option.name,
            option.example()
        );
    }
    table.to_token_stream().into()
}

fn expand(arguments: &Arguments) -> Result<TokenStream, Error> {
    let Arguments {
        nnbake,
        build_warning,
        attributes,
        visibility,
        module,
        model,
        options,
    } = arguments;
    if let Some(text) = build_warning {
        warn_once(&text.value());
    }
    // Not the working directory, which in a workspace is the root's folder.
    let crate_folder = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let options = options.rooted_at(&crate_folder);
    let Expansion {
        sources,
        warnings,
        summary,
        items,
    } = expansion(&crate_folder.join(model.value()), &options)?;
    let warnings = warnings.iter().map(|text| warning(text, model.span()));
    let imports = emit::imports(nnbake.to_token_stream(), options.gpu);
    Ok(quote! {
        #(#attributes)*
        #[doc = ""]
        #summary
        #visibility mod #module {
            // Makes cargo build again when a file changes. Nothing calls it, so rustc evaluates no
            // constant for it, and none of the bytes reach the binary.
            fn _watch() { #(_ = ::core::include_bytes!(#sources);)* }

            #(#warnings)*
            #imports
            #items
        }
    })
}

/// Compiles the model, unless the cache has that work.
fn expansion(model: &Path, options: &Options) -> Result<Expansion, Error> {
    const CACHE: &str = env!("NNBAKE_MACRO_CACHE");

    let unwritable = |error| Error::new(format!("cannot write to {CACHE}: {error}"));
    let compile = || Program::new(import::read(model, options)?, options);
    let entry = match cache::Entry::open(CACHE, model, options) {
        Ok(entry) => entry,
        Err(error) if options.weights == Weights::External => return Err(unwritable(error)),
        // Build systems other than cargo may keep the folder from the macro.
        Err(_) => {
            let weights = WeightFiles {
                folder: Folder::Absent,
                prefix: String::new(),
            };
            return Expansion::new(&compile()?, &weights);
        }
    };
    if let Some(expansion) = entry.load() {
        return Ok(expansion);
    }
    let start = SystemTime::now();
    let program = compile()?;
    let weights = entry.weights();
    let expansion = Expansion::new(&program, &weights)?;
    entry
        .store(&expansion, &weights.contents(&program), start)
        .map_err(unwritable)?;
    Ok(expansion)
}

/// A call of a deprecated function, since a macro has no other way to warn on stable Rust.
/// `#[allow(deprecated)]` silences it.
fn warning(text: &str, span: Span) -> TokenStream {
    let callee = quote_spanned!(span => nnbake_warning);
    quote!(const _: () = { #[deprecated = #text] const fn nnbake_warning() {} #callee() };)
}

/// Prints a warning about the build, once for a crate, and cargo passes it on. Unlike a deprecation,
/// it fails no build that denies warnings, and it shows for a model inside a dependency too.
fn warn_once(text: &str) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| eprintln!("warning: {text}"));
}
