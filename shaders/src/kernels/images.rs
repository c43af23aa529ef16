//! Pools and borders. An invocation makes one quad of a pixel's channels.

use nnbake_compiler::ir::{Domain, Padding, Pool, PoolKind, Scalar, Window};

use super::Step;
use super::channels::Channels;
use super::sums::BlockedSums;
use crate::expression::{clamp, splat};
use crate::shader::{Kernel, Shader, emit};

impl<'a> Step<'a> {
    /// Defines the sizes of the input's and the result's images, and `corner(pixel)`: the image, row
    /// and column where that pixel's window starts. In the padding above and left, those wrap.
    pub(super) fn define_window(
        &self,
        shader: &mut Shader<'a>,
        stride: [usize; 2],
        padding: Padding,
    ) {
        let (input, result) = (&self.operand_type(0).shape, &self.result_type().shape);
        shader.sizes([
            ("HEIGHT", input[1]),
            ("WIDTH", input[2]),
            ("ROWS", result[1]),
            ("COLUMNS", result[2]),
        ]);
        let ([down, across], [[top, _], [left, _]]) = (stride, padding);
        emit!(
            shader,
            "fn corner(pixel: u32) -> vec3<u32> {{
                let row = pixel / COLUMNS;
                return vec3(row / ROWS, row % ROWS * {down} - {top}, pixel % COLUMNS * {across} - {left});
            }}"
        );
    }

    /// `body` computes `values` from the window at `start`.
    fn for_each_quad(&self, mut shader: Shader<'a>, body: impl Fn(&str) -> String) -> Kernel<'a> {
        let result = self.result_type();
        let channels = Channels::plain(result.shape[3]);
        let (quads, locate, write) = (
            channels.quads(),
            channels.locate(),
            channels.write("values"),
        );
        let body = body(&channels.read("input", Some("((start.x * HEIGHT + y) * WIDTH + x)")));
        emit!(
            shader,
            "fn compute(index: u32) {{
                let pixel = index / {quads};
                let quad = index % {quads};
                {locate}
                let start = corner(pixel);
                {body}
                {write}
            }}"
        );
        shader.for_each("compute", result.count() / channels.count() * quads)
    }

    pub(super) fn border(&self, padding: Padding, zero: i32) -> Kernel<'a> {
        let mut shader = self.unary_shader("border");
        self.define_window(&mut shader, [1, 1], padding);
        let zero = splat(Scalar::of(self.result_type().element.domain(), zero));
        self.for_each_quad(shader, |read| {
            format!(
                "let y = start.y;
                let x = start.z;
                var values = {zero};
                if y < HEIGHT && x < WIDTH {{
                    values = {read};
                }}"
            )
        })
    }

    pub(super) fn pool(&self, pool: &Pool) -> Kernel<'a> {
        let (mut shader, domain) = (
            self.unary_shader("pool"),
            self.result_type().element.domain(),
        );
        let Window {
            size: [height, width],
            stride,
            padding,
            ..
        } = pool.window;
        self.define_window(&mut shader, stride, padding);
        let first = match (pool.kind, domain) {
            (PoolKind::Max, Domain::Float) => "negative_infinity()".to_owned(),
            (PoolKind::Max, _) => splat(Scalar::Int(i32::MIN)),
            (PoolKind::Average, _) => splat(Scalar::of(domain, 0)),
        };
        let combine = match (pool.kind, domain) {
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
        let [declare, carry, finish] = [sums.declare(), sums.carry(), sums.finish()];
        self.for_each_quad(shader, |read| {
            format!(
                "let low = vec2<u32>(max(bitcast<vec2<i32>>(start.yz), vec2(0)));
                let high = min(start.yz + vec2({height}u, {width}u), vec2(HEIGHT, WIDTH));
                let taps = i32((high.x - low.x) * (high.y - low.y));
                var pooled = {first};
                {declare}
                for (var y = low.x; y < high.x; y++) {{
                    for (var x = low.y; x < high.y; x++) {{
                        let tap = {read};
                        pooled = {combine};
                        {carry}
                    }}
                }}
                {finish}
                let values = {result};"
            )
        })
    }
}
