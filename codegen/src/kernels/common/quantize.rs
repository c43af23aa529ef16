//! Quantizes floats to bytes, with one scale and zero point.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::recognize_quantize;
use nnbake_compiler::ir::{ElementType, NodeId, Value};
use nnbake_runtime::kernels;

use super::map::{flat_byte_map, flat_map_needs};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Quantize {
    node: NodeId,
    input: Value,
    scale: f32,
    zero_point: i32,
    needs: Needs,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let expr = flat_byte_map(site)?;
    let [input] = site.operands[..] else {
        return None;
    };
    if site.graph.ty(input).element != ElementType::F32 {
        return None;
    }
    let (scale, zero_point) = recognize_quantize(expr)?;
    Some(Box::new(Quantize {
        node: site.node,
        input,
        scale,
        zero_point,
        needs: flat_map_needs(site),
    }))
}

impl Kernel for Quantize {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = packer.graph.ty(self.node.into());
        let range = result.element.range();
        Ok(Action::Kernel(
            call!(quantize_f32(kernels::Quantize {
                input: packer.place(self.input),
                output: packer.offset(self.node),
                len: result.count(),
                scale: self.scale,
                zero_point: self.zero_point as i16,
                clamp: [*range.start() as i16, *range.end() as i16],
            }))
            .sized("len", result.element_count()),
        ))
    }
}

descriptor!(Quantize {
    input,
    output,
    len,
    scale,
    zero_point,
    clamp
});
