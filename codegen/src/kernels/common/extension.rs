//! A call of an extension's own kernel.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, NodeId, Op};

use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::{Action, ExtensionCall};

struct Extension {
    node: NodeId,
    /// The element type and the bytes of the working memory that it asks for.
    scratch: Option<(ElementType, usize)>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Extension(call) = site.op else {
        return None;
    };
    let results = Vec::from_iter(site.graph.results(site.node));
    let ports = call.roles(&site.operands, &results).ports;
    let ports = Vec::from_iter(ports.into_iter().map(|port| site.graph.ty(port)));
    Some(Box::new(Extension {
        node: site.node,
        scratch: call.scratch(&ports).ok().flatten(),
    }))
}

impl Kernel for Extension {
    fn needs(&self) -> Needs {
        Needs {
            scratch_bytes: self.scratch.map(|(_, bytes)| bytes),
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let operands = packer.graph.operands(self.node).into_iter();
        let results = packer.graph.results(self.node);
        Ok(Action::Extension(ExtensionCall {
            operands: operands.map(|operand| packer.place(operand)).collect(),
            results: results.map(|result| packer.offset(result)).collect(),
            scratch: self.scratch.map(|(element, _)| (element, packer.scratch())),
        }))
    }
}
