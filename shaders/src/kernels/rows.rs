//! Folds, concatenations and checks.

use nnbake_compiler::ir::{ElementType, Fold};

use super::sums::BlockedSums;
use super::{Obstacle, Step};
use crate::access::number;
use crate::expression::Printer;
use crate::shader::{Binding, Kernel, LANES, Shader, Source, emit};

/// The elements that a lane takes before more lanes join in.
const ELEMENTS_PER_LANE: usize = 32;

/// With so many results, they alone keep a GPU busy.
const MANY_RESULTS: usize = 4096;

impl<'a> Step<'a> {
    /// A team of lanes makes a quad of results.
    pub(super) fn fold(&self, fold: &Fold) -> Result<Kernel<'a>, Obstacle> {
        let (mut shader, element) = (self.unary_shader("fold"), self.result_type().element);
        let [outer, len, inner] = self.operand_type(0).around(fold.axis);
        let (results, quads) = (outer * inner, (outer * inner).div_ceil(4));
        let is_shared = fold.is_commutative() && results < MANY_RESULTS;
        let team = if is_shared {
            (len / ELEMENTS_PER_LANE)
                .clamp(1, LANES)
                .next_power_of_two()
        } else {
            1
        };
        shader.sizes([
            ("RESULTS", results),
            ("LENGTH", len),
            ("INNER", inner),
            ("TEAM", team),
            ("LANES", LANES),
        ]);
        shader.alias("Quad", &format!("vec4<{}>", number(element)));
        let step = Printer {
            domains: &[element.domain(); 2],
            pick: &|_, _| unreachable!("a fold picks nothing"),
        }
        .print(&fold.expr)?;
        let load = if inner % 4 == 0 {
            "input_quad(at.x / 4)"
        } else {
            "input_gather(at)"
        };
        emit!(
            shader,
            "fn combine(x0: Quad, x1: Quad) -> Quad {{ return {step}; }}
            fn load(at: vec4<u32>) -> Quad {{ return {load}; }}
            fn starts(quad: u32) -> vec4<u32> {{
                let results = run_from(min(quad, {quads} - 1) * 4, RESULTS - 1);
                return results / INNER * LENGTH * INNER + results % INNER;
            }}"
        );
        let sums = if element == ElementType::F32 && fold.is_exact_sum() {
            BlockedSums::of_elements("so_far", "Quad", len.div_ceil(team))
        } else {
            BlockedSums::none()
        };
        let [declare, carry, total] = [sums.declare(), sums.carry(), sums.total("so_far")];
        if team > 1 {
            emit!(
                shader,
                "fn fold_part(start: vec4<u32>, first: u32) -> Quad {{
                    var so_far = load(start + first * INNER);
                    {declare}
                    for (var i = first + TEAM; i < LENGTH; i += TEAM) {{
                        so_far = combine(so_far, load(start + i * INNER));
                        {carry}
                    }}
                    return {total};
                }}"
            );
            shader.append(include_str!("fold_in_teams.wgsl"));
            return Ok(shader.in_workgroups(quads.div_ceil(LANES / team), LANES));
        }
        // A repeated result is stored twice, which does no harm.
        let keep =
            ["x", "y", "z", "w"].map(|lane| format!("set_output_at(at.{lane}, ({total}).{lane});"));
        let (each, last) = if fold.scan {
            (keep.join("\n"), String::new())
        } else {
            (String::new(), format!("set_output_quad(quad, {total});"))
        };
        emit!(
            shader,
            "fn compute(quad: u32) {{
                var at = starts(quad);
                var so_far = load(at);
                {declare}
                {each}
                for (var i = 1u; i < LENGTH; i++) {{
                    at += INNER;
                    so_far = combine(so_far, load(at));
                    {carry}
                    {each}
                }}
                {last}
            }}"
        );
        Ok(shader.for_each("compute", quads))
    }

    /// A dispatch for each part, so that any number of them fits.
    pub(super) fn concat(&self, axis: usize) -> Vec<Kernel<'a>> {
        let parts = self.graph.operands(self.id);
        let [rows, len, inner] = self.result_type().around(axis);
        let run = |part| self.graph.ty(part).shape[axis] * inner;
        let width = if parts.iter().all(|&part| run(part) % 4 == 0) {
            4
        } else {
            1
        };
        let (access, pitch, mut start) = (
            if width == 4 { "quad" } else { "at" },
            len * inner / width,
            0,
        );
        let copy = |&part| {
            let (mut shader, run) = (Shader::new("concat"), run(part) / width);
            self.bind(&mut shader, "input", part);
            self.bind(&mut shader, "output", self.id.into());
            let count = self.graph.ty(part).count() / width;
            emit!(
                shader,
                "fn compute(index: u32) {{
                    set_output_{access}(index / {run} * {pitch} + index % {run} + {start}, input_{access}(index % {count}));
                }}"
            );
            start += run;
            shader.for_each("compute", rows * run)
        };
        parts.iter().map(copy).collect()
    }

    pub(super) fn check(&self) -> Kernel<'a> {
        let mut shader = self.unary_shader("check");
        let (name, source) = ("status".to_owned(), Source::Status);
        shader.bind(Binding {
            name,
            source,
            element: ElementType::U32,
            count: 1,
            is_written: true,
        });
        shader.failures.push("an index is out of range".to_owned());
        emit!(
            shader,
            "fn compute(index: u32) {{
                set_output_at(index, input_at(index));
                if input_at(index) < 0 {{ atomicMax(&status[0], ~{}u); }}
            }}",
            self.earlier_failures
        );
        shader.for_each("compute", self.result_type().count())
    }
}
