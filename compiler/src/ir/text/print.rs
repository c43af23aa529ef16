use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};

use crate::ir::{
    Aggregate, Attention, Bounds, Cell, Epilogue, Expr, Graph, Guard, Multiplier, Node, NodeId, Op,
    Padding, Quantization, Requantization, Requirement, Scalar, Signal, Size, Softmax, TensorType,
    Trips, UnaryOp, Value, Window,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Everything, so that the text parses back.
    Full,
    /// Lists of weights, scales and multipliers give way to `..`.
    Outline,
}

pub fn print(graph: &Graph, detail: Detail) -> String {
    let mut text = String::new();
    let mut labels = Labels::default();
    let mut line = Line {
        text: &mut text,
        detail,
    };
    line.ranges(graph);
    let mut states = graph.state_nodes().iter();
    let mut stores = graph.store_nodes().into_iter();
    for scheduled in graph.schedule() {
        // The text pairs states with stores by their order.
        let id = match graph.node(scheduled).op {
            Op::State(_) => *states.next().expect("each state is listed"),
            Op::Store => stores.next().expect("each store is listed"),
            _ => scheduled,
        };
        let node = graph.node(id);
        labels.define(graph, id);
        let results: Vec<_> = graph.results(id).map(|value| labels.get(value)).collect();
        let operands: Vec<_> = graph
            .operands(id)
            .into_iter()
            .map(|value| labels.get(value))
            .collect();
        let mut line = Line {
            text: &mut text,
            detail,
        };
        line.statement(node, &results, &operands);
        if let Some(classes) = graph
            .labels
            .get(&node.name)
            .filter(|_| node.op == Op::Output)
        {
            line.push(format_args!(" labels={classes}"));
        }
        line.push("\n");
        for (index, body) in node.op.bodies().iter().enumerate() {
            if index > 0 {
                line.push("else\n");
            }
            for statement in print(&body.0, detail).lines() {
                line.push(format_args!("    {statement}\n"));
            }
        }
        if !node.op.bodies().is_empty() {
            line.push("end\n");
        }
    }
    if let Some(state) = graph.generator() {
        text += &format!("generator %{}\n", labels.get(state));
    }
    text
}

#[derive(Default)]
struct Labels<'a> {
    by_value: HashMap<Value, String>,
    taken_names: HashSet<&'a str>,
    next_number: usize,
}

impl<'a> Labels<'a> {
    /// A node's first result gets its name, if that is a word and still free. Others get numbers.
    fn define(&mut self, graph: &'a Graph, id: NodeId) {
        let name = &graph.node(id).name;
        for value in graph.results(id) {
            if value.result == 0 && is_word(name) && self.taken_names.insert(name) {
                self.by_value.insert(value, name.clone());
            } else {
                self.by_value.insert(value, self.next_number.to_string());
                self.next_number += 1;
            }
        }
    }

    fn get(&self, value: Value) -> &str {
        &self.by_value[&value]
    }
}

fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Appends to the text.
struct Line<'a> {
    text: &'a mut String,
    detail: Detail,
}

