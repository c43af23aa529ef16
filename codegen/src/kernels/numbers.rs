//! The graph's clamps, zero points and multipliers in the forms that kernels take.

use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::{Bounds, Data, ElementType, Epilogue, LinearLayer, Multiplier};
use nnbake_runtime::kernels::{self, ByteEncoding, ByteRange};

pub fn float_clamp(bounds: Bounds) -> [f32; 2] {
    [bounds.low as f32, bounds.high as f32]
}

/// How much more a value of `element` is than the `i8` with the same meaning.
pub fn unsigned_excess(element: ElementType) -> i32 {
    if element == ElementType::U8 { 128 } else { 0 }
}

/// The zero point is in the range of `element`, as the verifier requires.
pub fn byte_encoding(element: ElementType, zero_point: i32) -> ByteEncoding {
    let flip = if element == ElementType::U8 { 0 } else { 0x80 };
    ByteEncoding {
        flip,
        zero_point: zero_point as i16 + flip,
    }
}

pub fn byte_range(element: ElementType, zero_point: i32, clamp: Bounds) -> ByteRange {
    let signed = |value: i32| (value - unsigned_excess(element)) as i8;
    let Bounds { low, high } = clamp.then(element.range().into());
    ByteRange {
        zero_point: signed(zero_point),
        clamp: [signed(low as i32), signed(high as i32)],
        unsigned: element == ElementType::U8,
    }
}

pub fn runtime_multiplier(Multiplier { mantissa, exponent }: Multiplier) -> kernels::Multiplier {
    kernels::Multiplier { mantissa, exponent }
}

/// How a layer adds its residual, if it has one.
pub fn residual_sum(epilogue: &Epilogue) -> Option<Addition> {
    let formula = epilogue.residual.as_ref()?;
    Some(Addition::read(formula).expect("the verifier recognized it"))
}

/// The elements from one batch's weights to the next one's, or 0 if all images share theirs.
pub fn weight_step(layer: &LinearLayer<'_>) -> usize {
    if layer.batches() > 1 {
        layer.outputs() * layer.depth()
    } else {
        0
    }
}

/// Whether some `i8` fit 4 bits each.
pub fn fit_nibbles(weights: &Data) -> bool {
    const HIGH_HALVES: u64 = 0xF0F0_F0F0_F0F0_F0F0;

    let bytes = weights.bytes();
    let (whole, rest) = bytes.split_at(bytes.len() / 8 * 8);
    // It takes eight at a time, since build scripts are not optimized. Each bit of a byte's high
    // half has to equal the one below it.
    let fit = |&word: &u64| (word ^ (word << 1)) & HIGH_HALVES == 0;
    bytemuck::cast_slice(whole).iter().all(fit) && rest.iter().all(|&byte| fit(&byte.into()))
}
