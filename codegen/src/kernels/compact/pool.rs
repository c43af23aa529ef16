//! Maximum and average over a sliding window, a channel at a time.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{self, F32, I16, U8};
use nnbake_compiler::ir::PoolKind::{Average, Max};
use nnbake_compiler::ir::{self, Op};
use nnbake_runtime::kernels::sums::LONGEST_PLAIN_SUM;
use nnbake_runtime::kernels::{Axis, SlidingPool};

use super::sliding::{Reading, Sliding};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Pool<'a> {
    pool: &'a ir::Pool,
    element: ElementType,
    sliding: Sliding,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Pool(pool) = site.op else { return None };
    let sliding = Sliding::of_window(site.graph, site.node, &pool.window);
    Some(Box::new(Pool {
        pool,
        element: site.result.element,
        sliding,
    }))
}

impl Kernel for Pool<'_> {
    fn needs(&self) -> Needs {
        Needs {
            overlaps: vec![self.sliding.overlap(Reading::InPlace)],
            ..Needs::ranged()
        }
    }

    fn rolling_axis(&self) -> Option<Axis> {
        Some(self.sliding.geometry.down)
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let ir::Pool {
            kind,
            window,
            clamp,
            keeps_nan,
        } = self.pool;
        let sliding = self.sliding.placed(packer)?;
        macro_rules! pool {
            ($kernel:ident, $element:ty) => {
                call!(compact::$kernel(SlidingPool {
                    sliding,
                    clamp: [clamp.low as $element, clamp.high as $element]
                }))
            };
        }
        let [height, width] = window.size;
        let is_long = height.saturating_mul(width) > LONGEST_PLAIN_SUM;
        Ok(Action::Kernel(self.sliding.sized(
            match (kind, self.element) {
                (Max, F32) if *keeps_nan => pool!(max_or_nan_pool_f32, f32),
                (Max, F32) => pool!(max_pool_f32, f32),
                (Max, U8) => pool!(max_pool_u8, u8),
                (Max, I16) => pool!(max_pool_i16, i16),
                (Max, _) => pool!(max_pool_i8, i8),
                (Average, F32) if is_long => pool!(long_average_pool_f32, f32),
                (Average, F32) => pool!(average_pool_f32, f32),
                (Average, U8) => pool!(average_pool_u8, u8),
                (Average, I16) => pool!(average_pool_i16, i16),
                (Average, _) => pool!(average_pool_i8, i8),
            },
        )))
    }
}

descriptor!(SlidingPool<T> { sliding, clamp });
