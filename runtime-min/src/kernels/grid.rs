use crate::memory::{Memory, Place, fault};

/// A batch of images whose rows need not touch, such as the inside of a bordered tensor.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The first pixel.
    pub place: Place,
    /// Bytes from one image, row and pixel to the next.
    pub steps: [usize; 3],
}

impl Grid {
    /// Checks that `reach` bytes can be read from each of `counts` images, rows and pixels.
    pub(super) fn source(
        &self,
        memory: &Memory<'_>,
        counts: [usize; 3],
        reach: usize,
    ) -> *const u8 {
        memory.source(self.place, self.extent(counts, reach))
    }

    /// Checks that `reach` bytes can be written at each of `counts` images, rows and pixels.
    pub(super) fn target(&self, memory: &Memory<'_>, counts: [usize; 3], reach: usize) -> *mut u8 {
        let Place::Arena(offset) = self.place else {
            panic!("only the arena can be written")
        };
        memory.target(offset, self.extent(counts, reach))
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn offset(&self, [image, row, column]: [usize; 3]) -> usize {
        image * self.steps[0] + row * self.steps[1] + column * self.steps[2]
    }

    /// The same, from a later row on.
    pub(super) fn below(self, rows: usize) -> Self {
        let place = match self.place {
            Place::Arena(offset) => Place::Arena(offset + rows * self.steps[1]),
            Place::Constant(offset) => Place::Constant(offset + rows * self.steps[1]),
            Place::Borrowed { .. } => fault(),
        };
        Self { place, ..self }
    }

    /// Whether no two of its pixels share any of their `reach` bytes.
    pub(super) fn is_one_to_one(&self, counts: [usize; 3], mut reach: usize) -> bool {
        let mut axes = [0, 1, 2].map(|axis| (self.steps[axis], counts[axis]));
        axes.sort_unstable();
        axes.into_iter().all(|(step, count)| {
            let is_clear = count == 1 || step >= reach;
            reach = count
                .saturating_sub(1)
                .saturating_mul(step)
                .saturating_add(reach);
            is_clear
        })
    }

    pub(super) fn extent(&self, counts: [usize; 3], reach: usize) -> usize {
        let spans = counts
            .iter()
            .zip(self.steps)
            .map(|(count, step)| count.saturating_sub(1).saturating_mul(step));
        spans.fold(reach, usize::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pixels_are_apart_in_any_order_of_the_axes() {
        let is_apart = |steps, counts| {
            Grid {
                place: Place::Arena(0),
                steps,
            }
            .is_one_to_one(counts, 8)
        };
        assert!(is_apart([0, 24, 8], [1, 5, 3]) && is_apart([0, 8, 24], [1, 3, 5]));
        assert!(!is_apart([0, 23, 8], [1, 5, 3]) && !is_apart([0, 8, 24], [1, 4, 5]));
    }
}
