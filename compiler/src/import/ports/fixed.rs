//! The values of `fixed_inputs`.

use crate::error::ensure;
use crate::ir::{Data, ElementType, Scalar, TensorType};
use crate::{Error, Result};

/// `text` is one number for every element, or a list of them all in row-major order.
pub(super) fn data(text: &str, ty: &TensorType, is_bool: bool) -> Result<Data> {
    ensure!(
        ty.extension.is_none(),
        "an input of the type {ty} cannot be fixed"
    );
    let mut numbers = Vec::new();
    for word in text.split([',', '[', ']']).map(str::trim) {
        if !word.is_empty() {
            let number = number(word, ty.element, is_bool);
            let name = if is_bool { "bool" } else { ty.element.name() };
            numbers.push(number.ok_or_else(|| Error::new(format!("{word} is no {name}")))?);
        }
    }
    let len = numbers.len();
    ensure!(
        len == ty.count() || (len == 1 && !text.contains('[')),
        "{ty} takes one number or a list of {}, not of {len}",
        ty.count()
    );
    let data = Data::from_scalars(ty.element.signed(), numbers.into_iter());
    Ok(Data::new(&data.bytes().repeat(ty.count() / len)))
}

fn number(word: &str, element: ElementType, is_bool: bool) -> Option<Scalar> {
    let Some(range) = element.integers() else {
        let float = match element {
            ElementType::F64 => Scalar::Double(word.parse().ok()?),
            _ => Scalar::Float(word.parse().ok()?),
        };
        // Parsing rounds a number that is too large to infinity.
        let overflows =
            f64::from(float).is_infinite() && word.contains(|c: char| c.is_ascii_digit());
        return (!overflows).then_some(float);
    };
    let integer = match word {
        "false" if is_bool => 0,
        "true" if is_bool => 1,
        _ => word.strip_suffix(".0").unwrap_or(word).parse().ok()?,
    };
    let range = if is_bool { 0..=1 } else { range };
    // An unsigned number keeps its bits.
    range.contains(&integer).then_some(match element.signed() {
        ElementType::I64 => Scalar::Wide(integer as i64),
        _ => Scalar::Int(integer as i32),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(text: &str, element: ElementType, is_bool: bool) -> Option<Vec<u8>> {
        let data = data(text, &TensorType::new(element, [2]), is_bool);
        data.ok().map(|data| data.bytes().to_vec())
    }

    #[test]
    fn a_number_fills_the_tensor_and_a_list_has_to_fit_it() {
        assert_eq!(bytes("-3", ElementType::I8, false), Some(vec![253, 253]));
        assert_eq!(
            bytes("[[1], [2.0]]", ElementType::I8, false),
            Some(vec![1, 2])
        );
        assert_eq!(bytes("[true, 0]", ElementType::U8, true), Some(vec![1, 0]));
        for text in ["[1]", "[1, 2, 3]", "", "128", "1.5", "true"] {
            assert_eq!(bytes(text, ElementType::I8, false), None, "{text}");
        }
        assert_eq!(
            bytes("4294967295", ElementType::U32, false),
            Some(vec![255; 8])
        );
        assert_eq!(bytes("-1", ElementType::U64, false), None);
        assert_eq!(bytes("2", ElementType::U8, true), None);
        assert_eq!(bytes("1e39", ElementType::F32, false), None);
    }
}
