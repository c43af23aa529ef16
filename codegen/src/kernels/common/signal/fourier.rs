//! Fourier transforms of integers, and their tables.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, IntegerFourier, NodeId, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::Kernel;
use crate::kernels::packer::Packer;
use crate::program::Action;

pub struct Fourier {
    pub node: NodeId,
    pub input: Value,
    pub kind: IntegerFourier,
}

impl Fourier {
    /// In the order in which the stages of these `radices` read them.
    fn twiddles(&self, element: ElementType, radices: &[u8], points: usize) -> Vec<[i32; 2]> {
        let turn = |index, len| self.kind.twiddle(element, index * (points / len), points);
        let mut twiddles = Vec::new();
        let mut part_len = 1;
        for radix in radices.iter().copied().map(usize::from) {
            if radix % 2 == 1 {
                twiddles.extend((1..=radix / 2).map(|index| turn(index, radix)));
            }
            for bin in 0..part_len {
                twiddles.extend((1..radix).map(|part| turn(part * bin, part_len * radix)));
            }
            part_len *= radix;
        }
        twiddles
    }
}

/// The index of a point with its digits reversed. The radix of the lowest comes first.
fn position(mut index: usize, radices: &[usize]) -> u16 {
    let mut reversed = 0;
    for radix in radices {
        reversed = reversed * radix + index % radix;
        index /= radix;
    }
    reversed as u16
}

impl Kernel for Fourier {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let input = packer.graph.ty(self.input);
        let result = packer.graph.ty(self.node.into());
        let element = input.element;
        let len = self.kind.signal_len(&input.shape, &result.shape);
        let points = len / 2;

        let last_first = IntegerFourier::radices(len)?;
        let positions = Vec::from_iter((0..points).map(|index| position(index, &last_first)));
        let radices = Vec::from_iter(last_first.iter().rev().map(|&radix| radix as u8));
        let untangling = (1..=points / 2).map(|bin| self.kind.untangling(element, bin, points));
        let factors = [
            self.twiddles(element, &radices, points),
            untangling.collect(),
        ];
        let [twiddles, untangling] = factors.map(|table| {
            if element == ElementType::I32 {
                return packer.store_entries(&table);
            }
            let narrowed = table.iter().map(|factor| factor.map(|part| part as i16));
            packer.store_entries(&Vec::from_iter(narrowed))
        });

        let layer = kernels::IntegerFourier {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            // A spectrum has more numbers than its signal.
            rows: input.count().min(result.count()) / len,
            positions: packer.store_entries(&positions),
            radices: packer.store_entries(&radices),
            twiddles,
            untangling,
        };
        Ok(Action::Kernel(match (self.kind.is_inverse, element) {
            (false, ElementType::I16) => call!(rfft_i16(layer)),
            (false, _) => call!(rfft_i32(layer)),
            (true, ElementType::I16) => call!(irfft_i16(layer)),
            (true, _) => call!(irfft_i32(layer)),
        }))
    }
}

descriptor!(IntegerFourier {
    input,
    output,
    rows,
    positions,
    radices,
    twiddles,
    untangling
});
