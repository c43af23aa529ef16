//! The steps of an audio front end.

use super::integer_fourier::integer_fourier;
use crate::ir::{Data, Signal, TensorType};

/// `input` is the type of the first operand.
pub(super) fn signal(
    signal: &Signal,
    operands: &[&Data],
    input: &TensorType,
    result: &TensorType,
) -> Data {
    match signal {
        Signal::Fourier(fourier) => {
            let len = fourier.signal_len(&input.shape, &result.shape);
            integer_fourier(*fourier, input.element, len, operands[0])
        }
        Signal::FilterBank { starts, lengths } => {
            let bins = operands[0].elements::<u32>();
            let mut weights = operands[1].elements::<i32>().iter();
            let band_sum = |(&start, &len): (&usize, &usize)| {
                let taps = bins[start..][..len].iter().zip(&mut weights);
                let products = taps.map(|(&bin, &weight)| i128::from(bin) * i128::from(weight));
                products.sum::<i128>() as i64
            };
            Data::new(&Vec::from_iter(starts.iter().zip(lengths).map(band_sum)))
        }
        Signal::SquareRoot => {
            let squares = operands[0].elements::<u64>().iter().copied();
            Data::new(&Vec::from_iter(squares.map(square_root)))
        }
    }
}

fn square_root(square: u64) -> u32 {
    let nearest = (4 * u128::from(square)).isqrt().div_ceil(2);
    let greatest = if square >> 32 == 0 {
        u16::MAX.into()
    } else {
        u32::MAX
    };
    nearest.min(greatest.into()) as u32
}
