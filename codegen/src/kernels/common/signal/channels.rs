//! The channels of a filter bank: their sums, and the roots of those.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::Kernel;
use crate::kernels::packer::Packer;
use crate::program::Action;

pub struct FilterBank<'a> {
    pub node: NodeId,
    pub input: Value,
    pub weights: Value,
    pub starts: &'a [usize],
    pub lengths: &'a [usize],
}

impl Kernel for FilterBank<'_> {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let bands = self.starts.iter().zip(self.lengths);
        let bands = Vec::from_iter(bands.map(|(&start, &len)| [start as u32, len as u32]));
        Ok(Action::Kernel(call!(filter_bank(kernels::FilterBank {
            input: packer.place(self.input),
            bins: packer.graph.ty(self.input).count(),
            weights: packer.place(self.weights),
            taps: packer.graph.ty(self.weights).count(),
            bands: packer.store_entries(&bands),
            output: packer.offset(self.node),
        }))))
    }
}

pub struct SquareRoots {
    pub node: NodeId,
    pub input: Value,
}

impl Kernel for SquareRoots {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Kernel(call!(square_roots(kernels::SquareRoots {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            len: packer.graph.ty(self.input).count(),
        }))))
    }
}

descriptor!(FilterBank {
    input,
    bins,
    weights,
    taps,
    bands,
    output
});
descriptor!(SquareRoots { input, output, len });
