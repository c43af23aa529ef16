//! Merges consecutive convolutions with large tensors between them into one step, which runs them a
//! band of rows at a time. Those tensors then shrink to a few rows, and stay in the cache.

use std::collections::HashMap;

use nnbake_compiler::ir::{Graph, NodeId, Op};

use super::{SelectedStep, Work};
use crate::kernels::Kernel;
use crate::kernels::vector::bands::{Bands, band_rows};

/// A smaller tensor stays in the cache as it is.
const MIN_BANDED_BYTES: usize = 256 << 10;

/// The nodes of a step that can be a link of a chain.
#[derive(Clone, Copy)]
struct LinkNodes {
    /// The node that ends the step.
    end: NodeId,
    conv: NodeId,
    /// A step of its own that pads the convolution's input. Inside a chain the bands do that.
    border: Option<NodeId>,
}

/// `steps` are keyed by each one's last node.
pub(super) fn merge<'a>(
    graph: &'a Graph,
    schedule: &[NodeId],
    steps: &mut HashMap<NodeId, SelectedStep<'a>>,
) {
    // Keyed by each one's last node.
    let mut chains: HashMap<NodeId, Vec<LinkNodes>> = HashMap::new();
    for link in schedule.iter().filter_map(|id| link(graph, steps.get(id)?)) {
        let mut chain = vec![link];
        if let Some(source) = large_unshared_producer(graph, link)
            && let Some(earlier) = chains.get(&source)
        {
            let longer = [&earlier[..], &[link]].concat();
            if let Some(start) = best_start(graph, &longer) {
                chains.remove(&source);
                let (front, back) = longer.split_at(start);
                if let Some(last) = front.last() {
                    chains.insert(last.end, front.to_vec());
                }
                chain = back.to_vec();
            }
        }
        chains.insert(link.end, chain);
    }
    for chain in chains.values().filter(|chain| chain.len() > 1) {
        let step = merged(graph, chain, steps);
        steps.insert(step.node, step);
    }
}

/// Where to cut a chain that has just got its last link, so that the rest fits the cache. `None` if
/// it is best cut before that link. The tensor at a cut is stored whole, so it should be small.
fn best_start(graph: &Graph, chain: &[LinkNodes]) -> Option<usize> {
    let input_bytes = |link: &LinkNodes| graph.ty(graph.operands(link.conv)[0]).bytes();
    let last = chain.len() - 1;
    let fits = |&start: &usize| band_rows(graph, &convolutions(&chain[start..])).is_some();
    let first = (0..last).find(fits)?;
    if first == 0 {
        return Some(0);
    }
    // Of equal cuts the last wins, or a chain of equal layers would shed them one by one.
    let cheapest = (first..=last)
        .rev()
        .min_by_key(|&start| input_bytes(&chain[start]))?;
    let front_fits = cheapest == 1 || band_rows(graph, &convolutions(&chain[..cheapest])).is_some();
    (cheapest < last && front_fits && fits(&cheapest)).then_some(cheapest)
}

fn link(graph: &Graph, step: &SelectedStep<'_>) -> Option<LinkNodes> {
    let Work::Kernel(kernel) = &step.work else {
        return None;
    };
    let conv = kernel.as_link()?.conv();
    // The bands are cut at build time.
    if graph.has_ranged_port(conv) {
        return None;
    }
    let input = graph.operands(conv)[0].node;
    let border = matches!(graph.node(input).op, Op::Border { .. }).then_some(input);
    Some(LinkNodes {
        end: step.node,
        conv,
        border,
    })
}

/// The node that makes a link's input, if that is large and nothing else reads it.
fn large_unshared_producer(graph: &Graph, link: LinkNodes) -> Option<NodeId> {
    let entry = link.border.unwrap_or(link.conv);
    let source = graph.operands(entry)[0];
    let is_private = graph.only_reader(source) == Some(entry)
        && link
            .border
            .is_none_or(|border| graph.only_reader(border.into()).is_some());
    (is_private && graph.ty(source).bytes() >= MIN_BANDED_BYTES).then_some(source.node)
}

fn convolutions(chain: &[LinkNodes]) -> Vec<NodeId> {
    chain.iter().map(|link| link.conv).collect()
}

/// Takes the steps of a chain out of `steps`, and makes one of them.
fn merged<'a>(
    graph: &'a Graph,
    chain: &[LinkNodes],
    steps: &mut HashMap<NodeId, SelectedStep<'a>>,
) -> SelectedStep<'a> {
    let mut nodes = Vec::new();
    let mut kernels = Vec::new();
    for (index, link) in chain.iter().enumerate() {
        // The first link's border stays a step of its own.
        if let Some(border) = link.border.filter(|_| index > 0) {
            steps.remove(&border);
            nodes.push(border);
        }
        let step = steps.remove(&link.end).expect("a step is in one chain");
        nodes.extend(step.nodes());
        let Work::Kernel(kernel) = step.work else {
            unreachable!("a link is a kernel")
        };
        kernels.push(kernel);
    }
    let bands = Bands::new(graph, kernels);
    let node = nodes.pop().expect("a chain has steps");
    SelectedStep {
        node,
        fused: nodes,
        needs: bands.needs(),
        work: Work::Kernel(Box::new(bands)),
    }
}
