//! The weights of `DynamicQuantizeLSTM`, which quantizes what it multiplies by them.

use crate::Result;
use crate::compose::{Bytes, Composer};
use crate::error::ensure;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::ir::Value;

/// Puts the rows of all gates in another order.
pub(super) type Reorder<'a> = &'a dyn Fn(&mut Composer, Value) -> Result<Value>;

/// One direction's matrix, with a row for each output.
#[derive(Clone, Copy)]
pub(super) struct QuantizedWeights {
    bytes: Bytes,
    /// A scalar, or one for each output.
    scales: Value,
}

impl QuantizedWeights {
    /// Reads the input at `position`, which must have the `shape` of `[directions, depth, outputs]`.
    /// Its scales are at `scale_position`, and its zero points follow those.
    pub fn read(
        cx: &mut NodeContext<'_, '_>,
        [position, scale_position]: [usize; 2],
        shape: [usize; 3],
        direction: usize,
        reorder: Reorder<'_>,
    ) -> Result<Self> {
        let [directions, depth, outputs] = shape;
        let all = cx.input(position)?;
        ensure!(
            all.shape == shape && matches!(all.dtype, DataType::I8 | DataType::U8),
            "input {position} must be {shape:?} bytes"
        );
        let rows = all.value_in_order(cx, &[0, 2, 1])?;
        let rows = cx.slice(rows, 0, direction..direction + 1)?;
        let rows = cx.reshape(rows, [outputs, depth])?;

        let mut parameter = |position: usize, dtype: DataType, own_shape: &[usize]| {
            let all = cx.input(position)?;
            let is_shared = all.shape == [directions];
            ensure!(
                all.dtype == dtype && (is_shared || all.shape == [directions, outputs]),
                "input {position} must have one {dtype} for each direction, or for each of its outputs"
            );
            let all = all.file_order_value(cx)?;
            let own = cx.slice(all, 0, direction..direction + 1)?;
            if is_shared {
                return cx.reshape(own, []);
            }
            let own = cx.reshape(own, own_shape)?;
            reorder(cx, own)
        };
        let scales = parameter(scale_position, DataType::F32, &[outputs])?;
        let zero_points = parameter(scale_position + 1, all.dtype, &[outputs, 1])?;
        let bytes = Bytes {
            stored: reorder(cx, rows)?,
            zero_points,
        };
        Ok(Self { bytes, scales })
    }

    /// All `rows` share one scale.
    pub fn product(self, composer: &mut Composer, rows: Value, bias: Value) -> Result<Value> {
        let (rows, scale) = composer.quantize_dynamically(rows)?;
        let sums = composer.byte_product(rows, self.bytes)?;
        composer.scaled_sums(sums, [scale, self.scales], Some(bias))
    }
}
