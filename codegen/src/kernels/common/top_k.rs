//! The indices of each row's greatest elements.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct TopK {
    node: NodeId,
    input: Value,
    rows: usize,
    len: usize,
    k: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::TopK = site.op else { return None };
    let input = site.operands[0];
    let ty = site.graph.ty(input);
    let [rows, len, _] = ty.around(ty.shape.len() - 1);
    Some(Box::new(TopK {
        node: site.node,
        input,
        rows,
        len,
        k: site.result.count() / rows,
    }))
}

impl Kernel for TopK {
    fn needs(&self) -> Needs {
        Needs {
            scratch_bytes: Some(kernels::TopK::scratch_bytes(self.len, self.k)),
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = kernels::TopK {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            scratch: packer.scratch().start,
            rows: self.rows,
            len: self.len,
            k: self.k,
        };
        let ty = packer.graph.ty(self.input);
        let call = match ty.element {
            ElementType::I8 => call!(top_k_i8(layer)),
            ElementType::U8 => call!(top_k_u8(layer)),
            ElementType::I16 => call!(top_k_i16(layer)),
            ElementType::I32 => call!(top_k_i32(layer)),
            ElementType::I64 => call!(top_k_i64(layer)),
            ElementType::F64 => call!(top_k_f64(layer)),
            _ => call!(top_k_f32(layer)),
        };
        let [rows, len, _] = ty.sizes_around(ty.shape.len() - 1);
        let k = packer.graph.ty(self.node.into()).size(ty.shape.len() - 1);
        Ok(Action::Kernel(
            call.sized("rows", rows).sized("len", len).sized("k", k),
        ))
    }
}

descriptor!(TopK {
    input,
    output,
    scratch,
    rows,
    len,
    k
});
