//! Works out a run's sizes from the shapes of its arrays.

use anyhow::{Result, bail, ensure};
use nnbake_compiler::ir::{Graph, Range, Size, TensorType};

use crate::sizes::Sizes;

/// The array that a file holds for a ranged input.
pub(super) struct Array<'a> {
    /// Names the file and the input.
    pub label: String,
    pub ty: &'a TensorType,
    pub shape: Vec<usize>,
}

impl Array<'_> {
    /// The size that each axis should have, and the one that it has. Leading axes of 1 may be missing.
    fn axes(&self) -> Result<Vec<(Size, usize)>> {
        let Self { label, ty, shape } = self;
        let Some(missing) = ty.shape.len().checked_sub(shape.len()) else {
            bail!("{label}: expected {ty}, found the shape {shape:?}");
        };
        let extents = [vec![1; missing], shape.clone()].concat();
        let axes = Vec::from_iter(ty.sizes().into_iter().zip(extents));
        let fits = |(size, extent): &(Size, usize)| size.is_ranged() || size.extent() == *extent;
        ensure!(
            axes.iter().all(fits),
            "{label}: expected {ty}, found the shape {shape:?}"
        );
        Ok(axes)
    }
}

/// The sizes that give every array its shape in a first run.
pub(super) fn sizes(graph: &Graph, arrays: &[Array<'_>]) -> Result<Sizes> {
    let mut axes = Vec::new();
    for array in arrays {
        axes.extend(
            array
                .axes()?
                .into_iter()
                .map(|(size, extent)| (array, size, extent)),
        );
    }

    let mut known = vec![0; graph.ranges.len()];
    let mut open = graph.given_ranges();
    // An axis with one open range settles it, which may leave only one in another axis.
    for _ in 0..graph.ranges.len() {
        for (Array { label, ty, shape }, size, extent) in &axes {
            let mut ranges = size.ranges();
            ranges.retain(|range| open.contains(&range));
            let [range] = ranges.as_slice() else {
                continue;
            };
            match solutions(size, *extent, range, &known)[..] {
                [] => bail!(
                    "{label}: expected {ty} with {:?} in {}, found the shape {shape:?}",
                    range.name,
                    range.sizes_text()
                ),
                [only] => {
                    known[range.index] = only;
                    open.retain(|other| *other != range);
                }
                _ => {}
            }
        }
    }
    if let Some(range) = open.first() {
        bail!(
            "the inputs leave the dimension {:?} open\n  \
            help: only the shape of a .npy file gives a size; or give it one size in --dimensions",
            range.name
        );
    }

    let sizes = Sizes::first(graph, |range| known[range.index]);
    for (Array { label, ty, shape }, size, extent) in &axes {
        ensure!(
            sizes.of(size) == *extent as i64,
            "{label}: expected {ty}, which the other axes make {}, found the shape {shape:?}",
            sizes.fix_type(ty)
        );
    }
    Ok(sizes)
}

/// The first two sizes of `range` at which `size` is `extent`. It relies on `size` never shrinking
/// as the range grows.
fn solutions(size: &Size, extent: usize, range: &Range, known: &[usize]) -> Vec<usize> {
    let nth = |steps: usize| range.least + steps * range.step;
    let compared = |steps: usize| {
        let mut sizes = known.to_vec();
        sizes[range.index] = nth(steps);
        i128::from(size.at(&sizes)).cmp(&(extent as i128))
    };
    let count = (range.greatest - range.least) / range.step + 1;
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if compared(middle).is_lt() {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    let first_two = (low..count).take(2);
    first_two
        .filter(|&steps| compared(steps).is_eq())
        .map(nth)
        .collect()
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::*;

    /// The sizes of `a` and `b` for inputs of these types and shapes.
    fn solve(inputs: &[(&str, &[usize])]) -> Result<Vec<usize>, String> {
        let mut text =
            "range name=\"a\" sizes=[1,8]\nrange name=\"b\" sizes=[4,64] step=4\n".to_owned();
        for (index, (ty, _)) in inputs.iter().enumerate() {
            text += &format!("%x{index}: f32[{ty}] = input\noutput %x{index}\n");
        }
        let graph = parse(&text).unwrap();
        let mut arrays = Vec::new();
        for ((name, value), (_, shape)) in graph.inputs().into_iter().zip(inputs) {
            let (label, ty, shape) = (name.to_owned(), graph.ty(value), shape.to_vec());
            arrays.push(Array { label, ty, shape });
        }
        let sizes = sizes(&graph, &arrays).map_err(|error| error.to_string())?;
        Ok(sizes
            .given(&graph)
            .into_iter()
            .map(|(_, size)| size)
            .collect())
    }

    #[test]
    fn formulas_are_solved_in_any_order() {
        assert_eq!(solve(&[("{a},{b},3", &[8, 4, 3])]), Ok(vec![8, 4]));
        assert_eq!(solve(&[("{a},{b},3", &[64, 3])]), Ok(vec![1, 64]));
        assert_eq!(
            solve(&[("{a+b}", &[15]), ("{2*a+1}", &[7])]),
            Ok(vec![3, 12])
        );
        assert_eq!(
            solve(&[("{(a+1)/2},{b}", &[2, 8]), ("{a*b}", &[32])]),
            Ok(vec![4, 8])
        );
    }

    #[test]
    fn shapes_that_settle_no_sizes_are_refused() {
        for (ty, shape, complaint) in [
            (
                "{a},{b}",
                &[9, 4][..],
                "with \"a\" in 1..=8, found the shape [9, 4]",
            ),
            ("{a},{b}", &[0, 4], "with \"a\" in 1..=8"),
            ("{a},{b}", &[1, 6], "with \"b\" in (4..=64).step_by(4)"),
            (
                "{a},{b}",
                &[1, 1, 4],
                "expected f32[{a},{b}], found the shape [1, 1, 4]",
            ),
            ("{a},{b},3", &[1, 4, 2], "expected f32[{a},{b},3], found"),
            (
                "{a},{b},{a}",
                &[2, 4, 3],
                "which the other axes make f32[2,4,2]",
            ),
            ("{a+b}", &[9], "leave the dimension \"a\" open"),
            ("{(a+1)/2},{b}", &[2, 8], "leave the dimension \"a\" open"),
        ] {
            let error = solve(&[(ty, shape)]).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
