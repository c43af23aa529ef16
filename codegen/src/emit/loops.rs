//! Prints loop nests and folds as Rust with constant bounds, for the user's compiler to vectorize.

use nnbake_compiler::ir::{ElementType, Expr, Fold, Graph, NodeId, Value};
use nnbake_compiler::nest::{Access, Pick};
use nnbake_runtime::kernels::Place;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::expression::{stored, stored_type};
use super::tokens::{count, tokens};
use crate::descriptor::Descriptor;
use crate::program::{FoldMethod, Loops};

pub(super) fn nest(graph: &Graph, id: NodeId, loops: &Loops) -> TokenStream {
    let &Loops {
        ref nest,
        operands: ref places,
        output: offset,
        is_compute_bound,
    } = loops;
    let is_in_place = |operand: usize| places[operand] == Place::Arena(offset);
    let is_borrowed =
        |&operand: &usize| !nest.expr.readings(operand).is_empty() && !is_in_place(operand);
    let read: Vec<_> = (0..places.len()).filter(is_borrowed).collect();
    let load = |operand: usize, picked| {
        let (name, access) = (format_ident!("x{operand}"), &nest.operands[operand]);
        let index = index(access, picked);
        let own = if nest.extents.is_empty() {
            quote!(output[0])
        } else {
            quote!(*output)
        };
        (
            if is_in_place(operand) {
                own
            } else {
                quote!(#name[#index])
            },
            graph.ty(access.value).element,
        )
    };
    let value = stored(&nest.expr, graph.ty(id.into()).element, &load);
    let mut loops = if nest.extents.is_empty() {
        quote!(output[0] = #value;)
    } else {
        quote!(*output = #value;)
    };
    let mut inner_len = 1;
    for (axis, (&extent, &step)) in nest.extents.iter().zip(&nest.steps).enumerate().rev() {
        let (index, len) = (format_ident!("i{axis}"), count(inner_len));
        let parts = if inner_len == 1 {
            quote!(output.iter_mut())
        } else {
            quote!(output.as_chunks_mut::<#len>().0.iter_mut())
        };
        if axis + 2 == nest.extents.len() && is_whole_vectors(inner_len) {
            loops = quote!(keep_scalar(); #loops);
        }
        loops = if step != inner_len {
            let (extent, step) = (count(extent), count(step));
            quote!(for #index in 0..#extent { let output = &mut output[#index * #step..][..#len]; #loops })
        } else if read
            .iter()
            .any(|&operand| nest.operands[operand].strides[axis] != 0)
        {
            quote!(for (#index, output) in #parts.enumerate() { #loops })
        } else {
            quote!(for output in #parts { #loops })
        };
        inner_len += (extent - 1) * step;
    }
    let operands: Vec<_> = read
        .iter()
        .map(|&index| (index, nest.operands[index].value, places[index]))
        .collect();
    around(
        graph,
        id,
        &operands,
        (offset, inner_len),
        &loops,
        is_compute_bound,
    )
}

/// Whether an innermost loop of this length is a few vectors, which LLVM unrolls before it vectorizes.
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
) -> TokenStream {
    let input = graph.operands(id)[0];
    let result = graph.ty(id.into());
    let [_, len, inner] = graph.ty(input).around(fold.axis).map(count);
    let scan = fold.scan;
    let folding = || folding(fold, graph.ty(input).element, result.element);
    let call = match method {
        FoldMethod::LongSum if scan => quote!(sums::long_running_sums(x0, output, #len, #inner);),
        FoldMethod::LongSum => quote!(sums::long_sums(x0, output, #len, #inner);),
        FoldMethod::InAnyOrder => {
            let folding = folding();
            quote!(#folding.in_any_order(x0, output, #len);)
        }
        FoldMethod::InOrder => {
            let folding = folding();
            quote!(#folding.in_order(x0, output, [#len, #inner], #scan);)
        }
    };
    around(
        graph,
        id,
        &[(0, input, place)],
        (offset, result.count()),
        &call,
        false,
    )
}

/// The runtime's `Folding` for a fold between these types.
fn folding(fold: &Fold, input: ElementType, result: ElementType) -> TokenStream {
    let closure = |expr: &Expr, from, to, arity: usize| {
        let name = |operand| {
            format_ident!(
                "{}x{operand}",
                if expr.readings(operand).is_empty() {
                    "_"
                } else {
                    ""
                }
            )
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

/// Borrows `len` elements as `output`, and each numbered operand for `loops`.
fn around(
    graph: &Graph,
    id: NodeId,
    operands: &[(usize, Value, Place)],
    (offset, len): (usize, usize),
    loops: &TokenStream,
    is_compute_bound: bool,
) -> TokenStream {
    let array = |value, len| {
        let (element, len) = (stored_type(graph.ty(value).element), count(len));
        quote!(#element, #len)
    };
    let borrows = operands.iter().map(|&(index, value, place)| {
        let (name, array, place) = (
            format_ident!("x{index}"),
            array(value, graph.ty(value).count()),
            place.tokens(),
        );
        quote!(let #name = operands.array::<#array>(#place);)
    });
    let (array, offset) = (array(id.into(), len), count(offset));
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
    quote! {
        let (output, #rest) = memory.output::<#array>(#offset);
        #(#borrows)*
        #dispatch(output, #[inline(always)] move |output| { #loops });
    }
}

/// What is subtracted comes last, so that no partial sum is negative.
fn index(access: &Access, picked: Option<TokenStream>) -> TokenStream {
    let scaled = |term: TokenStream, factor: usize| {
        let literal = count(factor);
        if factor == 1 {
            term
        } else {
            quote!(#term * #literal)
        }
    };
    let along = |sign: isize| {
        let axes = access
            .strides
            .iter()
            .enumerate()
            .filter(move |(_, stride)| stride.signum() == sign);
        axes.map(move |(axis, stride)| scaled(tokens(&format!("i{axis}")), stride.unsigned_abs()))
    };
    let picked = picked
        .zip(access.pick)
        .map(|(index, Pick { len, stride })| {
            let len = count(len);
            scaled(quote!(int::place(#index, #len)), stride)
        });
    let mut added: Vec<_> = picked.into_iter().chain(along(1)).collect();
    if access.offset > 0 || added.is_empty() {
        added.insert(0, access.offset.tokens());
    }
    let subtracted = along(-1);
    quote!(#(#added)+* #(- #subtracted)*)
}
