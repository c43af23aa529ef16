//! Measures the CPU's peak rate of multiply-adds, to compare layers with.

use core::hint::black_box;

use super::{LANES, Registers, Simd, SimdTask, run};

const ITERATIONS: usize = 4096;

/// Multiplies floats or bytes in registers, and returns how many products that were.
#[inline] // So only a program that calls it compiles it.
pub fn peak(is_float: bool) -> usize {
    let mut products = 0;
    run(Peak {
        is_float,
        products: &mut products,
    });
    products
}

struct Peak<'a> {
    is_float: bool,
    products: &'a mut usize,
}

impl SimdTask for Peak<'_> {
    const USES_DOT: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        // Enough sums to hide the latency, and no more than the registers hold.
        let vectors = match S::REGISTERS {
            Registers::Many => spin::<S, 8, 2>(simd, self.is_float),
            Registers::Few => spin::<S, 5, 1>(simd, self.is_float),
            _ => spin::<S, 2, 1>(simd, self.is_float),
        };
        *self.products = vectors * LANES * if self.is_float { 1 } else { 4 };
    }
}

/// Returns the number of vector operations.
#[cfg_attr(optimized, inline(always))]
fn spin<S: Simd, const HEIGHT: usize, const WIDTH: usize>(simd: S, is_float: bool) -> usize {
    // Only scalars pass through `black_box`, since sums that did would be kept in memory.
    let factor = simd.splat(black_box(0));
    let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
    unrolled!(row < HEIGHT => unrolled!(column < WIDTH => {
        sums[row][column] = simd.splat(black_box(0));
    }));
    if is_float {
        for _ in 0..ITERATIONS {
            unrolled!(row < HEIGHT => unrolled!(column < WIDTH => {
                sums[row][column] = simd.multiply_add(sums[row][column], factor, factor);
            }));
        }
    } else {
        // Each row loads its own input, so that no product is shared or hoisted out of the loop.
        let inputs = [simd.input_quads(factor); HEIGHT];
        let mut weights = [simd.weight_quads(factor); WIDTH];
        unrolled!(column < WIDTH => weights[column] = simd.weight_quads(simd.splat(black_box(0))));
        for _ in 0..ITERATIONS {
            let inputs = black_box(&inputs);
            unrolled!(row < HEIGHT => unrolled!(column < WIDTH => {
                sums[row][column] = simd.dot_quads(sums[row][column], inputs[row], weights[column]);
            }));
        }
    }
    let mut total = factor;
    unrolled!(row < HEIGHT => unrolled!(column < WIDTH => {
        total = simd.add_floats(total, sums[row][column]);
    }));
    black_box(total);
    ITERATIONS * HEIGHT * WIDTH
}
