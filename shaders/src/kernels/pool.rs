//! Maximum and average pools. The window is clipped to the image.

use nnbake_compiler::ir::{Domain, Pool, PoolKind, Scalar};

use super::NodeLowering;
use super::splits::Splits;
use super::sums::BlockedSums;
use crate::expression::{clamp, splat};
use crate::shader::Shader;
use crate::writer::emit;

/// The copies of the loop's body, which cover the usual 2 × 2 window.
const OVERLAPPING_LOADS: usize = 4;

impl<'a> NodeLowering<'a> {
    pub(super) fn pool(&self, pool: &Pool) -> Shader<'a> {
        let domain = self.result_type().element.domain();
        let [height, width] = pool.window.size;
        let initial = match (pool.kind, domain) {
            (PoolKind::Max, Domain::Float) => "negative_infinity()".to_owned(),
            (PoolKind::Max, _) => splat(Scalar::Int(i32::MIN)),
            (PoolKind::Average, _) => splat(Scalar::of(domain, 0)),
        };
        let combined = |pooled: &str, tap: &str| match (pool.kind, domain) {
            (PoolKind::Max, Domain::Float) if pool.keeps_nan => {
                format!("keep_nan({pooled}, maximum({pooled}, {tap}))")
            }
            (PoolKind::Max, Domain::Float) => format!("maximum({tap}, {pooled})"),
            (PoolKind::Max, _) => format!("max({pooled}, {tap})"),
            (PoolKind::Average, _) => format!("{pooled} + {tap}"),
        };
        let result = match (pool.kind, domain) {
            (PoolKind::Max, _) => "pooled",
            (PoolKind::Average, Domain::Float) => "pooled / f32(taps)",
            (PoolKind::Average, _) => "sign(pooled) * ((abs(pooled) + taps / 2) / taps)",
        };
        let result = clamp(result.to_owned(), pool.clamp, domain);

        let image = &self.input_type().shape;
        let columns = width.min(image[2]);
        let most_taps = height.min(image[1]) * columns;
        let splits = Splits::new(self.window_items().extent(), 1, most_taps);
        let sums = if pool.kind == PoolKind::Average && domain == Domain::Float {
            BlockedSums::of_elements("pooled", "vec4<f32>", most_taps.div_ceil(splits.count))
        } else {
            BlockedSums::none()
        };

        let mut shader = self.start_shader("pool", self.input());
        self.define_window(&mut shader, pool.window.stride, pool.window.padding);
        self.for_each_window(shader, splits, |code, input| {
            emit!(
                code,
                "let low = vec2<u32>(max(bitcast<vec2<i32>>(origin.yz), vec2(0)));
                let high = min(origin.yz + vec2({height}u, {width}u), vec2(HEIGHT, WIDTH));
                let taps = i32((high.x - low.x) * (high.y - low.y));
                var pooled = {initial};"
            );
            sums.declare(code);
            splits.for_each_term(code, 0..most_taps, OVERLAPPING_LOADS, |code| {
                // Loads without a branch around them can overlap.
                emit!(
                    code,
                    "let at = low + vec2(term / {columns}, term % {columns});
                    let y = min(at.x, HEIGHT - 1);
                    let x = min(at.y, WIDTH - 1);
                    let tap = {input};
                    pooled = select(pooled, {}, all(at < high));",
                    combined("pooled", "tap")
                );
                sums.carry(code);
            });
            sums.finish(code);
            splits.combine(code, &["pooled".to_owned()], combined, |code| {
                emit!(code, "let values = {result};");
                self.result_channels().store(code);
            });
        })
    }
}
