//! Picks the steps that run as one: a layer with its activation, and a chain of layers in bands.

use std::collections::HashMap;

use nnbake_compiler::Result;
use nnbake_compiler::formulas::{gelu, hard_swish, leaky_relu, silu};
use nnbake_compiler::ir::{Conv, ElementType, Expr, Graph, NodeId, Op, Scalar, Value, Window};
use nnbake_runtime::kernels::{self, Activation, Border, Kind, Link, MOST_BANDS_AT_ONCE};
use nnbake_runtime::simd::LANES;

use super::conv::Packed;
use super::{Action, Call, Lowering, dot};

/// A smaller tensor stays in the cache as it is.
const LEAST_BANDED_BYTES: usize = 256 << 10;

/// What the windows and weights of a chain may take together. Few cores have a smaller second cache.
const BAND_BYTES: usize = 224 << 10;

/// Fewer would leave too many tiles half empty.
const LEAST_BAND_PIXELS: usize = 72;

/// A layer, with the steps around it that its kernel does.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    border: Option<NodeId>,
    pub layer: NodeId,
    /// The layer itself, or its activation.
    pub end: NodeId,
}

impl Stage {
    pub fn plain(layer: NodeId) -> Self {
        Self { border: None, layer, end: layer }
    }
}

/// What a map does to the floats of a layer, if an epilogue can do that.
enum Function {
    Fixed(Activation),
    /// One for all channels, or one for each.
    Slopes(Vec<f32>),
}

fn function(graph: &Graph, id: NodeId) -> Option<Function> {
    let (Op::Map(expr), operands) = (&graph.node(id).op, graph.operands(id)) else { return None };
    if let [_, slopes] = operands[..] {
        let ty = graph.ty(slopes);
        let is_per_channel = ty.element == ElementType::F32 && ty.shape.last() == Some(&ty.count());
        let data = graph.constant(slopes).filter(|_| is_per_channel && *expr == leaky_relu(Expr::Operand(1)));
        return data.map(|data| Function::Slopes(data.elements().to_vec()));
    }
    let mut last_literal = 0.0;
    expr.visit(&mut |part| {
        if let Expr::Literal(Scalar::Float(literal)) = part {
            last_literal = *literal;
        }
    });
    let known = [
        (hard_swish(), Function::Fixed(Activation::HardSwish)),
        (silu(), Function::Fixed(Activation::Silu)),
        (gelu(false), Function::Fixed(Activation::Gelu)),
        (leaky_relu(last_literal.into()), Function::Slopes(vec![last_literal])),
    ];
    known
        .into_iter()
        .find(|(formula, _)| formula == expr && operands.len() == 1)
        .map(|(_, function)| function)
}

/// The one node that reads a result, if it has that as its first operand only.
fn only_reader(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let mut uses = graph.uses(id.into());
    uses.next().filter(|&(_, operand)| operand == 0 && uses.next().is_none()).map(|(reader, _)| reader)
}

fn stage(graph: &Graph, layer: NodeId) -> Option<Stage> {
    let op = &graph.node(layer).op;
    op.epilogue()?;
    let (operands, result) = (graph.operands(layer), graph.ty(layer.into()));
    let is_packed = operands[1..3].iter().all(|&operand| graph.constant(operand).is_some());
    if !is_packed || graph.is_wide_layer(layer) || (matches!(op, Op::MatMul(_)) && dot::suits(graph, layer)) {
        return None;
    }
    let activation = only_reader(graph, layer).filter(|&map| {
        result.element == ElementType::F32
            && graph.node(map).results.first().is_some_and(|own| own.shape == result.shape)
            && function(graph, map).is_some()
    });
    let border = Some(operands[0].node).filter(|&id| matches!(graph.node(id).op, Op::Border { .. }));
    Some(Stage { border, layer, end: activation.unwrap_or(layer) })
}

fn conv(graph: &Graph, stage: Stage) -> &Conv {
    let Op::Conv(conv) = &graph.node(stage.layer).op else { unreachable!("only convolutions are chained") };
    conv
}

fn is_chainable(graph: &Graph, Stage { layer, .. }: Stage) -> bool {
    matches!(&graph.node(layer).op, Op::Conv(Conv { window, .. }) if window.span(0) >= window.stride[0])
        && graph.ty(layer.into()).shape[0] == 1
        && graph.ty(graph.operands(layer)[1]).element != ElementType::F16
}

/// The input of each stage but the first, with the bytes of it that `rows` of the chain's result need.
fn windows(graph: &Graph, chain: &[Stage], mut rows: usize) -> Vec<(Value, usize)> {
    let window = |&stage: &Stage| {
        let (input, window): (_, &Window) = (graph.operands(stage.layer)[0], &conv(graph, stage).window);
        let (ty, stride) = (graph.ty(input), window.stride[0]);
        rows = ((rows - 1).saturating_mul(stride).saturating_add(window.span(0))).min(ty.shape[1]);
        (input, rows * (ty.bytes() / ty.shape[1]))
    };
    chain[1..].iter().rev().map(window).collect()
}

