//! Attention over floats.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, NodeId, Op, Size, Value};
use nnbake_runtime::kernels::{self, Causal, Guard, Matrices};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Call, Descriptor, call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

const _: () = assert!(ir::Attention::HIDDEN == kernels::Attention::HIDDEN);

/// The descriptor's field for each operand.
const OPERAND_FIELDS: [&str; 4] = ["queries", "keys", "values", "mask"];

struct Attention<'a> {
    node: NodeId,
    attention: &'a ir::Attention,
    operands: Vec<Value>,
}

/// Whether the kernel's buffer holds a panel of its queries and their results.
pub fn suits(attention: &ir::Attention) -> bool {
    attention.depth + attention.value_depth <= kernels::Attention::MAX_DEPTHS
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Attention(attention) = site.op else {
        return None;
    };
    if !suits(attention) {
        return None;
    }
    Some(Box::new(Attention {
        node: site.node,
        attention,
        operands: site.operands.clone(),
    }))
}

impl Kernel for Attention<'_> {
    fn needs(&self) -> Needs {
        Needs {
            reads_borrowed: true,
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let attention = self.attention;
        let mut batch = [1; ir::Attention::MAX_BATCH_AXES];
        for (extent, size) in batch[self.spare_axes()..].iter_mut().zip(&attention.batch) {
            *extent = size.extent();
        }
        let has_mask = self.operands.len() > ir::Attention::MASK;
        let call = call!(attention_f32(kernels::Attention {
            queries: self.matrices(ir::Attention::QUERIES, packer),
            keys: self.matrices(ir::Attention::KEYS, packer),
            values: self.matrices(ir::Attention::VALUES, packer),
            mask: has_mask.then(|| self.matrices(ir::Attention::MASK, packer)),
            output: packer.offset(self.node),
            batch,
            query_axis: self.spare_axes() + attention.query_axis,
            query_count: attention.queries.extent(),
            key_count: attention.keys.extent(),
            depth: attention.depth,
            value_depth: attention.value_depth,
            scale: attention.scale,
            causal: self.causal().map(|(ahead, behind)| Causal {
                ahead: ahead.extent(),
                behind
            }),
            saturates: attention.saturates,
            guard: match attention.guard {
                ir::Guard::None => Guard::None,
                ir::Guard::Hidden => Guard::Hidden,
                ir::Guard::Nan => Guard::Nan,
            },
        }));
        Ok(Action::Kernel(self.with_sizes(call)))
    }
}

impl Attention<'_> {
    /// The kernel's batch starts with so many axes of size 1.
    fn spare_axes(&self) -> usize {
        ir::Attention::MAX_BATCH_AXES - self.attention.batch.len()
    }

    fn matrices(&self, operand: usize, packer: &mut Packer<'_>) -> Matrices {
        let read = &self.attention.reads[operand];
        let mut strides = [0; _];
        for (extent, stride) in strides[self.spare_axes()..].iter_mut().zip(&read.strides) {
            *extent = stride.extent();
        }
        Matrices {
            place: packer.place(self.operands[operand]),
            offset: read.offset.extent(),
            strides,
        }
    }

    /// The causal shift as a difference of two numbers that are never negative.
    fn causal(&self) -> Option<(Size, usize)> {
        let shift = self.attention.causal.as_ref()?;
        let [least, _] = shift.bounds();
        let behind = least.min(0).unsigned_abs() as usize;
        Some((shift + behind, behind))
    }

    /// Names the fields that each run works out.
    fn with_sizes(&self, call: Call) -> Call {
        let attention = self.attention;
        let mut call = call
            .sized("query_count", attention.queries.clone())
            .sized("key_count", attention.keys.clone());
        for (axis, size) in (self.spare_axes()..).zip(&attention.batch) {
            call = call.sized(&format!("batch[{axis}]"), size.clone());
        }
        for (field, read) in OPERAND_FIELDS.into_iter().zip(&attention.reads) {
            call = call.sized(&format!("{field}.offset"), read.offset.clone());
            for (axis, stride) in (self.spare_axes()..).zip(&read.strides) {
                call = call.sized(&format!("{field}.strides[{axis}]"), stride.clone());
            }
        }
        match self.causal() {
            Some((ahead, _)) => call.sized("causal.ahead", ahead),
            None => call,
        }
    }
}

descriptor!(Attention {
    queries,
    keys,
    values,
    mask,
    output,
    batch,
    query_axis,
    query_count,
    key_count,
    depth,
    value_depth,
    scale,
    causal,
    saturates,
    guard
});
descriptor!(Matrices {
    place,
    offset,
    strides
});
descriptor!(Causal { ahead, behind });

impl Descriptor for Guard {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::None => quote!(Guard::None),
            Self::Hidden => quote!(Guard::Hidden),
            Self::Nan => quote!(Guard::Nan),
        }
    }
}
