//! Convolutions over two axes whose weights arrive at run time. The convolution kernels need theirs
//! packed, so these are products, or maps if each group has one channel.

use super::Convolution;
use super::taps::{Combination, tap_offset, unless_gap};
use super::window::PaddedTap;
use crate::Result;
use crate::compose::{Composer, ProductKind, ProductOperands, StridedAxis, x};
use crate::error::ensure_supported;
use crate::ir::BinaryOp::{Add, Min};
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Expr, Size, Trips, Value};

impl Composer {
    pub(super) fn convolve_computed(
        &mut self,
        mut operands: ProductOperands,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        let has_floats = self.element(operands.input) == F32;
        ensure_supported!(
            !has_floats || self.element(operands.weights) == F32,
            "hybrid weights must be constant"
        );
        ensure_supported!(
            has_floats || conv.groups == 1 || conv.format.element == I32,
            "with groups, its quantized weights and its bias must be constant"
        );
        if conv.groups == 1 {
            return self.multiply_patches(operands, conv);
        }
        // A batched product has one bias for all of its batches.
        let bias = operands.bias.take();
        let sums = if has_floats && self.shape(operands.weights)[3] == 1 {
            self.correlate_channels(operands, conv)?
        } else {
            self.multiply_patches(operands, conv)?
        };
        let Some(bias) = bias else { return Ok(sums) };
        let bias = self.reshape(bias, [self.ty(bias).count()])?;
        self.map_f32(&[sums, bias], x(0) + x(1))
    }

    /// A depthwise convolution, with the channels innermost.
    fn correlate_channels(
        &mut self,
        operands: ProductOperands,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        let image = &self.sizes(operands.input)[1..3];
        let [outputs, rows, columns, _] = self.ty(operands.weights).dimensions()?;
        let multiplier = outputs / conv.groups;
        let filter = self.shuffle(
            operands.weights,
            [outputs, rows * columns],
            &[1, 0],
            [rows * columns, conv.groups, multiplier],
        )?;
        let mut picked = vec![
            self.pixel_rows(operands.input, &sizes![conv.groups, 1])?,
            filter,
        ];
        picked.extend(self.pixel_offsets(image, conv.window, 2, PaddedTap::Skipped)?);
        let has_gaps = Vec::from_iter(conv.window.iter().map(|axis| axis.padding != [0; 2]));
        let term = |tap: &[Expr]| {
            let weight = Expr::pick(1, 0, tap[0].clone() * columns as i32 + tap[1].clone());
            let pixel = Expr::pick(0, 1, tap_offset(2, tap));
            unless_gap(pixel * weight, 2, tap, &has_gaps)
        };
        let sum = Combination {
            op: Add,
            element: F32,
        };
        let sums = self.fold_taps(&picked, &[rows, columns], sum, &term)?;
        self.reshape(sums, [&self.sizes(sums)[..3], &[outputs.into()]].concat())
    }

    /// Copies the *patch* under each position of the window into a row, and multiplies those by the
    /// weights. A large image goes through a loop, a band at a time.
    fn multiply_patches(
        &mut self,
        mut operands: ProductOperands,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        let positions = self.all_positions(operands.input, conv.window)?;
        let filter = self.ty(operands.weights);
        let outputs = filter.shape[0];
        let depth = filter.count() / outputs;
        operands.weights = match conv.groups {
            1 => self.reshape_weights(operands.weights, &[outputs, depth])?,
            groups => self.reshape(operands.weights, [groups, outputs / groups, depth])?,
        };
        operands.input = self.padded_for(operands.input, conv.window)?;
        // A signal is an image of one row, so its bands are of columns.
        let axis = usize::from(positions[0].is(1));
        let Some(band_len) = self.band_len(operands, conv, &positions, axis) else {
            return self.multiply_band(operands, conv);
        };

        let window = conv.window[axis];
        let bands = positions[axis].extent().div_ceil(band_len);
        let starts = (0..bands).map(|band| (band * band_len * window.stride) as i32);
        let starts = self.table(starts, 0)?;
        let read_len = (band_len - 1) * window.stride + window.span();
        let offsets = self.count_up_to(&read_len.into(), 2 - axis)?;
        let padded = self.ty(operands.input);
        let mut open = self.open_loop(Trips::forward(bands));
        let start = self.scan_slices(&mut open, starts)?;
        // What the last band computes past the end is cut off.
        let last = padded.shape[1 + axis] as i32 - 1;
        let picked = Expr::pick(0, 1 + axis, (x(1) + x(2)).with(Min, last));
        let band = self.map(&[operands.input, offsets, start], picked, padded.element)?;
        operands.input = self.with_quantization(band, padded.quantization.clone())?;
        open.stacked.push(self.multiply_band(operands, conv)?);
        let stacked = self.close_loop(open)?.stacked[0];
        let images = self.transpose(stacked, &[1, 0, 2, 3, 4])?;
        let mut shape = sizes![padded.size(0), &positions[0], &positions[1], outputs];
        shape[1 + axis] = (bands * band_len).into();
        let images = self.reshape(images, shape)?;
        self.part(images, 1 + axis, &Size::ZERO, &positions[axis])
    }

    /// The positions along `axis` in each band, or `None` if one band is all.
    fn band_len(
        &self,
        operands: ProductOperands,
        conv: Convolution<'_>,
        positions: &[Size],
        axis: usize,
    ) -> Option<usize> {
        /// Patches of this size stay in the cache.
        const BAND_BYTES: usize = 1 << 19;
        /// Each band packs the weights again, which so many pixels pay for.
        const MIN_PIXELS: usize = 256;

        let input = self.graph.ty(operands.input);
        if positions[axis].is_ranged() || conv.window.iter().all(|axis| axis.size == 1) {
            return None;
        }
        let len = positions[axis].extent();
        let line_pixels = input.shape[0].saturating_mul(positions[1 - axis].extent());
        let taps = conv.window[0].size * conv.window[1].size;
        let patch_bytes = taps * input.shape[3] * input.element.size();
        let pixels = MIN_PIXELS.max(BAND_BYTES / patch_bytes);
        let bands = len / pixels.div_ceil(line_pixels);
        (bands > 1).then(|| len.div_ceil(bands))
    }

    /// The input has its padding, and the weights are a matrix for each group.
    fn multiply_band(
        &mut self,
        mut operands: ProductOperands,
        conv: Convolution<'_>,
    ) -> Result<Value> {
        let own = self.axes(operands.input);
        let group_channels = own[3].extent.extent() / conv.groups;
        let [rows, vertical_taps] = self.slid_along(&own[1], conv.window[0])?;
        let [columns, horizontal_taps] = self.slid_along(&own[2], conv.window[1])?;
        let mut shape = sizes![&own[0].extent, &rows.extent, &columns.extent];
        let pixels = Size::product(&shape);
        let axes = [
            StridedAxis::new(conv.groups, group_channels),
            own[0].clone(),
            rows,
            columns,
            vertical_taps,
            horizontal_taps,
            StridedAxis::new(group_channels, 1),
        ];
        let filter = self.shape(operands.weights);
        let [outputs, depth] = *filter.last_chunk().expect("the weights are matrices");
        let all_rows = &pixels * conv.groups;
        operands.input = self.view(operands.input, 0, &axes, sizes![&all_rows, depth])?;
        let sums_shape = sizes![all_rows, outputs].into();
        let sums = self.layer(ProductKind::MatMul, operands, sums_shape, conv)?;
        shape.push((conv.groups * outputs).into());
        self.shuffle(
            sums,
            sizes![conv.groups, pixels, outputs],
            &[1, 0, 2],
            shape,
        )
    }
}
