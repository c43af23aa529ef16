//! Folds and scans along an axis. Results are computed a quad at a time.

use nnbake_compiler::ir::{ElementType, Expr, Fold};

use super::splits::Splits;
use super::sums::BlockedSums;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::print_binary_function;
use crate::shader::Shader;
use crate::sizes::{is_whole_quads, wgsl};
use crate::writer::{Code, emit};

/// The copies of the loop's body. A sum in order has no splits, and would wait for each load.
const OVERLAPPING_LOADS: usize = 8;

impl<'a> NodeLowering<'a> {
    pub(super) fn fold(&self, fold: &Fold) -> Result<Shader<'a>, Obstacle> {
        let element = self.result_type().element;
        let [outer, length, inner] = self.input_type().sizes_around(fold.axis);
        let [least_length, _] = length.bounds();
        if least_length == 0 {
            return Err("its axis may be empty".into());
        }
        let results = outer * &inner;
        let quads = results.div_ceil(4);
        let is_product = fold.expr == Expr::Operand(0) * Expr::Operand(1);
        let splits = if !fold.is_commutative() {
            Splits::none(quads.extent())
        } else if is_product {
            Splits::new(quads.extent(), 1, least_length as usize)
        } else {
            Splits::new(quads.extent(), 1, length.extent())
        };
        // A split may be past the end of a short run. It then adds nothing, or repeats an extreme.
        let (first_term, first) = if splits.count as i64 <= least_length {
            ("split", "load(at)")
        } else if fold.is_sum() {
            (
                "min(split, LENGTH - 1)",
                "select(Quad(), load(at), split < LENGTH)",
            )
        } else {
            ("min(split, LENGTH - 1)", "load(at)")
        };
        let sums = if element == ElementType::F32 && fold.is_exact_sum() {
            BlockedSums::of_elements(
                "accumulator",
                "Quad",
                length.extent().div_ceil(splits.count),
            )
        } else {
            BlockedSums::none()
        };

        let mut shader = self.start_shader("fold", self.input());
        shader.size("LENGTH", &length);
        shader.size("INNER", &inner);
        shader.alias("Quad", &quad_type(element));
        let combined = print_binary_function(&fold.expr, element.domain())?;
        let load = if is_whole_quads(&inner) {
            "input_quad(at.x / 4)"
        } else {
            "input_gather(at)"
        };
        emit!(
            shader.code,
            "fn combine(x0: Quad, x1: Quad) -> Quad {{ return {combined}; }}
            fn load(at: vec4<u32>) -> Quad {{ return {load}; }}"
        );
        let results = wgsl(&results);
        Ok(splits.for_each_item(shader, &quads, "Quad", |code| {
            emit!(
                code,
                "let results = quad_indices(item * 4, {results} - 1);
                let starts = results / INNER * LENGTH * INNER + results % INNER;
                var at = starts + {first_term} * INNER;
                var accumulator = {first};"
            );
            sums.declare(code);
            if fold.scan {
                store_running_total(code, &sums);
            }
            let copies = if fold.scan { 1 } else { OVERLAPPING_LOADS };
            splits.for_each_term_to(code, splits.count, &length, copies, |code| {
                code.lines("at = starts + term * INNER;");
                code.lines("accumulator = combine(accumulator, load(at));");
                sums.carry(code);
                if fold.scan {
                    store_running_total(code, &sums);
                }
            });
            if !fold.scan {
                sums.finish(code);
                splits.combine(
                    code,
                    &["accumulator".to_owned()],
                    |a, b| format!("combine({a}, {b})"),
                    |code| code.lines("set_output_quad(item, accumulator);"),
                );
            }
        }))
    }
}

/// A partial quad repeats its last result. Storing that twice does no harm.
fn store_running_total(code: &mut Code, sums: &BlockedSums) {
    code.block("if index == item", |code| {
        emit!(code, "let total = {};", sums.total("accumulator"));
        for component in ["x", "y", "z", "w"] {
            emit!(code, "set_output_at(at.{component}, total.{component});");
        }
    });
}
