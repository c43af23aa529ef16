//! Folds and scans along an axis. Results are computed a quad at a time.

use nnbake_compiler::ir::{ElementType, Fold};

use super::sums::BlockedSums;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::print_binary_function;
use crate::shader::{DEFAULT_WORKGROUP_SIZE, Shader};
use crate::writer::{Code, emit};

/// The elements that an invocation takes before an axis is split among more of them.
const ELEMENTS_PER_INVOCATION: usize = 32;

/// So many results keep a GPU busy without splitting the axis.
const MANY_RESULTS: usize = 4096;

impl<'a> NodeLowering<'a> {
    pub(super) fn fold(&self, fold: &Fold) -> Result<Shader<'a>, Obstacle> {
        let element = self.result_type().element;
        let [outer, length, inner] = self.input_type().around(fold.axis);
        let results = outer * inner;
        let quads = results.div_ceil(4);
        // The invocations that share each quad of results.
        let splits = if fold.is_commutative() && results < MANY_RESULTS {
            (length / ELEMENTS_PER_INVOCATION)
                .clamp(1, DEFAULT_WORKGROUP_SIZE)
                .next_power_of_two()
        } else {
            1
        };

        let mut shader = self.start_shader("fold", self.input());
        shader.constant_u32("RESULTS", results);
        shader.constant_u32("LENGTH", length);
        shader.constant_u32("INNER", inner);
        shader.constant_u32("SPLITS", splits);
        shader.constant_u32("WORKGROUP_SIZE", DEFAULT_WORKGROUP_SIZE);
        shader.alias("Quad", &quad_type(element));
        let combined = print_binary_function(&fold.expr, element.domain())?;
        let load = if inner.is_multiple_of(4) {
            "input_quad(at.x / 4)"
        } else {
            "input_gather(at)"
        };
        emit!(
            shader.code,
            "fn combine(x0: Quad, x1: Quad) -> Quad {{ return {combined}; }}
            fn load(at: vec4<u32>) -> Quad {{ return {load}; }}
            fn starts(quad: u32) -> vec4<u32> {{
                let results = quad_indices(min(quad, {quads} - 1) * 4, RESULTS - 1);
                return results / INNER * LENGTH * INNER + results % INNER;
            }}"
        );
        let sums = if element == ElementType::F32 && fold.is_exact_sum() {
            BlockedSums::of_elements("accumulator", "Quad", length.div_ceil(splits))
        } else {
            BlockedSums::none()
        };
        if splits == 1 {
            define_sequential(&mut shader.code, fold, &sums);
            return Ok(shader.for_each_index("compute", quads));
        }
        define_split(&mut shader.code, &sums);
        let workgroups = quads.div_ceil(DEFAULT_WORKGROUP_SIZE / splits);
        Ok(shader.for_each_workgroup(workgroups, DEFAULT_WORKGROUP_SIZE))
    }
}

/// Defines a `compute` in which one invocation walks the whole axis.
fn define_sequential(code: &mut Code, fold: &Fold, sums: &BlockedSums) {
    let total = sums.total("accumulator");
    // A partial quad repeats its last result. Storing that twice does no harm.
    let store_if_scan = |code: &mut Code| {
        if fold.scan {
            for component in ["x", "y", "z", "w"] {
                emit!(
                    code,
                    "set_output_at(at.{component}, ({total}).{component});"
                );
            }
        }
    };
    code.block("fn compute(quad: u32)", |code| {
        code.lines("var at = starts(quad);");
        code.lines("var accumulator = load(at);");
        sums.declare(code);
        store_if_scan(code);
        code.block("for (var i = 1u; i < LENGTH; i++)", |code| {
            code.lines("at += INNER;");
            code.lines("accumulator = combine(accumulator, load(at));");
            sums.carry(code);
            store_if_scan(code);
        });
        if !fold.scan {
            emit!(code, "set_output_quad(quad, {total});");
        }
    });
}

/// Defines a `compute` in which each of `SPLITS` invocations folds every `SPLITS`th element.
fn define_split(code: &mut Code, sums: &BlockedSums) {
    code.block(
        "fn fold_split(start: vec4<u32>, split: u32) -> Quad",
        |code| {
            code.lines("var accumulator = load(start + split * INNER);");
            sums.declare(code);
            code.block(
                "for (var i = split + SPLITS; i < LENGTH; i += SPLITS)",
                |code| {
                    code.lines("accumulator = combine(accumulator, load(start + i * INNER));");
                    sums.carry(code);
                },
            );
            emit!(code, "return {};", sums.total("accumulator"));
        },
    );
    code.lines(include_str!("fold_split.wgsl"));
}
