//! Prints loop nests and folds as Rust with constant bounds, for the user's compiler to vectorize.
//! The code takes its places as arguments, so that steps which differ only in those can share it.

use nnbake_compiler::ir::{ElementType, Expr, Fold, Graph, NodeId, Value};
use nnbake_compiler::nest::{Access, LoopNest, Pick};
use nnbake_runtime::kernels::Place;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::expression::{stored, stored_type};
use super::ranged_loops;
use super::sizes::size;
use super::tokens::{count, tokens};
use crate::descriptor::Descriptor;
use crate::program::{FoldMethod, Loops};

/// The body of a function, and what one step passes to it.
pub(crate) struct LoopCode {
    pub body: TokenStream,
    /// The parameter `places`, an array.
    pub places: Vec<Place>,
    /// The parameter `output`, an arena offset.
    pub output: usize,
}

pub(super) fn nest(graph: &Graph, id: NodeId, loops: &Loops) -> LoopCode {
    nest_over(graph, id, loops, &|value| graph.ty(value).count())
}

/// The same loops for one row of images. They take just that row of an operand that is no constant.
pub(crate) fn row(graph: &Graph, id: NodeId, loops: &Loops) -> LoopCode {
    let row = Loops {
        nest: LoopNest::of_first_row(graph, id).expect("it is a map over images"),
        operands: loops.operands.clone(),
        ..*loops
    };
    let row_len = row.nest.extents.iter().product();
    let operand_len = |value| {
        if graph.is_constant(graph.origin(value)) {
            graph.ty(value).count()
        } else {
            row_len
        }
    };
    nest_over(graph, id, &row, &operand_len)
}

