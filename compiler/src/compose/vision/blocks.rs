//! Adds up blocks that overlap in an image, which reverses the copying out of a window's patches.

use super::{AxisTaps, AxisWindow};
use crate::Result;
use crate::compose::Composer;
use crate::error::ensure;
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::I32;
use crate::ir::{Size, TensorType, Value, dense_strides};
use crate::limits::table_len;

impl Composer {
    /// From `[images, taps * positions]` to `[images, ..image]`. Each pixel gathers the taps that land
    /// on it.
    pub fn overlap_blocks(
        &mut self,
        blocks: Value,
        window: &[AxisWindow],
        image: &[usize],
    ) -> Result<Value> {
        let [images, len] = self.ty(blocks).axis_sizes()?;
        let mut positions = Vec::new();
        for (&axis, &extent) in window.iter().zip(image) {
            positions.push(self.positions(axis, &extent.into())?.extent());
        }
        let split = Vec::from_iter(window.iter().map(|axis| axis.size).chain(positions.clone()));
        ensure!(
            len == Size::from(TensorType::new(I32, &split).count().min(i32::MAX as usize)),
            "its input does not have a block for each of the {positions:?} positions"
        );
        let pitches = dense_strides(&split);

        let mut axes = Vec::new();
        for (index, &axis) in window.iter().enumerate() {
            let pitches = [pitches[index], pitches[window.len() + index]];
            let landed = landing_taps(axis, positions[index], image[index], pitches)?;
            let mut shape = vec![1; 1 + image.len()];
            shape[0] = landed.len() / image[index];
            shape[1 + index] = image[index];
            axes.push(AxisTaps {
                offsets: self.constant(I32, &shape, &landed)?,
                weights: None,
                has_gaps: landed.contains(&-1),
            });
        }
        let mut shape = sizes![images, len];
        shape.resize(1 + image.len(), Size::ONE);
        let source = self.reshape(blocks, shape)?;
        self.combine_taps(source, 1, &axes, Add)
    }
}

/// Rows of `len` offsets: of the first tap that lands on each pixel, of the second, and so on, or -1
/// for none. An offset is a tap's number and its position, each times its pitch.
fn landing_taps(
    window: AxisWindow,
    positions: usize,
    len: usize,
    [tap_pitch, position_pitch]: [usize; 2],
) -> Result<Vec<i32>> {
    table_len(positions * window.size)?;
    let mut counts = vec![0; table_len(len)?];
    let mut offsets = vec![-1; len];
    for tap in 0..window.size {
        for position in 0..positions {
            let padded = position * window.stride + tap * window.dilation;
            let pixel = padded.wrapping_sub(window.padding[0]);
            let Some(count) = counts.get_mut(pixel) else {
                continue;
            };
            let row = *count * len;
            if row == offsets.len() {
                offsets.resize(table_len(row + len)?, -1);
            }
            offsets[row + pixel] = (tap * tap_pitch + position * position_pitch) as i32;
            *count += 1;
        }
    }
    Ok(offsets)
}
