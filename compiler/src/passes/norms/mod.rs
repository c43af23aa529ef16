//! Recognizes layer, group and RMS normalizations along the last axes, however they are spelled.
//!
//! From each sum of rows on, the values are followed as polynomials in the row's elements and its
//! statistics. The last value that has the form of a normalization becomes an [`Op::Norm`].

mod polynomial;

use std::collections::{BTreeSet, HashMap};

use polynomial::{
    DEVIATION, ELEMENT, MEAN, MEAN_SQUARE, ONE, Polynomial, Powers, SQUARED_MEAN, is_close, only,
};

use super::views::behind_reshapes;
use crate::ir::BinaryOp::{Add, Div, Equal, Max, Mul, Pow, Sub};
use crate::ir::ElementType::F32;
use crate::ir::{Data, Expr, Graph, NodeId, Norm, Op, Scalar, Size, TensorType, UnaryOp, Value};

/// No spelling has more nodes. It bounds the search from each sum.
const MAX_NODES: usize = 48;

/// A normalization stores two floats for each element of a row, even if its file has none.
const MAX_LEN: usize = 1 << 16;

pub(super) fn recognize_norms(graph: &mut Graph) {
    let revision = graph.revision();
    let schedule = graph.schedule();
    let positions: HashMap<_, _> = schedule.iter().copied().zip(0..).collect();
    for id in schedule {
        if graph.contains(id)
            && let Some(rows) = summed_rows(graph, id)
            && let Some(found) = Search::new(graph, rows).run(&positions)
        {
            replace(graph, rows, found);
        }
    }
    if graph.revision() != revision {
        // Many have only ones for factors, or zeros for offsets.
        super::merge::merge_duplicates(graph);
    }
}

/// The rows whose elements, or whose squares, a node adds up.
fn summed_rows(graph: &Graph, id: NodeId) -> Option<Rows> {
    let len = summed_len(graph, id)?;
    let mut value = behind_reshapes(graph, graph.first_operand(id));
    if let Some(expr) = graph.node(value.node).op.as_map() {
        let operands = graph.operands(value.node);
        let [first, second] = [0, operands.len().min(2).saturating_sub(1)].map(Expr::Operand);
        let is_square = match expr.unsaturated() {
            Expr::Binary(Mul, a, b) => {
                *a == first && (*b == first || (*b == second && operands[0] == operands[1]))
            }
            Expr::Binary(Pow, a, _) => *a == first,
            _ => false,
        };
        if is_square {
            value = behind_reshapes(graph, operands[0]);
        }
    }
    let count = graph.ty(graph.first_operand(id)).element_count();
    (graph.ty(value).element == F32 && graph.ty(value).element_count() == count)
        .then_some(Rows { value, len })
}

/// The length of the rows, if a node is a sum of floats along the last axis.
fn summed_len(graph: &Graph, id: NodeId) -> Option<usize> {
    let Op::Fold(fold) = &graph.node(id).op else {
        return None;
    };
    let ty = graph.ty(graph.first_operand(id));
    let [_, len, inner] = ty.sizes_around(fold.axis);
    let is_row_sum = ty.element == F32 && fold.is_sum() && !fold.scan && inner.is(1);
    (is_row_sum && !len.is_ranged() && (2..=MAX_LEN).contains(&len.extent())).then(|| len.extent())
}

#[derive(Clone, Copy)]
struct Rows {
    value: Value,
    len: usize,
}

struct Found {
    node: NodeId,
    norm: Norm,
    factors: Vec<f64>,
    offsets: Vec<f64>,
}

fn replace(graph: &mut Graph, rows: Rows, found: Found) {
    let id = found.node;
    let count = graph
        .ty(rows.value)
        .element_count()
        .div_floor(rows.len as i64);
    let mut ty = graph.ty(id.into()).clone();
    if ty.sizes().last() != Some(&rows.len.into()) {
        ty = ty.reshaped(sizes![count, rows.len]);
    }
    let mut operands = vec![graph.retyped(rows.value, &ty, id)];
    for numbers in [found.factors, found.offsets] {
        let row = numbers
            .iter()
            .cycle()
            .take(rows.len)
            .map(|&number| number as f32);
        let data = Data::new(&Vec::from_iter(row));
        operands.push(graph.add_constant_before(id, data, TensorType::new(F32, [rows.len])));
    }
    if ty == *graph.ty(id.into()) {
        graph.replace(id, Op::Norm(found.norm), &operands);
    } else {
        let normalized = graph.add_before(id, Op::Norm(found.norm), &operands, ty);
        graph.replace(id, Op::Reshape, &[normalized]);
    }
}

