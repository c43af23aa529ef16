//! Sizes that each run works out. Generated code has the size of each range in the array `ranges`.

use nnbake_compiler::ir::Size;
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};

use super::tokens::{count, tokens};

/// An `i64`.
pub(crate) fn signed(size: &Size) -> TokenStream {
    tokens(&size.spelled(&|range| format!("ranges[{}]", range.index)))
}

/// A `usize`.
pub(crate) fn size(size: &Size) -> TokenStream {
    if !size.is_ranged() {
        return count(size.extent()).into_token_stream();
    }
    let signed = signed(size);
    quote!(size(#signed))
}

/// A descriptor with another value for the field at a [path](crate::descriptor::Call::sized).
pub(crate) fn with_field(descriptor: TokenStream, path: &str, value: &TokenStream) -> TokenStream {
    let steps: Vec<_> = path
        .split(['.', '[', ']'])
        .filter(|step| !step.is_empty())
        .collect();
    replaced(&Vec::from_iter(descriptor), &steps, value)
        .unwrap_or_else(|| panic!("no descriptor has {path}"))
}

/// `None` if the expression has no such field. Outer structs are searched first.
fn replaced(expression: &[TokenTree], steps: &[&str], value: &TokenStream) -> Option<TokenStream> {
    let Some((step, later_steps)) = steps.split_first() else {
        return Some(value.clone());
    };
    // A struct, a variant and an array all end in their brackets.
    let (TokenTree::Group(group), before) = expression.split_last()? else {
        return None;
    };
    let inside = Vec::from_iter(group.stream());
    let is_comma =
        |token: &TokenTree| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ',');
    let items: Vec<_> = inside.split(is_comma).collect();
    let name_len = if group.delimiter() == Delimiter::Brace {
        2
    } else {
        0
    };
    let named = match group.delimiter() {
        Delimiter::Bracket => step.parse().ok(),
        Delimiter::Brace => items
            .iter()
            .position(|item| matches!(item, [TokenTree::Ident(name), ..] if name == step)),
        _ => None,
    };
    let changed = |index: usize, steps| {
        Some((
            index,
            replaced(items.get(index)?.get(name_len..)?, steps, value)?,
        ))
    };
    let (index, changed) = match named {
        Some(index) => changed(index, later_steps)?,
        None => (0..items.len()).find_map(|index| changed(index, steps))?,
    };

    let mut items: Vec<TokenStream> = items
        .iter()
        .map(|item| item.iter().cloned().collect())
        .collect();
    items[index] = items[index]
        .clone()
        .into_iter()
        .take(name_len)
        .chain(changed)
        .collect();
    let group = Group::new(group.delimiter(), quote!(#(#items),*));
    Some(quote!(#(#before)* #group))
}
