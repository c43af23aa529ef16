//! The discrete Fourier transform, as the sum that defines it.

use std::f64::consts::TAU;

use crate::ir::{Data, Fourier};

/// `len` is the number of samples of the signal.
pub(super) fn fourier(fourier: Fourier, len: usize, input: &Data) -> Data {
    let [read, written] = fourier.row_shapes(len);
    let (sign, divisor) = if fourier.is_inverse {
        (1.0, len as f64)
    } else {
        (-1.0, 1.0)
    };
    let turns = (0..len).map(|step| (sign * TAU * step as f64 / len as f64).sin_cos());
    let turns = Vec::from_iter(turns);

    let mut results = Vec::new();
    for row in input.elements::<f32>().chunks(read.iter().product()) {
        let terms = Vec::from_iter((0..len).map(|index| term(fourier, row, index, len)));
        for frequency in 0..written[0] {
            let mut sum = [0.0; 2];
            for (index, &[real, imaginary]) in terms.iter().enumerate() {
                let (sin, cos) = turns[index * frequency % len];
                sum[0] += real * cos - imaginary * sin;
                sum[1] += real * sin + imaginary * cos;
            }
            let parts = &sum[..written.len()];
            results.extend(parts.iter().map(|part| (part / divisor) as f32));
        }
    }
    Data::new(&results)
}

/// One of the `len` complex numbers that a row stands for.
fn term(fourier: Fourier, row: &[f32], index: usize, len: usize) -> [f64; 2] {
    let mirrored = (len - index) % len;
    let parts = match (fourier.is_real, fourier.is_inverse) {
        (true, false) => [row[index], 0.0],
        (true, true) if index == mirrored => [row[2 * index], 0.0],
        (true, true) if index > mirrored => [row[2 * mirrored], -row[2 * mirrored + 1]],
        _ => [row[2 * index], row[2 * index + 1]],
    };
    parts.map(f64::from)
}
