//! The procedural macro behind `nnbake::include_model!`. Use that instead.

#![forbid(unsafe_code)]

mod arguments;

use std::path::PathBuf;

use arguments::Arguments;
use nnbake_codegen::emit::{self, Context, Embedding};
use nnbake_codegen::program::Program;
use nnbake_compiler::{Error, import};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote, quote_spanned};

/// Takes the path to `nnbake`, the target's triple and a `;` before the user's arguments.
#[doc(hidden)]
#[proc_macro]
pub fn compile_model(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let arguments = syn::parse_macro_input!(input as Arguments);
    let refusal =
        |error: Error| syn::Error::new(arguments.path.span(), error.within(arguments.path.value()));
    expand(&arguments)
        .unwrap_or_else(|error| refusal(error).into_compile_error())
        .into()
}

fn expand(
    Arguments {
        root: nnbake,
        attributes,
        visibility,
        name,
        path,
        options,
    }: &Arguments,
) -> Result<TokenStream, Error> {
    // Not the working directory, which in a workspace is the root's folder.
    let root = std::env::var_os("CARGO_MANIFEST_DIR")
        .map(PathBuf::from)
        .unwrap_or_default();
    let options = &options.rooted_at(&root);
    let program = Program::new(import::read(&root.join(path.value()), options)?, options)?;
    let absolute = |path| {
        std::path::absolute(path)
            .ok()?
            .into_os_string()
            .into_string()
            .ok()
    };
    let watched: Option<Vec<_>> = program
        .graph
        .sources
        .iter()
        .chain(&options.device_profile)
        .map(absolute)
        .collect();
    let watched = watched.ok_or_else(|| Error::new("the path of the crate is not Unicode"))?;

    // One token for all weights. A token for each would make the build crawl.
    let embed = |_: &str, bytes: &[u8]| Literal::byte_string(bytes).to_token_stream();
    let (runtime, gpu) = (quote!(#nnbake::__runtime), quote!(#nnbake::__gpu));
    let items = emit::items(
        &program,
        &Context {
            runtime,
            gpu,
            embed: &embed,
            embedding: Embedding::ByPath,
        },
    );
    // A macro has no other way to warn on stable Rust. `#[allow(deprecated)]` silences it.
    let warnings = program.warnings.iter().map(|warning| {
        let used = quote_spanned!(path.span() => nnbake_warning);
        quote!(const _: () = { #[deprecated = #warning] const fn nnbake_warning() {} #used() };)
    });
    let summary = emit::summary(&program);
    Ok(quote! {
        #(#attributes)*
        #[doc = ""]
        #summary
        #visibility mod #name {
            // Has cargo build again when a file changes. Nothing of it reaches the binary.
            #(const _: &[u8] = ::core::include_bytes!(#watched);)*

            #(#warnings)*

            #items
        }
    })
}