/// The most rows of its result that a chain can make at once within the cache, if that is enough.
fn band_rows(graph: &Graph, chain: &[Stage]) -> Option<usize> {
    let [_, rows, columns, _] = graph.ty(chain.last()?.layer.into()).dimensions().ok()?;
    let weights: usize = chain.iter().map(|stage| graph.ty(graph.operands(stage.layer)[1]).bytes()).sum();
    let fits = |&rows: &usize| {
        weights + windows(graph, chain, rows).iter().map(|(_, bytes)| bytes).sum::<usize>() <= BAND_BYTES
    };
    (LEAST_BAND_PIXELS.div_ceil(columns)..=rows).take_while(fits).last()
}

/// The steps that are done by their reader, each with the bytes that its result then needs. The
/// `winograd` layers join no chain.
pub(super) fn deferred(graph: &Graph, winograd: &HashMap<NodeId, usize>) -> HashMap<NodeId, usize> {
    // By the node that ends each.
    let mut chains: HashMap<NodeId, Vec<Stage>> = HashMap::new();
    for stage in graph.schedule().into_iter().filter_map(|id| stage(graph, id)) {
        let entry = stage.border.unwrap_or(stage.layer);
        let source = graph.operands(entry)[0];
        let is_private = only_reader(graph, source.node) == Some(entry)
            && stage.border.is_none_or(|border| only_reader(graph, border).is_some());
        let longer = chains
            .get(&source.node)
            .filter(|_| is_private && graph.ty(source).bytes() >= LEAST_BANDED_BYTES)
            .map(|chain| [&chain[..], &[stage]].concat())
            .filter(|chain| {
                let joins =
                    |&stage: &Stage| is_chainable(graph, stage) && !winograd.contains_key(&stage.layer);
                chain.iter().all(joins) && band_rows(graph, chain).is_some()
            });
        if longer.is_some() {
            chains.remove(&source.node);
        }
        chains.insert(stage.end, longer.unwrap_or(vec![stage]));
    }

    let mut deferred = HashMap::new();
    for (last, chain) in chains {
        let members = chain.iter().flat_map(|stage| [stage.layer, stage.end]);
        deferred.extend(members.filter(|&id| id != last).map(|id| (id, 0)));
        if let Some(rows) = (chain.len() > 1).then(|| band_rows(graph, &chain)).flatten() {
            let windows = windows(graph, &chain, rows * MOST_BANDS_AT_ONCE);
            deferred.extend(windows.into_iter().map(|(input, bytes)| (input.node, bytes)));
        }
    }
    deferred
}

impl Lowering<'_> {
    /// The last of some steps that run as one.
    pub(super) fn fused(&mut self, id: NodeId) -> Result<Action> {
        let members = self.plan.group(self.graph, id);
        let chain: Vec<_> = members.into_iter().filter_map(|member| stage(self.graph, member)).collect();
        if let [stage] = chain[..] {
            return self.layer(stage);
        }
        let band = band_rows(self.graph, &chain).expect("a chain is only made if it fits");
        let (mut floats, mut bytes) = (Vec::new(), Vec::new());
        for (index, &stage) in chain.iter().enumerate() {
            let (conv, next) = (conv(self.graph, stage), chain.get(index + 1));
            let output = self.grid(next.map_or(id.into(), |next| self.graph.operands(next.layer)[0]))?;
            let window = (index > 0).then(|| self.window(stage)).transpose()?;
            let kind = if conv.groups > 1 { Kind::PerTap } else { Kind::Dense };
            let reach = [conv.window.stride[0], conv.window.span(0)];
            match self.conv(stage, conv, Some(output))? {
                Packed::Floats(layer) => floats.push(Link { layer, kind, reach, window, band }),
                Packed::Bytes(layer) => bytes.push(Link { layer, kind, reach, window, band }),
                Packed::Triples(layer) => {
                    bytes.push(Link { layer, kind: Kind::Triples, reach, window, band })
                }
                _ => unreachable!("no other layer is chained"),
            }
        }
        Ok(Action::Kernel(if bytes.is_empty() {
            Call::new("bands_f32", |links: &Vec<_>, memory| kernels::bands_f32(links, memory), floats)
        } else {
            Call::new("bands_8bit", |links: &Vec<_>, memory| kernels::bands_8bit(links, memory), bytes)
        }))
    }

    fn window(&mut self, stage: Stage) -> Result<Border> {
        let input = self.graph.operands(stage.layer)[0];
        let border = match self.graph.node(input.node).op {
            Op::Border { padding, zero } => {
                self.border(self.graph.operands(input.node)[0], input, padding, zero)
            }
            _ => self.border(input, input, Default::default(), 0),
        };
        Ok(Border { input: None, ..border? })
    }

    /// A stage's activation, for a layer with so many `channels` once its pixels are joined.
    pub(super) fn activation(&mut self, stage: Stage, channels: usize) -> Option<Activation> {
        Some(match function(self.graph, stage.end)? {
            Function::Fixed(activation) => activation,
            Function::Slopes(slopes) => {
                let lanes: Vec<_> =
                    slopes.into_iter().cycle().take(channels.next_multiple_of(LANES)).collect();
                Activation::Leaky(self.store(&lanes))
            }
        })
    }
}
