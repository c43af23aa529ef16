//! A GELU that no layer has taken into its step. Its kernel is much faster than a generated loop.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, NodeId, Value};
use nnbake_runtime::kernels::{self, Activation};

use super::activation::spelled_by;
use crate::descriptor::{call, descriptor};
use crate::kernels::common::map::flat_map_needs;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct LoneActivation {
    node: NodeId,
    input: Value,
    function: Activation,
    needs: Needs,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let expr = site.op.as_map()?;
    let [input] = site.operands[..] else {
        return None;
    };
    if [site.graph.ty(input).element, site.result.element] != [ElementType::F32; 2] {
        return None;
    }
    let is_gelu = |function: &_| matches!(function, Activation::Gelu | Activation::TanhGelu);
    let function = spelled_by(&expr.canonical()).filter(is_gelu)?;
    Some(Box::new(LoneActivation {
        node: site.node,
        input,
        function,
        needs: flat_map_needs(site),
    }))
}

impl Kernel for LoneActivation {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let len = packer.graph.ty(self.input).element_count();
        let layer = kernels::LoneActivation {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            len: len.extent(),
            function: self.function,
        };
        Ok(Action::Kernel(
            call!(activation_f32(layer)).sized("len", len),
        ))
    }
}

descriptor!(LoneActivation {
    input,
    output,
    len,
    function
});
