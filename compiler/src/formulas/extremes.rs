//! The parts of a search for the index of a maximum or a minimum.

use crate::ir::BinaryOp::Equal;
use crate::ir::Expr;

/// The index that an element proposes. The operands are the element, the extreme and the element's
/// index. A NaN proposes `winning` at index 0, and any other element but the extreme `losing`.
pub fn candidate_index(is_float: bool, losing: i32, winning: i32) -> Expr {
    let [element, extreme, index] = [0, 1, 2].map(Expr::Operand);
    let is_extreme = element.clone().with(Equal, extreme);
    let candidate = is_extreme.select(index.clone(), losing);
    if !is_float {
        return candidate;
    }
    let of_nan = index.select(losing, winning);
    element.is_number().select(candidate, of_nan)
}
