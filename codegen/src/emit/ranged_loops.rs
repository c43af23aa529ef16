//! Prints a loop nest whose bounds or strides each run works out. The innermost loop goes over slices
//! of its own length, so that it has no bounds checks and can be vectorized.

use nnbake_compiler::ir::{Graph, NodeId, Size};
use nnbake_compiler::nest::LoopNest;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::expression::stored;
use super::sizes::{signed, size};

/// The operands are `x0` and so on, apart from those that are `output`.
pub(super) fn nest(
    graph: &Graph,
    id: NodeId,
    nest: &LoopNest,
    is_in_place: &dyn Fn(usize) -> bool,
) -> TokenStream {
    let loops = &nest.sized;
    // A result inside a border may end in a loop with gaps. Each element is then a row.
    let row_axis = loops
        .steps
        .len()
        .checked_sub(1)
        .filter(|&last| loops.steps[last].is(1));
    let outer_axes = row_axis.unwrap_or(loops.steps.len());
    let len = size(row_axis.map_or(&Size::ONE, |axis| &loops.extents[axis]));
    let start = |offset: &Size, strides: &[Size]| position(offset, &strides[..outer_axes]);

    let output_start = start(&Size::ZERO, &loops.steps);
    let mut rows = quote!(let len = #len; let output = &mut output[size(#output_start)..][..len];);
    let mut indices = Vec::new();
    for (operand, read) in loops.reads.iter().enumerate() {
        let name = format_ident!("x{operand}");
        let first = start(&read.offset, &read.strides);
        let stride = row_axis.map_or(&Size::ZERO, |axis| &read.strides[axis]);
        let is_read = !is_in_place(operand) && !nest.expr.readings(operand).is_empty();
        let is_row = is_read && nest.operands[operand].pick.is_none() && stride.is(1);
        if is_row {
            rows.extend(quote!(let #name = &#name[size(#first)..][..len];));
        }
        let stride_tokens = signed(stride);
        indices.push(match stride.fixed() {
            _ if is_row => quote!(i),
            Some(0) => quote!(size(#first)),
            Some(1) => quote!(size(#first) + i),
            _ => quote!(size(#first + i as i64 * (#stride_tokens))),
        });
    }

    let load = |operand: usize, picked: Option<TokenStream>| {
        let ty = graph.ty(nest.operands[operand].value);
        let name = format_ident!("x{operand}");
        let index = &indices[operand];
        let loaded = match picked.zip(nest.expr.picked_axis(operand)) {
            _ if is_in_place(operand) => quote!(output[i]),
            None => quote!(#name[#index]),
            Some((picked, axis)) => {
                let [_, len, stride] = ty.sizes_around(axis).each_ref().map(size);
                quote!(#name[#index + int::place(#picked, #len) * #stride])
            }
        };
        (loaded, ty.element)
    };
    let value = stored(&nest.expr, graph.ty(id.into()).element, &load);
    let mut body = quote!(#rows for i in 0..len { output[i] = #value; });
    for axis in (0..outer_axes).rev() {
        let index = format_ident!("i{axis}");
        let extent = signed(&loops.extents[axis]);
        body = quote!(for #index in 0_i64..#extent { keep_scalar(); #body });
    }
    body
}

/// An `i64`: the offset plus the index of each outer loop times its stride.
fn position(offset: &Size, strides: &[Size]) -> TokenStream {
    let mut terms = Vec::from_iter((!offset.is(0)).then(|| signed(offset)));
    for (axis, stride) in strides
        .iter()
        .enumerate()
        .filter(|(_, stride)| !stride.is(0))
    {
        let index = format_ident!("i{axis}");
        let stride = signed(stride);
        terms.push(quote!(#index * (#stride)));
    }
    if terms.is_empty() {
        quote!(0)
    } else {
        quote!(#(#terms)+*)
    }
}
