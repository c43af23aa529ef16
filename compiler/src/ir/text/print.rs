use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};

use crate::ir::{
    Bounds, Epilogue, Expr, Graph, Op, Padding, Quantization, Scalar, Softmax, TensorType, UnaryOp,
    Window,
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
    let (mut labels, mut taken, mut numbers) = (HashMap::new(), HashSet::new(), 0..);
    for id in graph.schedule() {
        let node = graph.node(id);
        let mut line = Line {
            text: String::new(),
            detail,
        };
        let operands: Vec<&String> = graph
            .operands(id)
            .iter()
            .map(|value| &labels[value])
            .collect();
        let mut own = Vec::new();
        for ty in &node.results {
            let is_named = own.is_empty() && is_word(&node.name) && taken.insert(&node.name);
            let label = if is_named {
                node.name.clone()
            } else {
                numbers.next().unwrap_or(0).to_string()
            };
            line.push(format_args!(
                "{}%{label}: ",
                if own.is_empty() { "" } else { ", " }
            ));
            line.ty(ty);
            own.push(label);
        }
        line.push(if own.is_empty() { "" } else { " = " });
        match &node.op {
            Op::Extension(call) => line.push(call),
            op => line.push(op.name()),
        }
        for (index, operand) in operands.iter().enumerate() {
            line.push(format_args!(
                "{} %{operand}",
                if index > 0 { "," } else { "" }
            ));
        }
        line.op(&node.op, node.results.first());
        if own.first().or(operands.first().copied()) != Some(&node.name) {
            line.push(format_args!(" name={:?}", node.name));
        }
        text += &line.text;
        text.push('\n');
        if let Op::While(body) = &node.op {
            text.extend(
                print(&body.0, detail)
                    .lines()
                    .flat_map(|line| ["    ", line, "\n"])
                    .chain(["end\n"]),
            );
        }
        labels.extend(graph.results(id).zip(own));
    }
    text
}

fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

struct Line {
    text: String,
    detail: Detail,
}

impl Line {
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
            Op::Store | Op::TopK | Op::Check | Op::While(_) | Op::Softmax(Softmax::FixedPoint) => {}
            Op::Concat { axis } => self.attribute("axis", axis, None),
            Op::Suppress { overlap } => self.attribute("overlap", overlap, None),
            Op::Fold(fold) => {
                self.attribute("axis", fold.axis, None);
                self.attribute("in_order", fold.in_order, Some(false));
                self.push(format_args!(" {{ {} }}", fold.expr));
            }
            Op::Constant(data) | Op::State(data) => {
                self.push(" values=");
                self.list(
                    result
                        .map(|ty| data.texts(ty.element))
                        .unwrap_or_default()
                        .into_iter(),
                );
            }
            Op::Map(expr) => self.push(format_args!(" {{ {expr} }}")),
            Op::View(view) => {
                self.attribute("strides", &view.strides, None);
                self.attribute("offset", view.offset, Some(0));
            }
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
        if let Some(r) = &epilogue.requantization {
            self.attribute(
                "zero_points",
                [r.input_zero, r.weight_zero, r.output_zero],
                None,
            );
            self.push(" multipliers=");
            self.list(
                r.multipliers
                    .iter()
                    .map(|m| format!("[{},{}]", m.mantissa, m.exponent)),
            );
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
                let side = |side: &Expr, least| match side {
                    Self::Binary(inner, ..) if inner.infix().is_some_and(|it| it.1 < least) => {
                        format!("({side})")
                    }
                    _ => side.to_string(),
                };
                write!(
                    f,
                    "{} {symbol} {}",
                    side(a, precedence),
                    side(b, precedence + 1)
                )
            }
        }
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
