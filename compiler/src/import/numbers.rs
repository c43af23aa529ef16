//! Checks the sizes and axes that a file states.

use crate::Result;
use crate::compose::Composer;
use crate::error::ensure;
use crate::ir::Size;

/// No tensor is longer, and products of two such numbers do not overflow.
const MAX_EXTENT: i64 = 1 << 30;

/// A size, stride or margin, checked to be in range.
pub(super) fn count(number: i64) -> Result<usize> {
    ensure!(
        (0..=MAX_EXTENT).contains(&number),
        "a size, stride or margin is {number}"
    );
    Ok(number as usize)
}

/// An axis that may count from the end.
pub(super) fn axis(number: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!(
        (-rank..rank).contains(&number),
        "there is no axis {number} among {rank}"
    );
    Ok(number.rem_euclid(rank) as usize)
}

pub(super) fn counts(numbers: &[i64]) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| count(number)).collect()
}

/// Like [`counts`], for sizes that may be ranged. A run checks that those are not negative.
pub(super) fn check_counts(composer: &mut Composer, sizes: &[Size]) -> Result<()> {
    for size in sizes {
        count(size.at_greatest())?;
        composer.require_at_most(&Size::ZERO, size, &|| {
            format!("the size {size} is negative")
        })?;
    }
    Ok(())
}

pub(super) fn axes(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| axis(number, rank)).collect()
}