struct Search<'a> {
    graph: &'a Graph,
    rows: Rows,
    known: HashMap<Value, Polynomial>,
    /// What the deviation is the root of, once that has been seen.
    norm: Option<Norm>,
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph, rows: Rows) -> Self {
        let known = HashMap::from([(rows.value, Polynomial::term(ELEMENT, vec![1.0]))]);
        Self {
            graph,
            rows,
            known,
            norm: None,
        }
    }

    /// Visits the readers of known values, in the order of their `positions`.
    fn run(mut self, positions: &HashMap<NodeId, usize>) -> Option<Found> {
        let graph = self.graph;
        let readers = |value| {
            let readers = graph.uses(value).take(MAX_NODES).map(|(reader, _)| reader);
            // A node that this pass has added has no position. It is a normalization, or leads to one.
            readers.filter_map(|reader| Some((*positions.get(&reader)?, reader)))
        };
        let mut pending = BTreeSet::from_iter(readers(self.rows.value));
        let mut found: Option<Found> = None;
        for _ in 0..MAX_NODES {
            let Some((_, id)) = pending.pop_first() else {
                break;
            };
            let Some(polynomial) = self.evaluate(id) else {
                continue;
            };
            // Going on past a value that others read too would normalize twice.
            let may_extend = found
                .as_ref()
                .is_none_or(|found| !graph.is_shared(found.node.into()));
            if may_extend && let Some(later) = self.as_norm(id, &polynomial) {
                found = Some(later);
            }
            self.known.insert(id.into(), polynomial);
            pending.extend(readers(id.into()));
        }
        found
    }

    fn as_norm(&self, id: NodeId, polynomial: &Polynomial) -> Option<Found> {
        let norm = self.norm?;
        let mut terms = polynomial.0.clone();
        let factors = terms.remove(&Powers {
            deviation: -1,
            ..ELEMENT
        })?;
        let offsets = terms.remove(&ONE).unwrap_or(vec![0.0]);
        if norm.is_centred {
            let of_mean = terms.remove(&Powers {
                deviation: -1,
                ..MEAN
            })?;
            let mut pairs = of_mean.iter().zip(&factors);
            if of_mean.len() != factors.len() || !pairs.all(|(&a, &b)| is_close(a, -b)) {
                return None;
            }
        }
        let is_finite = factors
            .iter()
            .chain(&offsets)
            .all(|&number| (number as f32).is_finite());
        (terms.is_empty() && is_finite).then_some(Found {
            node: id,
            norm,
            factors,
            offsets,
        })
    }

    /// Whether a value has an element for each of the rows' own, and not just one for each row.
    fn is_whole(&self, value: Value) -> bool {
        self.graph.ty(value).element_count() == self.graph.ty(self.rows.value).element_count()
    }

    fn evaluate(&mut self, id: NodeId) -> Option<Polynomial> {
        let graph = self.graph;
        match &graph.node(id).op {
            Op::Reshape => self.known.get(&graph.first_operand(id)).cloned(),
            Op::Fold(_) => {
                let terms = graph.first_operand(id);
                let is_row_sum =
                    self.is_whole(terms) && summed_len(graph, id) == Some(self.rows.len);
                self.known
                    .get(&terms)
                    .filter(|_| is_row_sum)?
                    .row_sum(self.rows.len)
            }
            Op::Map(expr) if graph.ty(id.into()).element == F32 => {
                let operands = graph
                    .operands(id)
                    .into_iter()
                    .map(|operand| self.operand(id, operand));
                let operands: Vec<_> = operands.collect::<Option<_>>()?;
                self.expression(&expr.unsaturated(), &operands)
            }
            _ => None,
        }
    }

    /// How many of a value's last axes make a row, if it has the rows' elements.
    fn row_axes(&self, value: Value) -> Option<usize> {
        let sizes = self.graph.ty(value).sizes();
        let make_row =
            |&axes: &usize| Size::product(&sizes[sizes.len() - axes..]) == self.rows.len.into();
        (1..=sizes.len())
            .find(make_row)
            .filter(|_| self.is_whole(value))
    }

    /// `None` unless the operand broadcasts along the rows, or along their elements.
    fn operand(&self, map: NodeId, operand: Value) -> Option<Polynomial> {
        let ty = self.graph.ty(operand);
        let len = self.rows.len;
        let last_extents = |axes| ty.shape.iter().rev().take(axes).product::<usize>();
        let along_row = self.row_axes(map.into()).map(last_extents);
        if let Some(data) = self.graph.constant(operand).filter(|_| ty.element == F32) {
            let numbers = data.elements::<f32>();
            if numbers.iter().all(|&number| number == numbers[0]) {
                return Some(Polynomial::number(numbers[0].into()));
            }
            let is_row = along_row == Some(len) && ty.count() == len;
            let row = || numbers.iter().map(|&number| number.into()).collect();
            return is_row.then(|| Polynomial::term(ONE, row()));
        }
        let count = self.graph.ty(map.into()).element_count();
        let per_row = along_row == Some(1) && ty.element_count() * len == count;
        let fits = ty.element_count() == count || per_row;
        self.known.get(&operand).filter(|_| fits).cloned()
    }

    fn expression(&mut self, expr: &Expr, operands: &[Polynomial]) -> Option<Polynomial> {
        match expr {
            Expr::Operand(operand) => Some(operands[*operand].clone()),
            Expr::Literal(Scalar::Float(number)) => Some(Polynomial::number((*number).into())),
            Expr::Unary(UnaryOp::Sqrt, a) => {
                let square = self.expression(a, operands)?;
                self.root(square)
            }
            // Keras and Flax keep rounding from making a variance negative.
            Expr::Unary(UnaryOp::Clamp(bounds), a)
                if bounds.low == 0.0 && bounds.high >= f32::MAX.into() =>
            {
                self.expression(a, operands).filter(Polynomial::is_variance)
            }
            // ONNX's `Max` looks for NaN, of which a normalization makes a row of NaN too.
            Expr::Select(parts) => match &**parts {
                [Expr::Binary(Equal, a, b), chosen, otherwise] if a == b => {
                    let is_constant = self
                        .expression(a, operands)?
                        .as_number()
                        .is_some_and(f64::is_finite);
                    self.expression(chosen, operands)
                        .filter(|_| is_constant || *otherwise == **a)
                }
                _ => None,
            },
            Expr::Binary(op, a, b) => {
                let a = self.expression(a, operands)?;
                let b = self.expression(b, operands)?;
                match (op, b.as_number()) {
                    (Add, _) => Some(a.plus(&b)),
                    (Sub, _) => Some(a.plus(&b.times(&Polynomial::number(-1.0))?)),
                    (Mul, _) => a.times(&b),
                    (Div, _) => a.times(&b.inverse()?),
                    (Max, Some(0.0)) => Some(a).filter(Polynomial::is_variance),
                    (Max, None) if a.as_number() == Some(0.0) => {
                        Some(b).filter(Polynomial::is_variance)
                    }
                    (Pow, Some(2.0)) => a.times(&a),
                    (Pow, Some(0.5)) => self.root(a),
                    (Pow, Some(-0.5)) => self.root(a)?.inverse(),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The root of a multiple of the variance or of the mean square, plus a number.
    fn root(&mut self, mut square: Polynomial) -> Option<Polynomial> {
        let mut take = |powers| {
            square
                .0
                .remove(&powers)
                .map_or(Some(0.0), |numbers| only(&numbers))
        };
        let factor = take(MEAN_SQUARE)?;
        let of_mean = take(SQUARED_MEAN)?;
        let norm = Norm {
            is_centred: of_mean != 0.0,
            epsilon: (take(ONE)? / factor) as f32,
        };
        let fits = square.0.is_empty()
            && factor > 0.0
            && (0.0..f32::MAX).contains(&norm.epsilon)
            && (!norm.is_centred || is_close(of_mean, -factor))
            && *self.norm.get_or_insert(norm) == norm;
        fits.then(|| Polynomial::term(DEVIATION, vec![factor.sqrt()]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites_within};

    const ERROR: f32 = 1e-5;

    /// Starts a graph whose rows are `%x`.
    const STATISTICS: &str = "%x: f32[2,4] = input
        %sum: f32[2,1] = fold %x axis=1 { x0 + x1 }
        %mean: f32[2,1] = map %sum { x0 / 4.0 }
        %squares: f32[2,4] = map %x { x0 * x0 }
        %total: f32[2,1] = fold %squares axis=1 { x0 + x1 }";

    const SCALED: &str = "%x: f32[2,4] = input
        %factors: f32[4] = const values=[1, 2, 3, 4]
        %offsets: f32[4] = const values=[0, 1, 0, -1]
        %y: f32[2,4] = norm %x, %factors, %offsets epsilon=0.5
        output %y";

    fn plain(attributes: &str) -> String {
        format!(
            "%x: f32[2,4] = input
            %ones: f32[4] = const values=[1, 1, 1, 1]
            %zeros: f32[4] = const values=[0, 0, 0, 0]
            %y: f32[2,4] = norm %x, %ones, %zeros {attributes}
            output %y"
        )
    }

    /// A graph with `%root` and `%y` as these formulas. The first reads the sum of squares and the
    /// mean, and the second the element, the mean and the root.
    fn spelled(root: &str, result: &str) -> String {
        format!(
            "{STATISTICS}
            %root: f32[2,1] = map %total, %mean {{ {root} }}
            %y: f32[2,4] = map %x, %mean, %root {{ {result} }}
            output %y"
        )
    }

    #[test]
    fn a_layer_normalization_takes_in_its_factors_and_offsets() {
        let before = "%x: f32[2,4] = input
            %sum: f32[2,1] = fold %x axis=1 { x0 + x1 }
            %centred: f32[2,4] = map %x, %sum { x0 - x1 / 4.0 }
            %squares: f32[2,4] = map %centred { pow(x0, 2.0) }
            %total: f32[2,1] = fold %squares axis=1 { x0 + x1 }
            %standard: f32[2,4] = map %centred, %total { x0 / sqrt(x1 / 4.0 + 0.5) }
            %factors: f32[4] = const values=[1, 2, 3, 4]
            %offsets: f32[4] = const values=[0, 1, 0, -1]
            %y: f32[2,4] = map %standard, %factors, %offsets { x0 * x1 + x2 }
            output %y";
        assert_rewrites_within(ERROR, recognize_norms, before, SCALED);
    }

    #[test]
    fn the_mean_may_be_part_of_the_offset() {
        let before = format!(
            "{STATISTICS}
            %factors: f32[4] = const values=[1, 2, 3, 4]
            %offsets: f32[4] = const values=[0, 1, 0, -1]
            %inverse: f32[2,1] = map %total, %mean {{ 1.0 / sqrt(x0 / 4.0 - x1 * x1 + 0.5) }}
            %scale: f32[2,4] = map %inverse, %factors {{ x0 * x1 }}
            %y: f32[2,4] = map %x, %scale, %offsets, %mean {{ x0 * x1 + (x2 - x3 * x1) }}
            output %y"
        );
        assert_rewrites_within(ERROR, recognize_norms, &before, SCALED);
    }

    #[test]
    fn a_variance_may_be_kept_from_going_below_zero() {
        for variance in [
            "clamp(V, 0, inf)",
            "max(0.0, V)",
            "select(equal(V, V), max(V, 0.0), V)",
            "select(equal(0.0, 0.0), max(0.0, V), 0.0)",
        ] {
            let root = format!("sqrt({variance} + 0.5)").replace('V', "x0 / 4.0 - x1 * x1");
            let before = spelled(&root, "(x0 - x1) / x2");
            assert_rewrites_within(ERROR, recognize_norms, &before, &plain("epsilon=0.5"));
        }
    }

    #[test]
    fn rows_may_be_centred_twice() {
        let before = "%x: f32[2,4] = input
            %sum: f32[2,1] = fold %x axis=1 { x0 + x1 }
            %centred: f32[2,4] = map %x, %sum { x0 - x1 / 4.0 }
            %rest: f32[2,1] = fold %centred axis=1 { x0 + x1 }
            %squares: f32[2,4] = map %centred { x0 * x0 }
            %total: f32[2,1] = fold %squares axis=1 { x0 + x1 }
            %variance: f32[2,1] = map %total, %rest { max(x0 / 4.0 - x1 * x1 / 16.0, 0.0) }
            %y: f32[2,4] = map %centred, %rest, %variance { (x0 - x1 / 4.0) / sqrt(x2 + 0.5) }
            output %y";
        assert_rewrites_within(ERROR, recognize_norms, before, &plain("epsilon=0.5"));
    }

    #[test]
    fn a_root_mean_square_is_not_centred() {
        let before = "%x: f32[2,4] = input
            %squares: f32[2,4] = map %x { pow(x0, 2.0) }
            %total: f32[2,1] = fold %squares axis=1 { x0 + x1 }
            %y: f32[2,4] = map %x, %total { x0 * pow(x1 * 0.25 + 0.5, -0.5) }
            output %y";
        let after = plain("epsilon=0.5 centred=false");
        assert_rewrites_within(ERROR, recognize_norms, before, &after);
    }

    #[test]
    fn a_group_spans_several_axes_and_leaves_the_factors_of_its_channels() {
        assert_rewrites_within(
            ERROR,
            recognize_norms,
            "%x: f32[2,2,2] = input
            %rows: f32[2,4,1] = reshape %x
            %sum: f32[2,1,1] = fold %rows axis=1 { x0 + x1 }
            %squares: f32[2,4,1] = map %rows, %sum { (x0 - x1 / 4.0) * (x0 - x1 / 4.0) }
            %total: f32[2,1,1] = fold %squares axis=1 { x0 + x1 }
            %standard: f32[2,2,2] = map %x, %sum, %total { (x0 - x1 / 4.0) / sqrt(x2 / 4.0 + 0.5) }
            %twos: f32[2,1,1] = const values=[2, 2]
            %doubled: f32[2,2,2] = map %standard, %twos { x0 * x1 }
            %factors: f32[2,2,1] = const values=[1, 2, 3, 4]
            %y: f32[2,2,2] = map %doubled, %factors { x0 * x1 }
            output %y",
            "%x: f32[2,2,2] = input
            %rows: f32[2,4] = reshape %x
            %twos: f32[4] = const values=[2, 2, 2, 2]
            %zeros: f32[4] = const values=[0, 0, 0, 0]
            %normalized: f32[2,4] = norm %rows, %twos, %zeros epsilon=0.5
            %doubled: f32[2,2,2] = reshape %normalized
            %factors: f32[2,2,1] = const values=[1, 2, 3, 4]
            %y: f32[2,2,2] = map %doubled, %factors { x0 * x1 }
            output %y",
        );
    }

    #[test]
    fn other_formulas_stay() {
        for (root, result) in [
            ("sqrt(x0 / 4.0 - x1 * x1) + 0.5", "(x0 - x1) / x2"),
            ("sqrt(x0 / 3.0 - x1 * x1 + 0.5)", "(x0 - x1) / x2"),
            ("sqrt(x0 / 4.0 - x1 * x1 - 0.5)", "(x0 - x1) / x2"),
            ("sqrt(max(x0 / 4.0 - x1 * x1, 20.0))", "(x0 - x1) / x2"),
            ("sqrt(clamp(x0 / 4.0 - x1 * x1, 0, 1))", "(x0 - x1) / x2"),
            ("sqrt(x0 / 4.0 - x1 * x1 + 0.5)", "x0 / x2"),
            ("sqrt(x0 / 4.0 + 0.5)", "(x0 - x1) / x2"),
            ("sqrt(x0 / 4.0 - x1 * x1 + 0.5)", "(x0 - x1) / x2 + x0"),
        ] {
            assert_keeps(recognize_norms, &spelled(root, result));
        }
    }

    #[test]
    fn statistics_that_broadcast_across_the_rows_stay() {
        assert_keeps(
            recognize_norms,
            "%x: f32[2,2] = input
            %squares: f32[2,2] = map %x { x0 * x0 }
            %total: f32[2,1] = fold %squares axis=1 { x0 + x1 }
            %across: f32[2] = reshape %total
            %y: f32[2,2] = map %x, %across { x0 / sqrt(x1) }
            output %y",
        );
    }
}
