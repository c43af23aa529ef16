//! Sizes that follow a run's ranges.
//!
//! A shader is tiled for the greatest sizes. It reads a run's ranges from a uniform, and works out
//! its extents and strides from those. The host works out how many workgroups to dispatch.

use nnbake_compiler::ir::{Range, Size};
use nnbake_gpu::plan::RunSizes;

use crate::kernels::Obstacle;

/// The function that gives the size of the range with an index.
pub const RANGE_SIZE: &str = "range_size";

/// Stands for a size that `i32` cannot work out. No shader defines it, so one that calls it is refused.
const OVERFLOW: &str = "size_past_32_bits";

/// Checks that `i32` can work out each size in a shader's WGSL.
pub fn check_sizes(wgsl: &str) -> Result<(), Obstacle> {
    if wgsl.contains(OVERFLOW) {
        return Err("the formula of one of its sizes may pass 32 bits".into());
    }
    Ok(())
}

/// The uniform, as the last binding, and the function that reads it.
pub fn declare_ranges(binding: usize) -> String {
    const { assert!(Range::MAX_COUNT == RunSizes::MAX_RANGES) };
    let quads = Range::MAX_COUNT / 4;
    format!(
        "@group(0) @binding({binding}) var<uniform> range_sizes: array<vec4<i32>, {quads}>;\n\n\
        fn {RANGE_SIZE}(index: u32) -> i32 {{ return range_sizes[index / 4][index % 4]; }}\n"
    )
}

/// An expression that suits an `i32`.
pub fn signed(size: &Size) -> String {
    if size.peak() > i32::MAX.into() {
        return format!("{OVERFLOW}()");
    }
    size.spelled(&|range| format!("{RANGE_SIZE}({}u)", range.index))
}

/// An operand that suits a `u32`. A ranged size that is negative wraps around.
pub fn wgsl(size: &Size) -> String {
    if size.is_ranged() {
        format!("u32({})", signed(size))
    } else {
        size.to_string()
    }
}

/// Whether it is a whole number of quads in every run.
pub fn is_whole_quads(size: &Size) -> bool {
    size.div_exact(&4.into()).is_some()
}

/// The formulas of a plan's [`RunSizes`].
#[derive(Default)]
pub struct SizeFormulas {
    pub tensor_bytes: Vec<Size>,
    pub workgroups: Vec<Size>,
    pub iterations: Vec<Size>,
    pub kept: Vec<Option<Size>>,
}

impl SizeFormulas {
    pub fn at(&self, ranges: &[usize]) -> RunSizes {
        let value = |size: &Size| size.at(ranges) as usize;
        let values = |sizes: &[Size]| sizes.iter().map(value).collect();
        RunSizes {
            ranges: ranges.to_vec(),
            tensor_bytes: values(&self.tensor_bytes),
            workgroups: values(&self.workgroups),
            iterations: values(&self.iterations),
            kept: self
                .kept
                .iter()
                .map(|size| size.as_ref().map(value))
                .collect(),
        }
    }
}
