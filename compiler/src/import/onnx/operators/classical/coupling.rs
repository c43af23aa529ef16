//! From a result for each pair of classes to one for each class.

use crate::Result;
use crate::compose::{Composer, Tie, placeholders, x};
use crate::ir::BinaryOp::{Add, And, Equal, Less, LessEqual, Max};
use crate::ir::ElementType::{F32, I32, U8};
use crate::ir::UnaryOp::{Abs, ToFloat};
use crate::ir::open_bodies::Condition;
use crate::ir::{Expr, Trips, Value};
use crate::limits::table_len;

/// The pairs (0, 1), (0, 2) and so on. Its tables are `[class, 1, rival]`.
pub(super) struct Pairs {
    classes: usize,
    /// The number of the pair that the two form.
    numbers: Value,
    /// 1 if the class is the first of that pair, -1 if it is the second, and 0 against itself.
    sides: Value,
}

impl Pairs {
    pub fn new(composer: &mut Composer, classes: usize) -> Result<Self> {
        let mut numbers = vec![0; table_len(classes * classes)?];
        let mut sides = numbers.clone();
        let mut number = 0;
        for first in 0..classes {
            for second in first + 1..classes {
                numbers[first * classes + second] = number;
                numbers[second * classes + first] = number;
                sides[first * classes + second] = 1;
                sides[second * classes + first] = -1;
                number += 1;
            }
        }
        Ok(Self {
            classes,
            numbers: composer.constant(I32, &[classes, 1, classes], &numbers)?,
            sides: composer.constant(I32, &[classes, 1, classes], &sides)?,
        })
    }

    pub fn count(&self) -> usize {
        self.classes * (self.classes - 1) / 2
    }

    /// From `[rows, pairs]` to `[class, rows, rival]`.
    fn spread(&self, composer: &mut Composer, results: Value) -> Result<Value> {
        composer.map_f32(&[results, self.numbers], Expr::pick(0, 1, x(1)))
    }

    /// For each row, the first class that wins the most pairs. A positive decision is for the first
    /// class of its pair.
    pub fn most_voted(&self, composer: &mut Composer, decisions: Value) -> Result<Value> {
        let decisions = self.spread(composer, decisions)?;
        let winner = Expr::from(0.0).with(Less, x(0)).select(1, -1);
        let wins = composer.map_i32(&[decisions, self.sides], winner.with(Equal, x(1)))?;
        let votes = composer.reduce_rows(wins, Add)?;
        composer.index_of_extreme(votes, 0, Max, Tie::First)
    }
}

/// The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification by
/// pairwise coupling" (2004), which minimizes `p Q p` over the probabilities `p`.
///
/// libsvm ends its iterations while the error is far above the tolerance here, so each row ends after
/// the same one as there.
pub(super) fn class_probabilities(
    composer: &mut Composer,
    pairs: &Pairs,
    pairwise: Value,
) -> Result<Value> {
    const MAX_SWEEPS: i32 = 100;

    let shape = sizes![composer.ty(pairwise).size(0), pairs.classes];
    let matrix = Matrix::new(composer, pairs, pairwise)?;
    let share = 1.0 / pairs.classes as f32;
    let uniform = composer.constant(F32, &[], &[share])?;
    let sums = composer.reduce(matrix.rows, &[0], Add)?;
    let sums = composer.reshape(sums, &shape)?;
    let first = Estimate {
        probabilities: composer.broadcast_to(uniform, &shape)?,
        gradient: composer.map_f32(&[sums], x(0) * share)?,
    };
    let first_unsettled = first.unsettled_rows(composer)?;
    let no_sweeps = composer.constant(I32, &[], &[0])?;
    let goes_on = |composer: &mut Composer, unsettled: Value, sweeps: Value| {
        let any = composer.reduce(unsettled, &[0, 1], Max)?;
        composer.map(
            &[any, sweeps],
            x(0).with(And, x(1).with(Less, MAX_SWEEPS)),
            U8,
        )
    };
    let enters = goes_on(composer, first_unsettled, no_sweeps)?;

    let mut open = composer.open_loop(Trips::While);
    let estimate = Estimate {
        probabilities: composer.carry(&mut open, first.probabilities)?,
        gradient: composer.carry(&mut open, first.gradient)?,
    };
    let unsettled = composer.carry(&mut open, first_unsettled)?;
    let sweeps = composer.carry(&mut open, no_sweeps)?;
    let estimate = estimate.swept(composer, &matrix, unsettled)?;
    let unsettled = estimate.unsettled_rows(composer)?;
    let sweeps = composer.map_i32(&[sweeps], x(0) + 1)?;
    let next = [estimate.probabilities, estimate.gradient, unsettled, sweeps];
    for (carried, next) in open.carried.iter_mut().zip(next) {
        carried.next = next;
    }
    open.condition = Some(Condition {
        first: enters,
        next: goes_on(composer, unsettled, sweeps)?,
    });
    Ok(composer.close_loop(open)?.carried[0])
}

