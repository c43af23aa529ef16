//! Decides how each node is computed: by which kernel, together with which other nodes, and inside
//! which other value. The later stages only carry that out.

mod aliasing;
mod chains;

use std::collections::{HashMap, HashSet};

use nnbake_compiler::ir::{Graph, NodeId, Value};
use nnbake_compiler::plan::Overlap;
use nnbake_compiler::sensitivity::Outputs;
use nnbake_compiler::{Error, Result};

use crate::kernels::{
    Aliasing, Kernel, Needs, Scope, Selector, Site, Update, common, compact, vector,
};
use crate::slots::{self, Slot};
use crate::target::{KernelFamily, Target};

/// The kernels of a CPU with vectors. A node gets the first that takes it, here or else among the
/// [`COMMON`] ones.
/// So a special kernel comes before a general one.
const VECTOR: &[Selector] = &[
    vector::blocks::select,
    vector::byte_sums::select,
    vector::cell::select,
    vector::winograd::select,
    vector::repacked::select,
    vector::dot::select,
    vector::depthwise_3x3::select,
    vector::conv::select,
    vector::wide::select,
    vector::pool::select,
    vector::add::select,
    vector::dynamic_quantize::select,
    vector::arg_extreme::select,
    vector::extreme::select,
    vector::lone_activation::select,
    vector::attention::select,
    vector::norm::select,
    vector::logistic::select,
    vector::resize::select,
    vector::concat::select,
    vector::transpose::select,
    vector::short_softmax::select,
    vector::leaf_masks::select,
];

/// The same for a microcontroller.
const COMPACT: &[Selector] = &[
    compact::helium::select,
    compact::matvec::select,
    compact::gathered::select,
    compact::depthwise::select,
    compact::mixed::gathered::select,
    compact::mixed::depthwise::select,
    compact::floats::select,
    compact::direct::select,
    compact::pool::select,
    compact::add::select,
];

const COMMON: &[Selector] = &[
    common::sizes::select,
    common::slice::select,
    common::flip::select,
    common::quantize::select,
    common::lookup::select,
    common::loops::select,
    common::fold::select,
    common::border::select,
    common::concat::select,
    common::softmax::select,
    common::top_k::select,
    common::suppress::select,
    common::trees::select,
    common::fourier::select,
    common::signal::select,
    common::select_boxes::select,
    common::positions::select,
    common::measure::select,
    common::update_slice::select,
    common::integer_lstm::select,
    common::svdf::select,
    common::check::select,
    common::fail::select,
    common::extension::select,
];

pub(crate) struct Selection<'a> {
    pub graph: &'a Graph,
    /// In the order of the graph's schedule.
    pub steps: Vec<SelectedStep<'a>>,
    pub aliasing: Aliasing,
    pub slots: Vec<Slot>,
}

pub(crate) struct SelectedStep<'a> {
    /// The node whose results it gives.
    pub node: NodeId,
    /// The nodes before that one which it computes too, in order.
    pub fused: Vec<NodeId>,
    pub work: Work<'a>,
    pub needs: Needs,
}

pub(crate) enum Work<'a> {
    Kernel(Box<dyn Kernel + 'a>),
    /// The steps of a loop's body, or of both bodies of a branch.
    Bodies(Vec<Selection<'a>>),
}

impl SelectedStep<'_> {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.fused.iter().copied().chain([self.node])
    }

    /// The operands of its nodes that come from outside it.
    pub fn reads(&self, graph: &Graph) -> Vec<Value> {
        let operands = self.nodes().flat_map(|id| graph.operands(id));
        operands
            .filter(|operand| !self.fused.contains(&operand.node))
            .collect()
    }
}

/// `graph` is legal for the target.
pub(crate) fn select<'a>(
    graph: &'a Graph,
    target: &Target,
    outputs: Outputs,
) -> Result<Selection<'a>> {
    let scope = Scope::new(graph, target, outputs);
    let schedule = graph.schedule();
    // Keyed by each one's last node.
    let mut steps = HashMap::new();
    let mut already_fused = HashSet::new();
    for &id in schedule.iter().filter(|&&id| graph.node(id).op.is_step()) {
        if !already_fused.contains(&id) {
            let step = step(&scope.site(id))?;
            already_fused.extend(step.nodes());
            for fused in &step.fused {
                steps.remove(fused);
            }
            steps.insert(step.node, step);
        }
    }
    if !target.wants_smallest_arena() {
        chains::merge(graph, &schedule, &mut steps);
    }
    let steps: Vec<_> = schedule.iter().filter_map(|id| steps.remove(id)).collect();
    let aliasing = aliasing::decide(graph, target, &steps);
    Ok(Selection {
        graph,
        steps,
        aliasing,
        slots: slots::of_states(graph),
    })
}

/// The step that starts at a node.
fn step<'a>(site: &Site<'a, '_>) -> Result<SelectedStep<'a>> {
    let node = site.graph.node(site.node);
    let in_node = |error: Error| error.within(format_args!("{} {:?}", node.op.name(), node.name));
    if !node.op.bodies().is_empty() {
        return step_with_bodies(site).map_err(in_node);
    }

    let family = match site.target.kernels {
        KernelFamily::Vector { .. } => VECTOR,
        KernelFamily::Compact { .. } => COMPACT,
    };
    let is_ranged = site.graph.has_ranged_port(site.node);
    let mut kernels = family
        .iter()
        .chain(COMMON)
        .filter_map(|select| select(site));
    let kernel = kernels.find(|kernel| !is_ranged || kernel.needs().carries_ranges);
    let kernel = kernel.ok_or_else(|| in_node(refusal(site)))?;
    let mut needs = kernel.needs();
    if is_ranged {
        // How far a result may trail its input depends on their sizes.
        for overlap in needs
            .overlaps
            .iter_mut()
            .filter(|overlap| **overlap != Overlap::InPlace)
        {
            *overlap = Overlap::None;
        }
    }
    let mut fused = kernel.absorbed();
    fused.push(site.node);
    fused.extend(kernel.later_nodes());
    let node = fused.pop().expect("it has its own node");
    Ok(SelectedStep {
        node,
        fused,
        needs,
        work: Work::Kernel(kernel),
    })
}

/// Why no kernel takes a node.
fn refusal(site: &Site<'_, '_>) -> Error {
    let types = site.graph.port_types(site.node);
    match types.into_iter().find(|ty| ty.is_ranged()) {
        Some(ranged) => ranged.element_count().refusal("its kernel"),
        None if site.layer.is_some() => {
            Error::unsupported("its weights and bias must be known at build time")
        }
        None => Error::unsupported("it has no kernel here, and is too large to be written out"),
    }
}

fn step_with_bodies<'a>(site: &Site<'a, '_>) -> Result<SelectedStep<'a>> {
    let graph = site.graph;
    let mut bodies = Vec::new();
    for body in site.op.bodies() {
        bodies.push(Selection {
            slots: slots::of_body(graph, site.node, &body.0),
            ..select(&body.0, site.target, site.outputs_of_bodies())?
        });
    }
    let mut needs = Needs::default();
    for (result, start) in graph
        .results(site.node)
        .zip(slots::starting_operands(graph, site.node))
    {
        if let Some(position) = start {
            let operand = site.operands[position];
            needs.updates.push(Update { operand, result });
        }
    }
    Ok(SelectedStep {
        node: site.node,
        fused: Vec::new(),
        work: Work::Bodies(bodies),
        needs,
    })
}
