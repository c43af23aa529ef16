//! Groups nodes into steps. The nodes of a step share a shader, and only the last stores a result.
//!
//! A dispatch costs microseconds, which is more than most elementwise nodes take. So such a node
//! joins a neighbour in one of two ways. It is *inlined* into its reader, which computes its
//! elements where it would load them. Or it *follows* a kernel, and takes that kernel's results
//! where they would be stored.
//!
//! A depthwise layer may be inlined too, into the pointwise layer after it.

use std::collections::{BTreeMap, HashSet};

use nnbake_compiler::ir::{ElementType, Graph, LayerOperands, NodeId, Op, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_compiler::placement::Stage;

use crate::kernels::{
    Depthwise, FILLING_INVOCATIONS, NodeLowering, Product, is_elementwise, reads_in_order,
};

/// Bounds the size of a shader, and the work of trying each larger step.
const MAX_NODES: usize = 8;

/// Roughly the scalar operations that an integrated GPU does in the time that a dispatch costs.
const OPERATIONS_PER_DISPATCH: usize = 1 << 21;

/// And in the time that it takes to move a byte to or from memory.
const OPERATIONS_PER_BYTE: usize = 8;

#[derive(Clone)]
pub struct Step {
    /// In running order.
    pub nodes: Vec<NodeId>,
    /// The node whose kernel the shader is. It is the last, unless another is not elementwise.
    pub main: NodeId,
}

impl Step {
    pub fn single(id: NodeId) -> Self {
        Self {
            nodes: vec![id],
            main: id,
        }
    }

    pub fn last(&self) -> NodeId {
        self.nodes[self.nodes.len() - 1]
    }
}

/// The steps of a stage on the GPU, in running order. `readers` are the graph's, by origin.
pub fn steps(graph: &Graph, stage: &Stage, readers: &BTreeMap<Value, Vec<NodeId>>) -> Vec<Step> {
    // By their last node. A step runs in that node's turn, when all that it reads is ready.
    let mut steps: BTreeMap<NodeId, Step> = BTreeMap::new();
    for &id in &stage.steps {
        let mut step = Step::single(id);
        for (position, operand) in graph.operands(id).into_iter().enumerate() {
            let origin = graph.origin(operand);
            if let Some(producer) = steps.get(&origin.node)
                && readers[&origin] == [id]
                && can_stay_in_registers(graph, operand, id)
                && let Some(joined) = join(graph, producer, &step, position)
            {
                steps.remove(&origin.node);
                step = joined;
            }
        }
        steps.insert(id, step);
    }
    let in_order = stage.steps.iter();
    in_order.filter_map(|id| steps.remove(id)).collect()
}

fn can_stay_in_registers(graph: &Graph, operand: Value, reader: NodeId) -> bool {
    use ElementType::{F32, I8, I16, I32, U8};
    let element = graph.ty(operand).element;
    let is_reinterpreted = element != graph.ty(graph.origin(operand)).element;
    // Integers are exact for the floats that they are made from. Those are stored, so that this
    // can be checked.
    let becomes_integer =
        element == F32 && graph.results(reader).any(|r| graph.ty(r).element != F32);
    matches!(element, F32 | I8 | I16 | I32 | U8) && !is_reinterpreted && !becomes_integer
}

/// One step for both, if there can be one. The last node of `reader` has the result of `producer`
/// as its operand at `position`.
fn join(graph: &Graph, producer: &Step, reader: &Step, position: usize) -> Option<Step> {
    let main = if is_elementwise(graph, producer.main) {
        should_inline(graph, producer, reader.last(), position).then_some(reader.main)?
    } else if should_inline_depthwise(graph, producer, reader.last(), position) {
        reader.main
    } else {
        can_follow(graph, producer, reader, position).then_some(producer.main)?
    };
    let nodes = [&producer.nodes[..], &reader.nodes[..]].concat();
    // A concatenation branches for each element, so nested ones would multiply the code.
    let is_concat = |id: &&NodeId| matches!(graph.node(**id).op, Op::Concat { .. });
    if nodes.len() > MAX_NODES || nodes.iter().filter(is_concat).count() > 1 {
        return None;
    }
    let step = Step { nodes, main };
    // The shader may need too many bindings.
    let fits = NodeLowering::new(graph, &step, &HashSet::new(), 0)
        .shaders()
        .is_ok();
    fits.then_some(step)
}

fn can_follow(graph: &Graph, producer: &Step, reader: &Step, position: usize) -> bool {
    let can_be_followed = match &graph.node(producer.main).op {
        Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) | Op::Border { .. } => true,
        Op::Attention(_) | Op::BlockMatMul | Op::Norm(_) | Op::Softmax(_) => true,
        // A driver may reorder its last additions with those that follow.
        Op::Fold(fold) => !fold.in_order,
        _ => false,
    };
    let Some(nest) = LoopNest::of(graph, reader.last()) else {
        return false;
    };
    let result = graph.ty(reader.last().into());
    let operand = graph.ty(nest.operands[position].value);
    let reads_all = operand.element_count() == result.element_count();
    // A kernel may store single elements, and `i64` has no accessors for those.
    let can_be_stored = result.element != ElementType::I64;
    can_be_followed
        && reads_in_order(&nest, position)
        && reads_all
        && can_be_stored
        && is_elementwise(graph, reader.main)
}

