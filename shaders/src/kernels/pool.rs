//! Maximum and average pools. The window is clipped to the image.

use nnbake_compiler::ir::{Domain, Pool, PoolKind, Scalar};

use super::NodeLowering;
use super::sums::BlockedSums;
use crate::expression::{clamp, splat};
use crate::shader::Shader;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    pub(super) fn pool(&self, pool: &Pool) -> Shader<'a> {
        let domain = self.result_type().element.domain();
        let [height, width] = pool.window.size;
        let initial = match (pool.kind, domain) {
            (PoolKind::Max, Domain::Float) => "negative_infinity()".to_owned(),
            (PoolKind::Max, _) => splat(Scalar::Int(i32::MIN)),
            (PoolKind::Average, _) => splat(Scalar::of(domain, 0)),
        };
        let combined = match (pool.kind, domain) {
            (PoolKind::Max, Domain::Float) if pool.keeps_nan => {
                "keep_nan(pooled, maximum(pooled, tap))"
            }
            (PoolKind::Max, Domain::Float) => "maximum(tap, pooled)",
            (PoolKind::Max, _) => "max(pooled, tap)",
            (PoolKind::Average, _) => "pooled + tap",
        };
        let result = match (pool.kind, domain) {
            (PoolKind::Max, _) => "pooled",
            (PoolKind::Average, Domain::Float) => "pooled / f32(taps)",
            (PoolKind::Average, _) => "sign(pooled) * ((abs(pooled) + taps / 2) / taps)",
        };
        let result = clamp(result.to_owned(), pool.clamp, domain);
        let sums = if pool.kind == PoolKind::Average && domain == Domain::Float {
            BlockedSums::of_elements("pooled", "vec4<f32>", height * width)
        } else {
            BlockedSums::none()
        };

        let mut shader = self.start_shader("pool", self.input());
        self.define_window(&mut shader, pool.window.stride, pool.window.padding);
        self.for_each_window(shader, |code, input| {
            emit!(
                code,
                "let low = vec2<u32>(max(bitcast<vec2<i32>>(origin.yz), vec2(0)));
                let high = min(origin.yz + vec2({height}u, {width}u), vec2(HEIGHT, WIDTH));
                let taps = i32((high.x - low.x) * (high.y - low.y));
                var pooled = {initial};"
            );
            sums.declare(code);
            code.block("for (var y = low.x; y < high.x; y++)", |code| {
                code.block("for (var x = low.y; x < high.y; x++)", |code| {
                    emit!(code, "let tap = {input};");
                    emit!(code, "pooled = {combined};");
                    sums.carry(code);
                });
            });
            sums.finish(code);
            emit!(code, "let values = {result};");
        })
    }
}