impl Line<'_> {
    fn ranges(&mut self, graph: &Graph) {
        for range in &graph.ranges {
            self.push(format_args!("range name={:?}", range.name));
            self.attribute("sizes", [range.least, range.greatest], None);
            self.attribute("step", range.step, Some(1));
            self.attribute("measured", range.is_measured, Some(false));
            self.push("\n");
        }
        for Requirement {
            margin,
            layer,
            reason,
        } in &graph.requirements
        {
            self.push("require");
            self.attribute("margin", margin, None);
            self.push(format_args!(" name={layer:?} reason={reason:?}\n"));
        }
    }

    /// `results` and `operands` are labels.
    fn statement(&mut self, node: &Node, results: &[&str], operands: &[&str]) {
        for (index, (label, ty)) in results.iter().zip(&node.results).enumerate() {
            self.push(format_args!("%{label}: "));
            self.ty(ty);
            self.push(if index + 1 < results.len() {
                ", "
            } else {
                " = "
            });
        }
        match &node.op {
            Op::Extension(call) => self.push(call),
            op => self.push(op.name()),
        }
        if !operands.is_empty() {
            self.push(format_args!(" %{}", operands.join(", %")));
        }
        self.op(&node.op, node.results.first());
        let default_name = results.first().or(operands.first());
        if default_name != Some(&node.name.as_str()) {
            self.push(format_args!(" name={:?}", node.name));
        }
    }

    fn push(&mut self, text: impl fmt::Display) {
        write!(self.text, "{text}").expect("a String takes any text");
    }

    /// Prints ` name=value` unless that is the default.
    fn attribute<T: fmt::Debug + PartialEq>(&mut self, name: &str, value: T, default: Option<T>) {
        if default.as_ref() != Some(&value) {
            self.push(format_args!(
                " {name}={}",
                format!("{value:?}").replace(' ', "")
            ));
        }
    }

    fn list<T: fmt::Display>(&mut self, items: impl ExactSizeIterator<Item = T>) {
        if self.detail == Detail::Outline && items.len() > 1 {
            return self.push("[..]");
        }
        let items: Vec<_> = items.map(|item| item.to_string()).collect();
        self.push(format_args!("[{}]", items.join(",")));
    }

    fn ty(&mut self, ty: &TensorType) {
        self.push(ty);
        match &ty.quantization {
            None => {}
            Some(Quantization::PerTensor { scale, zero_point }) => {
                self.push(format_args!(" q({scale:?}, {zero_point})"))
            }
            Some(Quantization::PerAxis {
                axis,
                scales,
                zero_points,
            }) => {
                self.push(" q(");
                self.list(scales.iter().map(|&scale| Scalar::Float(scale)));
                self.push(", ");
                self.list(zero_points.iter());
                self.push(format_args!(", {axis})"));
            }
        }
    }

    fn op(&mut self, op: &Op, result: Option<&TensorType>) {
        match op {
            Op::Input | Op::Output | Op::Reshape | Op::Retype | Op::Extension(_) => {}
            Op::Store | Op::TopK | Op::Check | Op::If(_) | Op::Softmax(Softmax::FixedPoint) => {}
            Op::Concat { axis } | Op::UpdateSlice { axis } => self.attribute("axis", axis, None),
            Op::Loop(repeated) => {
                if let Trips::Counted { count, is_reversed } = &repeated.trips {
                    self.attribute("count", count, None);
                    self.attribute("reversed", *is_reversed, Some(false));
                    self.attribute("carried", repeated.carried, Some(0));
                    self.attribute("scanned", repeated.scanned, Some(0));
                }
            }
            Op::Fail { reason } => self.push(format_args!(" reason={reason:?}")),
            Op::Cell(cell) => self.cell(*cell),
            Op::Suppress { overlap } => self.attribute("overlap", overlap, None),
            Op::Trees(forest) => {
                self.attribute("aggregate", forest.aggregate(), Some(Aggregate::Sum));
                self.push(" roots=");
                self.list(forest.roots().iter());
                self.push(" nodes=");
                self.list(forest.nodes().iter());
            }
            Op::Fourier(fourier) => {
                self.attribute("inverse", fourier.is_inverse, Some(false));
                self.attribute("real", fourier.is_real, Some(false));
            }
            Op::Signal(Signal::Fourier(fourier)) => {
                self.attribute("inverse", fourier.is_inverse, Some(false));
            }
            Op::Signal(Signal::FilterBank { starts, lengths }) => {
                self.attribute("starts", starts, None);
                self.attribute("lengths", lengths, None);
            }
            Op::Fold(fold) => {
                self.attribute("axis", fold.axis, None);
                self.attribute("in_order", fold.in_order, Some(false));
                self.push(format_args!(" {{ {} }}", fold.expr));
            }
            Op::Constant(data) | Op::State(data) => {
                self.push(" values=");
                let texts = result.map(|ty| data.texts(ty.element));
                self.list(texts.unwrap_or_default().iter());
            }
            Op::Map(expr) => self.push(format_args!(" {{ {expr} }}")),
            Op::View(view) => {
                self.attribute("strides", &view.strides, None);
                self.attribute("offset", view.offset, Some(0));
            }
            Op::RangedView(view) => {
                self.attribute("strides", &view.strides, None);
                self.attribute("offset", &view.offset, Some(&Size::ZERO));
            }
            Op::Sizes(sizes) => self.attribute("values", sizes, None),
            Op::Attention(attention) => self.attention(attention),
            Op::Norm(norm) => {
                self.attribute("epsilon", norm.epsilon, None);
                self.attribute("centred", norm.is_centred, Some(true));
            }
            Op::Measure(range) => self.attribute("range", range.index, None),
            Op::BlockMatMul | Op::SelectBoxes | Op::Positions | Op::Signal(Signal::SquareRoot) => {}
            Op::Border { padding, zero } => {
                self.attribute("pad", padding, None);
                self.attribute("zero", *zero, Some(0));
            }
            Op::Conv(conv) => {
                self.window(&conv.window);
                self.attribute("groups", conv.groups, Some(1));
                self.epilogue(&conv.epilogue);
            }
            Op::MatMul(epilogue) => self.epilogue(epilogue),
            Op::Pool(pool) => {
                self.attribute("window", pool.window.size, None);
                self.window(&pool.window);
                self.clamp(pool.clamp);
                self.attribute("keeps_nan", pool.keeps_nan, Some(false));
            }
            Op::Softmax(Softmax::Float { beta }) => self.attribute("beta", *beta, Some(1.0)),
        }
    }

    fn attention(&mut self, attention: &Attention) {
        self.attribute("keys", &attention.keys, None);
        self.attribute("depth", attention.depth, None);
        self.attribute("query_axis", attention.query_axis, None);
        let reads = || attention.reads.iter();
        self.attribute(
            "strides",
            Vec::from_iter(reads().map(|read| &read.strides)),
            None,
        );
        let offsets = Vec::from_iter(reads().map(|read| &read.offset));
        self.attribute("offsets", offsets, Some(vec![&Size::ZERO; reads().len()]));
        self.attribute("scale", attention.scale, Some(1.0));
        if let Some(shift) = &attention.causal {
            self.attribute("causal", shift, None);
        }
        self.attribute("saturates", attention.saturates, Some(false));
        self.attribute("guard", attention.guard, Some(Guard::None));
    }

    fn cell(&mut self, cell: Cell) {
        match cell {
            Cell::Rnn | Cell::Gru | Cell::GruReset | Cell::GruUpdate => {}
            Cell::Lstm { clip } => self.attribute("clip", clip, Some(f32::INFINITY)),
            Cell::IntegerLstm(lstm) => {
                let pair = |multiplier: Multiplier| [multiplier.mantissa, multiplier.exponent];
                let multipliers = [lstm.to_cell, lstm.to_hidden].map(pair);
                self.attribute("power", lstm.cell_power, None);
                self.attribute("multipliers", multipliers, None);
                self.attribute("clip", lstm.clip, Some(0));
                self.attribute("zero", lstm.hidden_zero, Some(0));
            }
            Cell::Svdf { zero_point } => self.attribute("zero", zero_point, Some(0)),
        }
    }

    fn window(&mut self, window: &Window) {
        self.attribute("stride", window.stride, Some([1, 1]));
        self.attribute("dilation", window.dilation, Some([1, 1]));
        self.attribute("pad", window.padding, Some(Padding::default()));
    }

    fn clamp(&mut self, bounds: Bounds) {
        if bounds != Bounds::NONE {
            self.push(format_args!(
                " clamp=[{},{}]",
                bound(bounds.low),
                bound(bounds.high)
            ));
        }
    }

    fn epilogue(&mut self, epilogue: &Epilogue) {
        if let Some(Requantization {
            input_zero,
            weight_zero,
            output_zero,
            multipliers,
        }) = &epilogue.requantization
        {
            self.attribute("zero_points", [input_zero, weight_zero, output_zero], None);
            self.push(" multipliers=");
            let pair = |&Multiplier { mantissa, exponent }| format!("[{mantissa},{exponent}]");
            self.list(multipliers.iter().map(pair));
        }
        if let Some(scaling) = &epilogue.weight_scaling {
            self.push(" scales=");
            self.list(scaling.scales.iter().map(|scale| format!("{scale:?}")));
            self.push(" zero_points=");
            self.list(scaling.zero_points.iter().map(i32::to_string));
        }
        self.clamp(epilogue.clamp);
        if let Some(expr) = &epilogue.residual {
            self.push(format_args!(" {{ {expr} }}"));
        }
    }
}