/// `Q` for each row of the batch. Each tensor has a slice for each class.
struct Matrix {
    /// `[class, rows, rival]`
    rows: Value,
    /// `[class, rows, 1]`
    diagonal: Value,
    /// `[class, 1, rival]`
    identity: Value,
}

impl Matrix {
    fn new(composer: &mut Composer, pairs: &Pairs, pairwise: Value) -> Result<Self> {
        let firsts = pairs.spread(composer, pairwise)?;
        let second = || Expr::from(1.0) - x(0);
        let rival = || x(1).with(Equal, 1).select(second(), x(0));
        let square = x(1).select(rival() * rival(), 0.0);
        let squares = composer.map_f32(&[firsts, pairs.sides], square)?;
        let diagonal = composer.reduce_rows(squares, Add)?;
        let entry = x(1).select(x(0) * second() * -1.0, x(2));
        Ok(Self {
            rows: composer.map_f32(&[firsts, pairs.sides, diagonal], entry)?,
            diagonal,
            identity: composer.map_f32(&[pairs.sides], x(0).with(Equal, 0).apply(ToFloat))?,
        })
    }
}

/// `p` and `Q p`, each `[rows, classes]`.
struct Estimate {
    probabilities: Value,
    gradient: Value,
}

impl Estimate {
    /// 1 for each row in which some element of `Q p` is still far from `p Q p`.
    fn unsettled_rows(&self, composer: &mut Composer) -> Result<Value> {
        let tolerance = 0.005 / composer.shape(self.gradient)[1] as f32;
        let terms = composer.map_f32(&[self.probabilities, self.gradient], x(0) * x(1))?;
        let objective = composer.reduce_rows(terms, Add)?;
        let is_far = Expr::from(tolerance).with(LessEqual, (x(0) - x(1)).apply(Abs));
        let far = composer.map_i32(&[self.gradient, objective], is_far)?;
        composer.reduce_rows(far, Max)
    }

    /// Improves each class's probability in turn, in the `unsettled` rows.
    fn swept(&self, composer: &mut Composer, matrix: &Matrix, unsettled: Value) -> Result<Self> {
        let classes = composer.shape(self.gradient)[1];
        let mut open = composer.open_loop(Trips::forward(classes));
        let probabilities = composer.carry(&mut open, self.probabilities)?;
        let gradient = composer.carry(&mut open, self.gradient)?;
        let row = composer.scan_slices(&mut open, matrix.rows)?;
        let diagonal = composer.scan_slices(&mut open, matrix.diagonal)?;
        let unit = composer.scan_slices(&mut open, matrix.identity)?;

        let terms = composer.map_f32(&[gradient, probabilities, unit], x(0) * (x(1) - x(2)))?;
        let excess = composer.reduce_rows(terms, Add)?;
        let step = composer.map_f32(
            &[unsettled, excess, diagonal],
            x(0).select(x(1) / x(2), 0.0),
        )?;
        let [old, direction, length] = placeholders();
        let moved = (old + direction * length.clone()) / (length + 1.0);
        open.carried[0].next = composer.map_f32(&[probabilities, unit, step], moved.clone())?;
        open.carried[1].next = composer.map_f32(&[gradient, row, step], moved)?;
        let last = composer.close_loop(open)?.carried;
        Ok(Self {
            probabilities: last[0],
            gradient: last[1],
        })
    }
}
