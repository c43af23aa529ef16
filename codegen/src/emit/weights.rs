//! The items that hold a program's weights, or that take them from its user.

use nnbake_runtime::support::checksum;
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

use super::tokens::{alignment, count, tokens};
use crate::program::Program;
use crate::weight_files::{FOLDER_VARIABLE, Folder, Storage, WeightFiles, assembler_text};

/// Bytes in the binary.
pub(super) struct Embedded {
    /// For a module whose parent has `runtime`.
    pub item: TokenStream,
    /// An expression for a reference to them.
    pub reference: TokenStream,
}

/// `None` if they are external.
pub(super) fn embed(program: &Program, bytes: &[u8], files: &WeightFiles<'_>) -> Option<Embedded> {
    let len = count(bytes.len());
    let array = match files.storage(program, bytes) {
        // A byte string is one token. An array has one for each byte, and rustc is slow over those.
        Storage::Literal => Literal::byte_string(bytes).to_token_stream(),
        Storage::Included((name, _)) => {
            let path = match files.folder {
                Folder::Cache(folder) => format!("{folder}/{name}"),
                _ => name,
            };
            quote!(include_bytes!(#path))
        }
        Storage::Linked { symbol, pieces } => {
            let symbol = format_ident!("{symbol}");
            let paths = pieces
                .iter()
                .map(|(name, _)| assembler_path(files.folder, name));
            return Some(Embedded {
                item: quote!(super::runtime::support::link_weights!(#symbol: #len = #(#paths),*);),
                reference: quote!(&#symbol),
            });
        }
        Storage::External(_) => return None,
    };
    let alignment = alignment(program, quote!(super::runtime));
    let aligned = quote!(super::runtime::support::Aligned);
    let mut item = quote!(static CONSTANTS: #aligned<#len, #alignment> = #aligned(*#array, []););
    if let Some(section) = &program.weights_section {
        item = quote!(super::runtime::support::in_section!(#section, #item););
    }
    Some(Embedded {
        item,
        reference: quote!(&CONSTANTS.0),
    })
}

/// The assembler does not know the folder of the code, so the path is absolute.
fn assembler_path(folder: Folder<'_>, name: &str) -> TokenStream {
    if let Folder::Cache(folder) = folder {
        return assembler_text(&format!("{folder}/{name}")).to_token_stream();
    }
    let name = assembler_text(&format!("/{name}"));
    quote!(concat!(env!(#FOLDER_VARIABLE), #name))
}

/// The struct `Weights`, if they are external.
pub(super) fn external_struct(program: &Program, files: &WeightFiles<'_>) -> Option<TokenStream> {
    if !program.has_external_weights {
        return None;
    }
    let name = format!("/{}", files.prefix);
    let path = match files.folder {
        Folder::OutDir => quote!(concat!(env!("OUT_DIR"), #name)),
        Folder::Source => quote!(concat!(env!("CARGO_MANIFEST_DIR"), "/src", #name)),
        Folder::Cache(folder) => format!("{folder}{name}").to_token_stream(),
        Folder::Absent => unreachable!("the macro refuses external weights without a cache"),
    };
    let len = count(program.constants.len());
    let checksum = tokens(&format!("{:#018x}", checksum(&program.constants)));
    Some(quote! {
        /// The model's weights, which are not in the binary.
        #[derive(Clone, Copy)]
        pub struct Weights<'a>(&'a [u8]);

        #[allow(dead_code, clippy::pedantic)]
        impl<'a> Weights<'a> {
            /// Their size in bytes.
            pub const LEN: usize = #len;

            /// The file with their bytes, on the machine that built this code.
            pub const PATH: &'static str = #path;

            /// Reads all bytes once, and fails unless they are those of that file. They have to be
            /// aligned to 8 bytes, and are fastest at 64.
            pub fn new(bytes: &'a [u8]) -> ::core::result::Result<Self, runtime::Error> {
                runtime::support::check_weights(bytes, Self::LEN, #checksum)?;
                ::core::result::Result::Ok(Self(bytes))
            }
        }
    })
}
