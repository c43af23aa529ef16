//! Combines some picked elements, the *taps*, for each element of a result.
//!
//! A few taps make one map. More make a loop around such a map, so neither the code nor the memory
//! grows with their number.

use std::ops::Range;

use crate::Result;
use crate::compose::{Composer, x};
use crate::ir::BinaryOp::{self, Less, Max, Min};
use crate::ir::{Domain, ElementType, Expr, Trips, Value};
use crate::limits::table_len;

/// Of one map's expression. It is within what the text form reads back.
const MAX_TERMS: usize = 190;
/// The most maps that stand in for a loop over constants, which the importer could not evaluate.
const MAX_UNROLLED: usize = 256;

/// Tables of the taps along one axis. Their first axis is the tap, and the others broadcast with the
/// result.
#[derive(Clone, Copy)]
pub(crate) struct AxisTaps {
    /// What a tap adds to the index that is picked.
    pub offsets: Value,
    pub weights: Option<Value>,
    /// Whether a negative offset marks a tap that reads 0.
    pub has_gaps: bool,
}

/// How terms become a result.
#[derive(Clone, Copy)]
pub(super) struct Combination {
    /// `Add`, `Min` or `Max`. A maximum of floats keeps a NaN.
    pub op: BinaryOp,
    pub element: ElementType,
}

impl Combination {
    pub fn of(self, so_far: Expr, term: Expr) -> Expr {
        if self.op == Max && self.element == ElementType::F32 {
            term.keeping_nan(Max, so_far)
        } else {
            so_far.with(self.op, term)
        }
    }
}

/// Takes the number of a tap along each axis, and gives that tap's term.
type Term<'a> = dyn Fn(&[Expr]) -> Expr + 'a;

/// The sum of the offsets of a tap, if the tables are the operands from `first` on.
pub(super) fn tap_offset(first: usize, tap: &[Expr]) -> Expr {
    let offsets = tap_offsets(first, tap).into_iter();
    offsets.reduce(|a, b| a + b).expect("a tap has an axis")
}

fn tap_offsets(first: usize, tap: &[Expr]) -> Vec<Expr> {
    let numbered = tap.iter().cloned().enumerate();
    numbered
        .map(|(axis, number)| Expr::pick(first + axis, 0, number))
        .collect()
}

/// `term`, or 0 if an offset of the tap is negative along one of the axes that have gaps.
pub(super) fn unless_gap(term: Expr, first: usize, tap: &[Expr], has_gaps: &[bool]) -> Expr {
    let offsets = tap_offsets(first, tap).into_iter().zip(has_gaps);
    let suspects = offsets.filter(|(_, has_gaps)| **has_gaps);
    match suspects
        .map(|(offset, _)| offset)
        .reduce(|a, b| a.with(Min, b))
    {
        Some(least) => least.with(Less, 0).select(0.0, term),
        None => term,
    }
}

/// The number along each axis, of the tap with this number among all. The last axis runs fastest.
fn tap_numbers(counts: &[usize], number: usize) -> impl Iterator<Item = i32> {
    let inner = move |axis: usize| counts[axis + 1..].iter().product::<usize>();
    (0..counts.len()).map(move |axis| (number / inner(axis) % counts[axis]) as i32)
}

impl Composer {
    /// Combines a term for each tap. `counts` are the numbers of taps along each axis, and the terms
    /// are expressions over `operands`.
    pub(super) fn fold_taps(
        &mut self,
        operands: &[Value],
        counts: &[usize],
        combination: Combination,
        term: &Term<'_>,
    ) -> Result<Value> {
        let total = table_len(counts.iter().copied().fold(1, usize::saturating_mul))?;
        let element = combination.element;
        let combined = |so_far: Option<Expr>, taps: &mut dyn Iterator<Item = Vec<Expr>>| {
            let all = so_far.into_iter().chain(taps.map(|tap| term(&tap)));
            all.reduce(|a, b| combination.of(a, b))
                .expect("there is a tap")
        };
        let literals = |taps: Range<usize>| {
            taps.map(|tap| Vec::from_iter(tap_numbers(counts, tap).map(Expr::from)))
        };
        // In a loop, an operand lists the numbers of the iteration's taps.
        let listed = |tap: usize| {
            let entries = tap * counts.len()..(tap + 1) * counts.len();
            Vec::from_iter(entries.map(|at| Expr::pick(operands.len() + 1, 0, (at as i32).into())))
        };
        let so_far = || Some(x(operands.len()));

        // The first map takes what is left over, and each later one `step` taps.
        let tap_terms = combined(so_far(), &mut (0..1).map(listed)).terms();
        let step = (MAX_TERMS / tap_terms).max(1);
        let leading = (total - 1) % step + 1;
        let mut result = self.map(operands, combined(None, &mut literals(0..leading)), element)?;
        let iterations = (total - leading) / step;
        if iterations <= 1 || (self.is_constant(result) && iterations <= MAX_UNROLLED) {
            for start in (leading..total).step_by(step) {
                let expr = combined(so_far(), &mut literals(start..start + step));
                result = self.map(&[operands, &[result]].concat(), expr, element)?;
            }
            return Ok(result);
        }

        let numbers = (leading..total).flat_map(|tap| tap_numbers(counts, tap));
        let shape = [iterations, step * counts.len()];
        let numbers = self.constant(ElementType::I32, &shape, &Vec::from_iter(numbers))?;
        let mut open = self.open_loop(Trips::forward(iterations));
        let own = [
            self.carry(&mut open, result)?,
            self.scan_slices(&mut open, numbers)?,
        ];
        let expr = combined(so_far(), &mut (0..step).map(listed));
        open.carried[0].next = self.map(&[operands, &own].concat(), expr, element)?;
        Ok(self.close_loop(open)?.carried[0])
    }

    /// Combines the weighted taps of `source`, which are picked along `axis`. A tap has an entry in
    /// the tables of each of `axes`: its index is the sum of the offsets, and its weight the product.
    pub fn combine_taps(
        &mut self,
        source: Value,
        axis: usize,
        axes: &[AxisTaps],
        op: BinaryOp,
    ) -> Result<Value> {
        let mut operands = vec![source];
        operands.extend(axes.iter().map(|taps| taps.offsets));
        operands.extend(axes.iter().filter_map(|taps| taps.weights));
        let counts = Vec::from_iter(axes.iter().map(|taps| self.shape(taps.offsets)[0]));
        let has_gaps = Vec::from_iter(axes.iter().map(|taps| taps.has_gaps));
        let term = |tap: &[Expr]| {
            let weighted = axes
                .iter()
                .zip(tap)
                .filter(|(taps, _)| taps.weights.is_some());
            let weights = weighted
                .enumerate()
                .map(|(index, (_, number))| Expr::pick(1 + axes.len() + index, 0, number.clone()));
            let picked = Expr::pick(0, axis, tap_offset(1, tap));
            // The innermost weights are multiplied first, which rounds as ONNX Runtime does.
            let term = match Vec::from_iter(weights)
                .into_iter()
                .rev()
                .reduce(|a, b| a * b)
            {
                Some(weight) => weight * picked,
                None => picked,
            };
            unless_gap(term, 1, tap, &has_gaps)
        };
        let element = self.element(source);
        // Only the result of a sum may saturate.
        let element = match element.domain() {
            Domain::Int if op == BinaryOp::Add => ElementType::I32,
            _ => element,
        };
        self.fold_taps(&operands, &counts, Combination { op, element }, &term)
    }
}
