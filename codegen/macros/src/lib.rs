//! The procedural macro behind `nnbake::include_model!`. Use that instead.

#![forbid(unsafe_code)]

mod arguments;

use std::path::{Path, PathBuf};

use arguments::Arguments;
use nnbake_codegen::emit::{self, Context, Embedding};
use nnbake_codegen::program::Program;
use nnbake_compiler::{Error, Options, import};
use proc_macro2::{Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};

/// Takes the path to `nnbake`, the target's triple and a `;` before the user's arguments.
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
        attributes,
        visibility,
        module,
        model,
        options,
    } = arguments;
    // Not the working directory, which in a workspace is the root's folder.
    let crate_folder = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let options = options.rooted_at(&crate_folder);
    let graph = import::read(&crate_folder.join(model.value()), &options)?;
    let program = Program::new(graph, &options)?;

    let files_read = program.graph.sources.iter().chain(&options.device_profile);
    let watched: Vec<_> = files_read
        .map(|path| absolute(path))
        .collect::<Result<_, _>>()?;
    let warnings = program
        .warnings
        .iter()
        .map(|text| warning(text, model.span()));
    let summary = emit::summary(&program);
    let context = Context {
        runtime: quote!(#nnbake::__runtime),
        gpu: quote!(#nnbake::__gpu),
        // A byte string is one token. An array has one for each weight, and rustc is slow over
        // those.
        embed: &|_, bytes| Literal::byte_string(bytes).to_token_stream(),
        embedding: Embedding::ByPath,
    };
    let items = emit::items(&program, &context);
    Ok(quote! {
        #(#attributes)*
        #[doc = ""]
        #summary
        #visibility mod #module {
            // Makes cargo build again when a file changes. None of its bytes reach the binary.
            #(const _: &[u8] = ::core::include_bytes!(#watched);)*

            #(#warnings)*

            #items
        }
    })
}

fn absolute(path: &Path) -> Result<String, Error> {
    let absolute = std::path::absolute(path).ok();
    let text = absolute.as_deref().and_then(Path::to_str);
    text.map(str::to_owned)
        .ok_or_else(|| Error::new("the path of the crate is not Unicode"))
}

/// A call of a deprecated function, since a macro has no other way to warn on stable Rust.
/// `#[allow(deprecated)]` silences it.
fn warning(text: &str, span: Span) -> TokenStream {
    let callee = quote_spanned!(span => nnbake_warning);
    quote!(const _: () = { #[deprecated = #text] const fn nnbake_warning() {} #callee() };)
}