/// A float always shows a point or an exponent, and an integer never.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "double({value:?})"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Wide(value) => write!(f, "wide({value})"),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operand(index) => write!(f, "x{index}"),
            Self::Literal(value) => value.fmt(f),
            Self::Pick {
                operand,
                axis,
                index,
            } => write!(f, "pick(x{operand}, {axis}, {index})"),
            Self::Select(parts) => write!(f, "select({}, {}, {})", parts[0], parts[1], parts[2]),
            Self::Unary(UnaryOp::Clamp(bounds), a) => {
                write!(
                    f,
                    "clamp({a}, {}, {})",
                    bound(bounds.low),
                    bound(bounds.high)
                )
            }
            Self::Unary(UnaryOp::Rescale(m), a) => {
                write!(f, "rescale({a}, {}, {})", m.mantissa, m.exponent)
            }
            Self::Unary(op, a) => write!(f, "{}({a})", op.name()),
            Self::Binary(op, a, b) => {
                let Some((symbol, precedence)) = op.infix() else {
                    return write!(f, "{}({a}, {b})", op.name());
                };
                // Operators associate to the left.
                write_operand(f, a, precedence)?;
                write!(f, " {symbol} ")?;
                write_operand(f, b, precedence + 1)
            }
        }
    }
}

/// In parentheses if its operator has less than `min_precedence`.
fn write_operand(f: &mut fmt::Formatter<'_>, operand: &Expr, min_precedence: u8) -> fmt::Result {
    if let Expr::Binary(op, ..) = operand
        && let Some((_, precedence)) = op.infix()
        && precedence < min_precedence
    {
        write!(f, "({operand})")
    } else {
        write!(f, "{operand}")
    }
}

/// One end of a clamp. The largest float would otherwise have 39 digits.
fn bound(number: f64) -> String {
    if number.abs() < 1e20 {
        number.to_string()
    } else {
        format!("{number:e}")
    }
}