/// `operand_len` gives the elements of an operand that the loops borrow.
fn nest_over(
    graph: &Graph,
    id: NodeId,
    loops: &Loops,
    operand_len: &dyn Fn(Value) -> usize,
) -> LoopCode {
    let nest = &loops.nest;
    let is_in_place = |operand: usize| loops.operands[operand] == Place::Arena(loops.output);
    let mut borrowed = Vec::new();
    for (number, access) in nest.operands.iter().enumerate() {
        if !nest.expr.readings(number).is_empty() && !is_in_place(number) {
            borrowed.push(LoopOperand {
                number,
                value: access.value,
                place: loops.operands[number],
                len: operand_len(access.value),
            });
        }
    }

    let output = Written {
        value: id.into(),
        offset: loops.output,
        len: 1
            + (0..nest.extents.len())
                .map(|axis| (nest.extents[axis] - 1) * nest.steps[axis])
                .sum::<usize>(),
    };
    if graph.has_ranged_port(id) || graph.depends_on_sizes(id) {
        let body = ranged_loops::nest(graph, id, nest, &is_in_place);
        return dispatched(graph, &borrowed, &output, &body, loops.is_compute_bound);
    }

    let element = if nest.extents.is_empty() {
        quote!(output[0])
    } else {
        quote!(*output)
    };
    let load = |operand: usize, picked| {
        let access = &nest.operands[operand];
        let name = format_ident!("x{operand}");
        let index = index(access, picked);
        let read = graph.ty(access.value).element;
        let loaded = if is_in_place(operand) {
            element.clone()
        } else if is_unaligned(loops.operands[operand], read) {
            let ty = stored_type(read);
            quote!(#ty::from_ne_bytes(#name[#index]))
        } else {
            quote!(#name[#index])
        };
        (loaded, read)
    };
    let value = stored(&nest.expr, graph.ty(id.into()).element, &load);

    // From the innermost loop outward. Each narrows `output` to what its body writes.
    let mut body = quote!(#element = #value;);
    let mut written_len = 1;
    for axis in (0..nest.extents.len()).rev() {
        if axis + 2 == nest.extents.len() && is_whole_vectors(written_len) {
            body = quote!(keep_scalar(); #body);
        }
        let moves = |operand: &LoopOperand| nest.operands[operand.number].strides[axis] != 0;
        body = one_loop(nest, axis, written_len, borrowed.iter().any(moves), &body);
        written_len += (nest.extents[axis] - 1) * nest.steps[axis];
    }
    dispatched(graph, &borrowed, &output, &body, loops.is_compute_bound)
}

/// Whether the loops read each element as its bytes, since the caller's slices are only aligned for
/// those.
fn is_unaligned(place: Place, element: ElementType) -> bool {
    matches!(place, Place::Borrowed { .. }) && element.size() > 1
}

/// The loop over an axis, whose `body` writes within `body_len` elements.
fn one_loop(
    nest: &LoopNest,
    axis: usize,
    body_len: usize,
    needs_index: bool,
    body: &TokenStream,
) -> TokenStream {
    let index = format_ident!("i{axis}");
    let len = count(body_len);
    let has_gaps = nest.steps[axis] != body_len;
    if has_gaps {
        let extent = count(nest.extents[axis]);
        let step = count(nest.steps[axis]);
        return quote! {
            for #index in 0..#extent {
                let output = &mut output[#index * #step..][..#len];
                #body
            }
        };
    }
    let parts = if body_len == 1 {
        quote!(output.iter_mut())
    } else {
        quote!(output.as_chunks_mut::<#len>().0.iter_mut())
    };
    if needs_index {
        quote!(for (#index, output) in #parts.enumerate() { #body })
    } else {
        quote!(for output in #parts { #body })
    }
}

/// Whether an innermost loop of this length is a few vectors, which LLVM unrolls before it
/// vectorizes.
fn is_whole_vectors(len: usize) -> bool {
    len.is_multiple_of(8) && len <= 64
}

pub(super) fn fold(
    graph: &Graph,
    id: NodeId,
    fold: &Fold,
    method: FoldMethod,
    place: Place,
    offset: usize,
) -> LoopCode {
    let input = graph.operands(id)[0];
    let result = graph.ty(id.into());
    let [_, len, inner] = graph.ty(input).sizes_around(fold.axis).each_ref().map(size);
    let scan = fold.scan;
    let folding = || folding(fold, graph.ty(input).element, result.element);
    let mut call = match method {
        FoldMethod::LongSum if scan => quote!(sums::long_running_sums(x0, output, #len, #inner);),
        FoldMethod::LongSum => quote!(sums::long_sums(x0, output, #len, #inner);),
        FoldMethod::InAnyOrder => {
            let folding = folding();
            quote!(#folding.in_any_order(x0, output, #len);)
        }
        FoldMethod::InShortRows => {
            let folding = folding();
            quote!(#folding.in_short_rows(x0, output, #len);)
        }
        FoldMethod::InOrder => {
            let folding = folding();
            quote!(#folding.in_order(x0, output, [#len, #inner], #scan);)
        }
    };
    if graph.ty(input).is_ranged() {
        let [read, written] = [graph.ty(input), result].map(|ty| size(&ty.element_count()));
        call = quote!(let x0 = &x0[..#read]; let output = &mut output[..#written]; #call);
    }
    let input = LoopOperand {
        number: 0,
        value: input,
        place,
        len: graph.ty(input).count(),
    };
    let output = Written {
        value: id.into(),
        offset,
        len: result.count(),
    };
    dispatched(graph, &[input], &output, &call, false)
}

/// The runtime's `Folding` for a fold between these types.
fn folding(fold: &Fold, input: ElementType, result: ElementType) -> TokenStream {
    let closure = |expr: &Expr, from, to, arity: usize| {
        let name = |operand| {
            let is_unused = expr.readings(operand).is_empty();
            let prefix = if is_unused { "_" } else { "" };
            format_ident!("{prefix}x{operand}")
        };
        let names = (0..arity).map(name);
        let ty = stored_type(from);
        let value = stored(expr, to, &|operand, _| {
            (tokens(&format!("x{operand}")), from)
        });
        quote!(|#(#names: #ty),*| #value)
    };
    let number = result.domain().element();
    let load = closure(&Expr::Operand(0), input, number, 1);
    let step = closure(&fold.expr, number, number, 2);
    let store = closure(&Expr::Operand(0), number, result, 1);
    quote!(Folding(#load, #step, #store))
}

/// An operand that the loops know as `x` and its number.
struct LoopOperand {
    number: usize,
    value: Value,
    place: Place,
    len: usize,
}

/// The elements that the loops know as `output`. Inside a border they include gaps.
struct Written {
    value: Value,
    offset: usize,
    len: usize,
}

/// Borrows the operands and the output, and runs `loops` with the best instruction set.
fn dispatched(
    graph: &Graph,
    operands: &[LoopOperand],
    output: &Written,
    loops: &TokenStream,
    is_compute_bound: bool,
) -> LoopCode {
    let array = |value, place, len| {
        let element = graph.ty(value).element;
        let len = count(len);
        if is_unaligned(place, element) {
            let size = count(element.size());
            return quote!([u8; #size], #len);
        }
        let element = stored_type(element);
        quote!(#element, #len)
    };
    let borrows = operands.iter().enumerate().map(|(position, operand)| {
        let name = format_ident!("x{}", operand.number);
        let array = array(operand.value, operand.place, operand.len);
        let position = count(position);
        quote!(let #name = operands.array::<#array>(places[#position]);)
    });
    let array = array(output.value, Place::Arena(output.offset), output.len);
    let rest = if operands.is_empty() {
        quote!(_)
    } else {
        quote!(operands)
    };
    let dispatch = if is_compute_bound {
        quote!(dispatch_widest)
    } else {
        quote!(dispatch)
    };
    LoopCode {
        body: quote! {
            let (output, #rest) = memory.output::<#array>(output);
            #(#borrows)*
            #dispatch(output, #[inline(always)] move |output| { #loops });
        },
        places: operands.iter().map(|operand| operand.place).collect(),
        output: output.offset,
    }
}

/// The index of an operand's current element. `picked` is the index along its picked axis.
fn index(access: &Access, picked: Option<TokenStream>) -> TokenStream {
    let mut added = Vec::new();
    let mut subtracted = Vec::new();
    if let (Some(index), Some(Pick { len, stride })) = (picked, access.pick) {
        let len = count(len);
        added.push(scaled(quote!(int::place(#index, #len)), stride));
    }
    for (axis, &stride) in access.strides.iter().enumerate() {
        let index = format_ident!("i{axis}");
        let term = scaled(quote!(#index), stride.unsigned_abs());
        match stride {
            ..0 => subtracted.push(term),
            0 => {}
            _ => added.push(term),
        }
    }
    if access.offset > 0 || added.is_empty() {
        added.insert(0, access.offset.tokens());
    }
    // In this order no partial sum is negative.
    quote!(#(#added)+* #(- #subtracted)*)
}

fn scaled(term: TokenStream, factor: usize) -> TokenStream {
    if factor == 1 {
        return term;
    }
    let factor = count(factor);
    quote!(#term * #factor)
}
