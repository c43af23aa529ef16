//! Reads the `values` of a constant.

use super::syntax::Cursor;
use crate::ir::float16;
use crate::ir::{Data, ElementType, TensorType};
use crate::{Error, Result};

/// A list with each number of a tensor of this type.
pub(super) fn read(cursor: &mut Cursor<'_>, ty: &TensorType) -> Result<Data> {
    let start = *cursor;
    cursor.expect('[')?;
    let values = cursor.items(']', |cursor| value(cursor, ty.element))?;
    let expected = ty.count() * ty.width();
    let found = values.len();
    if found != expected {
        *cursor = start;
        return Err(Error::new(format!(
            "the number of values of {ty} must be {expected}, not {found}"
        )));
    }
    let bytes = values
        .iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(ty.element.size()));
    Ok(Data::new(&bytes.collect::<Vec<_>>()))
}

/// The bits of one number.
fn value(cursor: &mut Cursor<'_>, element: ElementType) -> Result<u64> {
    let start = *cursor;
    let bits = match (element, element.integers()) {
        (_, Some(range)) => {
            let integer: i128 = cursor.read()?;
            range.contains(&integer).then_some(integer as u64)
        }
        (ElementType::F16, _) => {
            let wide: f64 = cursor.read()?;
            let bits = float16::narrow(wide as f32);
            (float16::widen(bits).is_finite() == wide.is_finite()).then_some(bits.into())
        }
        (ElementType::F32, _) => Some(cursor.read::<f32>()?.to_bits().into()),
        _ => Some(cursor.read::<f64>()?.to_bits()),
    };
    bits.ok_or_else(|| {
        *cursor = start;
        start.out_of_range(element.name())
    })
}
