//! A compact kernel rescales its sums to `i16` itself, if that is all that the map after it does.
//! Fusing may have joined that map with later ones, such as a residual's sum.

use nnbake_compiler::formulas::SumRescale;
use nnbake_compiler::ir::ElementType::I16;
use nnbake_compiler::ir::{Bounds, Expr, Graph, NodeId, Op, TensorType, Value};

use crate::kernels::compact::mixed::shorts::ShortScaling;

/// Gives each such rescaling a map of its own again.
pub(super) fn split_rescales(graph: &mut Graph) {
    for id in graph.schedule() {
        while let Some((part, sums)) = inner_rescale(graph, id) {
            split(graph, id, &part, sums);
        }
    }
}

/// A proper part of the map `id` that rescales a layer's sums to `i16`, and those sums.
fn inner_rescale(graph: &Graph, id: NodeId) -> Option<(Expr, Value)> {
    let expr = graph.node(id).op.as_map()?;
    let operands = graph.operands(id);
    let layers: Vec<_> = operands
        .iter()
        .filter(|operand| graph.is_wide_layer(operand.node) && !graph.is_shared(**operand))
        .filter_map(|operand| graph.linear_layer(operand.node))
        .collect();
    if layers.is_empty() {
        return None;
    }
    let shorts = Bounds::from(I16.range());
    let mut found = None;
    expr.visit(&mut |part| {
        if part != expr
            && let Some(rescale) = SumRescale::read(part)
            && rescale.clamp.then(shorts) == rescale.clamp
            && let Some(layer) = layers
                .iter()
                .find(|layer| ShortScaling::of(layer, id, &rescale).is_some())
        {
            found = Some((part.clone(), layer.result()));
        }
    });
    found
}

fn split(graph: &mut Graph, id: NodeId, part: &Expr, sums: Value) {
    let Op::Map(expr) = graph.node(id).op.clone() else {
        unreachable!("only a map has parts")
    };
    let mut operands = graph.operands(id);
    let ty = TensorType::new(I16, graph.ty(sums).sizes());
    let (inner, inner_operands) = with_read_operands(part, &operands);
    let rescaled = graph.add_before(id, inner, &inner_operands, ty);

    let rest = expr.replaced(part, &Expr::Operand(operands.len()));
    operands.push(rescaled);
    let (outer, outer_operands) = with_read_operands(&rest, &operands);
    graph.replace(id, outer, &outer_operands);
}

/// The map of `expr` over just the operands that it reads, in the order of their first readings.
fn with_read_operands(expr: &Expr, operands: &[Value]) -> (Op, Vec<Value>) {
    let mut read = Vec::new();
    expr.visit(&mut |part| {
        if let Expr::Operand(operand) | Expr::Pick { operand, .. } = part
            && !read.contains(operand)
        {
            read.push(*operand);
        }
    });
    let new_position = |old| read.iter().take_while(|&&operand| operand != old).count();
    let kept = read.iter().map(|&position| operands[position]).collect();
    (Op::Map(expr.renumbered(&new_position)), kept)
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::formulas::SumRounding;
    use nnbake_compiler::ir::Domain;

    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    const LAYER: &str = "%x: i16[4,1] = input
        %w: i8[1,1] = const values=[100]
        %b: i32[1] = const values=[7]
        %s: i32[4,1] = matmul %x, %w, %b";

    fn rescale(sum: usize, clamp: Bounds) -> Expr {
        let rescale = SumRescale {
            rounding: SumRounding::Twice,
            domain: Domain::Int,
            sum: Expr::Operand(sum),
            mantissa: (1 << 30).into(),
            exponent: (-2).into(),
            zero_point: 0.into(),
            clamp,
        };
        rescale.formula()
    }

    fn with_sum(clamp: Bounds) -> String {
        let sum = Expr::Operand(0) + rescale(1, clamp);
        format!("{LAYER}\n%y: i16[4,1] = map %x, %s {{ {sum} }}\noutput %y")
    }

    #[test]
    fn a_rescaling_leaves_the_sum_that_it_was_fused_into() {
        let shorts = I16.range().into();
        let split = format!(
            "{LAYER}
            %r: i16[4,1] = map %s {{ {} }}
            %y: i16[4,1] = map %x, %r {{ x0 + x1 }}
            output %y",
            rescale(0, shorts)
        );
        assert_rewrites(split_rescales, &with_sum(shorts), &split);
        assert_keeps(split_rescales, &split);
    }

    #[test]
    fn one_whose_results_pass_16_bits_stays() {
        assert_keeps(split_rescales, &with_sum(Bounds::magnitude(40_000.0)));
    }
}