/// An element is computed each time that it is read, which has to cost less than a dispatch.
fn should_inline(graph: &Graph, producer: &Step, reader: NodeId, position: usize) -> bool {
    let Some(reads) = reads(graph, reader, position) else {
        return false;
    };
    let repeats = reads.saturating_sub(graph.ty(producer.last().into()).count());
    repeats.saturating_mul(terms(graph, producer)) <= OPERATIONS_PER_DISPATCH
}

/// Whether a pointwise layer is quicker if its loads compute the depthwise layer before it. That saves
/// a dispatch and a trip through memory. But its results may be computed several times or by fewer
/// invocations, and the product may get a worse tiling.
fn should_inline_depthwise(
    graph: &Graph,
    producer: &Step,
    reader: NodeId,
    position: usize,
) -> bool {
    let (Some(alone), Some(layer)) = (
        Depthwise::of(graph, producer.main),
        graph.linear_layer(reader),
    ) else {
        return false;
    };
    let is_pointwise = layer
        .conv
        .is_some_and(|conv| conv.window.is_pointwise() && conv.groups == 1);
    let between = graph.ty(layer.input);
    // Then every load is of whole quads.
    let has_same_shape = |&id: &NodeId| graph.ty(id.into()).has_shape_of(between);
    let suits = is_pointwise
        && position == LayerOperands::INPUT
        && producer.nodes.iter().all(has_same_shape);
    let Some(fused) = alone.fused().filter(|_| suits) else {
        return false;
    };

    let time = |operations: usize, invocations: usize| {
        operations as f64 * (FILLING_INVOCATIONS as f64 / invocations as f64).max(1.0)
    };
    let maps = between.count().saturating_mul(terms(graph, producer));
    let product = Product::of(graph, reader);
    let cost = product.cost();
    let overhead = OPERATIONS_PER_DISPATCH + 2 * between.bytes() * OPERATIONS_PER_BYTE;
    let apart = time(alone.operations().saturating_add(maps), alone.invocations())
        + time(cost.operations, cost.invocations)
        + overhead as f64;
    let cost = product.computing_inputs().cost();
    let inputs = fused
        .operations()
        .saturating_add(maps)
        .saturating_mul(cost.input_loads);
    let invocations = cost
        .invocations
        .min(fused.invocations().saturating_mul(cost.input_loads));
    time(inputs, invocations) + time(cost.operations, cost.invocations) <= apart
}

/// Roughly the operations that a step's elementwise nodes take for each element.
fn terms(graph: &Graph, step: &Step) -> usize {
    let of_node = |&id: &NodeId| match &graph.node(id).op {
        Op::Map(expr) => expr.terms(),
        _ => 1,
    };
    step.nodes.iter().map(of_node).sum()
}

/// How many elements a node loads from its operand at `position`. `None` if that has to be stored.
fn reads(graph: &Graph, id: NodeId, position: usize) -> Option<usize> {
    let operand = graph.ty(graph.operands(id)[position]);
    let results = || graph.ty(id.into()).count();
    match &graph.node(id).op {
        Op::Map(expr) if expr.picked_axis(position).is_some() => None,
        Op::Concat { .. } => is_elementwise(graph, id).then_some(operand.count()),
        Op::Map(_) | Op::View(_) | Op::RangedView(_) | Op::Border { .. } => Some(results()),
        // For the mean, for the variance and for the result.
        Op::Norm(_) => Some(3 * results()),
        // A driver may merge a product with the addition that follows, and so skip a rounding.
        // That would break a sum in order, and a softmax's subtraction of the row's maximum.
        Op::Fold(fold) => (!fold.in_order).then_some(operand.count()),
        Op::Conv(_) | Op::MatMul(_) | Op::BlockMatMul => {
            let conv = graph.linear_layer(id).and_then(|layer| layer.conv);
            let is_pointwise = conv.is_none_or(|conv| conv.window.is_pointwise());
            let cost = Product::of(graph, id).cost();
            let loads = match position {
                // Integers are loaded as packed words, and computing those is costly.
                LayerOperands::INPUT if is_pointwise && operand.element == ElementType::F32 => {
                    cost.input_loads
                }
                LayerOperands::WEIGHTS => cost.weight_loads,
                LayerOperands::RESIDUAL => 1,
                _ => return None,
            };
            Some(operand.count().saturating_mul(loads))
        }
        _ => None,
    }
}
