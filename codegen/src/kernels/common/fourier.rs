//! Fourier transforms, and their tables of factors.

use std::f64::consts::TAU;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, NodeId, Op, Size, Value};
use nnbake_runtime::kernels::{self, FOURIER_LANES, MAX_FOURIER_RADIX};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// Past this length, the buffers for a vector of rows would take more than 8 MiB.
const MAX_LEN_IN_LANES: usize = 1 << 16;

/// Its real and its imaginary part.
type Complex = [f64; 2];

struct Fourier {
    node: NodeId,
    input: Value,
    kind: ir::Fourier,
    rows: Size,
    len: usize,
    /// The length of the complex transform.
    points: usize,
    /// The length that the stages run on: that one, or that of its convolution.
    roots: usize,
    lanes: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Fourier(kind) = *site.op else {
        return None;
    };
    let input = site.operands[0];
    let ty = site.graph.ty(input);
    let [rows, ..] = ty.sizes_around(ty.shape.len() - kind.operand_axes());
    let len = kind.signal_len(ty, site.result);
    let points = kernels::Fourier::points(len, kind.is_real);
    let roots = if has_small_factors(points) {
        points
    } else {
        (2 * points - 1).next_power_of_two()
    };
    let takes_lanes = !site.target.is_compact()
        && !site.target.wants_smallest_arena()
        && rows.extent() > 2
        && roots <= MAX_LEN_IN_LANES;
    Some(Box::new(Fourier {
        node: site.node,
        input,
        kind,
        rows,
        len,
        points,
        roots,
        lanes: if takes_lanes { FOURIER_LANES } else { 1 },
    }))
}

fn has_small_factors(mut len: usize) -> bool {
    for factor in 2..=MAX_FOURIER_RADIX {
        while len.is_multiple_of(factor) {
            len /= factor;
        }
    }
    len == 1
}

impl Kernel for Fourier {
    fn needs(&self) -> Needs {
        let floats = kernels::Fourier::scratch_floats(self.roots, self.lanes);
        Needs {
            scratch_bytes: Some(floats * size_of::<f32>()),
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let roots = Vec::from_iter((0..self.roots).map(|k| root(k, self.roots)));
        let mut untangling = Vec::new();
        if self.points < self.len {
            // A quarter turn more is the factor of -i.
            untangling.extend((0..=self.len / 4).map(|k| root(4 * k + self.len, 4 * self.len)));
        }
        let mut chirp = Vec::new();
        let mut filter = Vec::new();
        if self.points < self.roots {
            let period = 2 * self.points as u64;
            let square = |k: u64| (k * k % period) as usize;
            chirp.extend((0..self.points as u64).map(|k| root(square(k), 2 * self.points)));
            filter = convolution_filter(&chirp, &roots);
        }

        let [roots, untangling, chirp, filter] = [roots, untangling, chirp, filter].map(|table| {
            let narrowed = table
                .iter()
                .map(|&[real, imaginary]| [real as f32, imaginary as f32]);
            packer.store_entries(&Vec::from_iter(narrowed))
        });
        let layer = kernels::Fourier {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            scratch: packer.scratch().start,
            rows: self.rows.extent(),
            len: self.len,
            is_inverse: self.kind.is_inverse,
            is_real: self.kind.is_real,
            roots,
            untangling,
            chirp,
            filter,
        };
        let call = if self.lanes == 1 {
            call!(fourier_f32(layer))
        } else {
            call!(fourier_lanes_f32(layer))
        };
        Ok(Action::Kernel(call.sized("rows", self.rows.clone())))
    }
}

/// `exp(-2πik / n)`. Whole quarter turns are exact.
fn root(k: usize, n: usize) -> Complex {
    let (sin, cos) = (TAU * (4 * k % n) as f64 / (4 * n) as f64).sin_cos();
    match 4 * k / n % 4 {
        0 => [cos, -sin],
        1 => [-sin, -cos],
        2 => [-cos, sin],
        _ => [sin, cos],
    }
}

/// The spectrum of the conjugate chirp, which goes both ways from index 0, over its length.
fn convolution_filter(chirp: &[Complex], roots: &[Complex]) -> Vec<Complex> {
    let len = roots.len();
    let mut bins = vec![[0.0; 2]; len];
    for (index, [real, imaginary]) in chirp.iter().enumerate() {
        bins[index] = [real / len as f64, -imaginary / len as f64];
        bins[(len - index) % len] = bins[index];
    }
    // Stages of radix 2, which leave the bits of each index reversed.
    let mut half = len / 2;
    while half > 0 {
        for block in bins.chunks_mut(2 * half) {
            for index in 0..half {
                let [a, b] = block[index];
                let [c, d] = block[index + half];
                let [cos, sin] = roots[index * (len / 2 / half)];
                block[index] = [a + c, b + d];
                block[index + half] =
                    [(a - c) * cos - (b - d) * sin, (a - c) * sin + (b - d) * cos];
            }
        }
        half /= 2;
    }
    let reversed = |index: usize| index.reverse_bits() >> (usize::BITS - len.ilog2());
    (0..len).map(|index| bins[reversed(index)]).collect()
}

descriptor!(Fourier {
    input,
    output,
    scratch,
    rows,
    len,
    is_inverse,
    is_real,
    roots,
    untangling,
    chirp,
    filter
});
