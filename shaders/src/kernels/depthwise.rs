//! Convolutions whose every output channel reads one input channel.
//!
//! Neighbouring lanes take neighbouring quads of channels, so that their loads are contiguous. Each
//! makes a block of pixels, and loads every input and weight of that block once.

use std::collections::BTreeSet;

use nnbake_compiler::ir::{Conv, Window};

use super::channels::Channels;
use super::sums::BlockedSums;
use super::{Obstacle, Step};
use crate::access::number;
use crate::shader::{Kernel, emit};

/// The taps of one row are unrolled.
const MAX_WIDTH: usize = 64;

const MAX_RUN: usize = 4;

impl<'a> Step<'a> {
    pub(super) fn is_depthwise(&self, conv: &Conv) -> bool {
        let is_constant = self.graph.constant(self.operand(1)).is_some();
        is_constant && self.operand_type(1).shape[3] == 1 && conv.window.size[1] <= MAX_WIDTH
    }

    pub(super) fn depthwise(&self, conv: &Conv) -> Result<Kernel<'a>, Obstacle> {
        let (mut shader, result) = (self.unary_shader("depthwise"), self.result_type());
        let Window {
            size: [height, width],
            stride,
            dilation,
            padding,
        } = conv.window;
        let (channels, columns) = (Channels::plain(result.shape[3]), result.shape[2]);
        let (weights, data) = (
            self.operand_type(1),
            self.graph
                .constant(self.operand(1))
                .expect("it is depthwise"),
        );
        shader.bind_derived("weights", (weights.element, weights.count()), move || {
            let (size, taps) = (weights.element.size(), height * width);
            let tap = |tap| {
                data.bytes()
                    .chunks(size * taps)
                    .flat_map(move |own| &own[tap * size..][..size])
            };
            (0..taps).flat_map(tap).copied().collect()
        });
        self.bind(&mut shader, "bias", self.operand(2));
        self.define_window(&mut shader, stride, padding);
        self.define_finish(&mut shader, &conv.epilogue, channels)?;

        let (ty, quads, locate) = (number(result.element), channels.quads(), channels.locate());
        let less = |zero: Option<i32>| {
            zero.filter(|&zero| zero != 0)
                .map_or(String::new(), |zero| format!(" - ({zero})"))
        };
        let zeros = conv
            .epilogue
            .requantization
            .as_ref()
            .map(|it| (it.input_zero, it.weight_zero))
            .unzip();
        let input = match channels.count() / conv.groups {
            1 => format!(
                "{locate}\nlet values = {};",
                channels.read("input", Some("pixel"))
            ),
            _ if conv.groups == 1 => "let values = vec4(input_at(pixel));".to_owned(),
            repeats => format!(
                "let values = input_gather(pixel * {} + run_from(quad * 4, {}) / {repeats});",
                conv.groups,
                channels.count() - 1
            ),
        };
        let runs = columns.div_ceil(MAX_RUN);
        let run = columns.div_ceil(runs);
        emit!(
            shader,
            "fn tap(row: u32, x: u32, quad: u32) -> vec4<{ty}> {{
                let pixel = row * WIDTH + min(x, WIDTH - 1);
                {input}
                return select(vec4<{ty}>(), values{}, x < WIDTH);
            }}
            fn compute(index: u32) {{
                let quad = index % {quads};
                {locate}
                let column = index / {quads} % {runs} * {run};
                let pixel = index / {quads} / {runs} * COLUMNS + column;
                let start = corner(pixel);",
            less(zeros.0)
        );
        (0..run).for_each(|pixel| emit!(shader, "var sum{pixel} = vec4<{ty}>();"));
        let sums = if conv.epilogue.requantization.is_none() {
            let variables = (0..run).map(|pixel| format!("sum{pixel}")).collect();
            BlockedSums::of_products(variables, "vec4<f32>", height * width, width)
        } else {
            BlockedSums::none()
        };
        shader.append(&sums.declare());
        emit!(
            shader,
            "for (var i = 0u; i < {height}; i++) {{
                let y = start.y + i * {};
                if y < HEIGHT {{
                    let row = start.x * HEIGHT + y;",
            dilation[0]
        );
        // Past the last column, a run's offsets may wrap. Those sums are not stored.
        let offset = |pixel: usize, tap: usize| (pixel * stride[1] + tap * dilation[1]) as u32;
        let mut loaded = BTreeSet::new();
        for tap in 0..width {
            let weight = channels.read("weights", Some(&format!("(i * {width} + {tap})")));
            emit!(shader, "let w{tap} = {weight}{};", less(zeros.1));
            for (pixel, offset) in (0..run).map(|pixel| (pixel, offset(pixel, tap))) {
                if loaded.insert(offset) {
                    emit!(
                        shader,
                        "let x{offset} = tap(row, start.z + {offset}, quad);"
                    );
                }
                emit!(shader, "sum{pixel} += x{offset} * w{tap};");
            }
        }
        emit!(shader, "{}}}\n}}\n{}", sums.carry(), sums.finish());
        for pixel in 0..run {
            let finish = format!("finish(pixel + {pixel}, quad, sum{pixel});");
            if (runs - 1) * run + pixel < columns {
                emit!(shader, "{finish}");
            } else {
                emit!(shader, "if column + {pixel} < COLUMNS {{ {finish} }}");
            }
        }
        emit!(shader, "}}");
        Ok(shader.for_each("compute", result.shape[0] * result.shape[1] * runs * quads))
    }
}
