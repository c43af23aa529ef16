//! The steps of an audio front end.

mod channels;
mod fourier;

use nnbake_compiler::ir::{Op, Signal};

use crate::kernels::kernel::{Selected, Site};

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Signal(signal) = site.op else {
        return None;
    };
    let node = site.node;
    let input = site.operands[0];
    Some(match signal {
        &Signal::Fourier(kind) => Box::new(fourier::Fourier { node, input, kind }),
        Signal::FilterBank { starts, lengths } => Box::new(channels::FilterBank {
            node,
            input,
            weights: site.operands[1],
            starts,
            lengths,
        }),
        Signal::SquareRoot => Box::new(channels::SquareRoots { node, input }),
    })
}
