//! The code that computes one band of a link.

use nnbake_compiler::Result;
use nnbake_runtime::kernels::{Add, Place};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use super::Link;
use crate::descriptor::{Call, Descriptor};
use crate::emit::loops;
use crate::kernels::common::byte_sum;
use crate::kernels::packer::Packer;
use crate::program::{Action, Loops};

/// As tokens, it is an expression that has `band` and `memory` in scope.
pub(super) enum BandCode {
    /// The call for the whole layer, whose descriptor each band narrows.
    Call(Call),
    /// Generated loops.
    Loops(TokenStream),
}

impl BandCode {
    /// A link packs as it would alone, since a value inside the chain has its line buffer's place.
    pub fn pack(link: &Link<'_>, packer: &mut Packer<'_>) -> Result<Self> {
        match link.kernel.pack(packer)? {
            Action::Kernel(mut call) => {
                // In a band, the first term of a sum is the input.
                if let Some(&add) = call.descriptor::<Add>()
                    && add.inputs[0] != packer.place(link.input)
                {
                    call.descriptor = Box::new(byte_sum::commuted(add));
                }
                Ok(Self::Call(call))
            }
            Action::Loops(loops) => Ok(Self::Loops(row_by_row(link, &loops, packer))),
            _ => unreachable!("a link is a kernel or a map"),
        }
    }
}

/// Generated loops have constant bounds, so they are printed for one row, and run for each.
fn row_by_row(link: &Link<'_>, whole: &Loops, packer: &Packer<'_>) -> TokenStream {
    let code = loops::row(packer.graph, link.result.node, whole);
    let row_start = |offset: usize, band_start: TokenStream, row_bytes: usize| {
        let [offset, row_bytes] = [offset, row_bytes].map(|bytes| bytes.tokens());
        quote!(#offset + #band_start + row * #row_bytes)
    };
    let rows = link.rows;
    let places = code.places.iter().map(|&place| {
        let Place::Arena(offset) = place else {
            return place.tokens();
        };
        let start = if offset == packer.offset(link.input) {
            row_start(offset, quote!(band.input.offset), rows.input_row_bytes)
        } else {
            row_start(offset, quote!(band.result.start), rows.result_row_bytes)
        };
        quote!(Arena(#start))
    });
    let output = row_start(
        code.output,
        quote!(band.result.offset),
        rows.result_row_bytes,
    );
    let len = code.places.len().tokens();
    let body = code.body;
    quote! {{
        #[allow(clippy::identity_op)]
        for row in 0..band.down.positions {
            let places: [Place; #len] = [#(#places),*];
            let output = #output;
            #body
        }
    }}
}

impl ToTokens for BandCode {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Call(call) => {
                let function: TokenStream = call.function.parse().expect("it is a path");
                let layer = call.descriptor.tokens();
                tokens.extend(quote!(#function(&InBands::for_band(&#layer, band), memory)));
            }
            Self::Loops(loops) => loops.to_tokens(tokens),
        }
    }
}

impl std::fmt::Debug for BandCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}", self.to_token_stream())
    }
}
