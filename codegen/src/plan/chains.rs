//! Chooses which consecutive steps run as one [`Chain`], a few rows at a time.
//!
//! Each single step and each possible chain is a *run* of the steps, with a demand for memory and a
//! cost in instructions. One pass over the runs finds the lowest peak of demand, and a second the
//! cheapest runs that keep to it. So a chain is formed only where the peak needs it.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use nnbake_compiler::Optimize;
use nnbake_compiler::ir::{Graph, NodeId, Value};
use nnbake_compiler::plan::{Demand, Read, Schedule, StepAccesses, TensorId};
use nnbake_runtime::kernels::MAX_ROLLING_LINKS;

use super::{PlannedStep, PlannedWork};
use crate::kernels::Kernel;
use crate::kernels::compact::rolling::{Chain, Link};
use crate::target::Target;

/// A smaller arena fits a part with 64 KiB of RAM as it is, so it is not worth any time or flash.
const MIN_ARENA_BYTES: usize = 48 << 10;

/// Nor is saving less than this share of the arena.
const MIN_SAVING_DIVISOR: usize = 16;

/// The peak may be higher than the lowest by this share, if that saves instructions.
const SLACK_DIVISOR: usize = 32;

/// A chain may add this share to the instructions of its layers.
const MAX_EXTRA_DIVISOR: u64 = 20;

/// The rows of a band to try. Three fill every tile of a dense layer.
const BAND_ROWS: [usize; 4] = [1, 2, 3, 6];

/// Bounds the time that the choice takes.
const MAX_STEPS: usize = 1024;

/// The largest arena for which chains are worth their cost, if a plan without them has
/// `arena_bytes`. `None` if there are to be no chains.
pub(super) fn worthwhile_bytes(target: &Target, arena_bytes: usize) -> Option<usize> {
    let is_wanted = target.is_compact() && target.optimize == Optimize::Size;
    (is_wanted && arena_bytes > MIN_ARENA_BYTES)
        .then(|| arena_bytes - arena_bytes / MIN_SAVING_DIVISOR)
}

struct Run<'a> {
    steps: Range<usize>,
    /// `None` for a single step.
    chain: Option<Rc<Chain<'a>>>,
    bytes: usize,
    extra_instructions: u64,
}

/// The steps of the chains with the lowest peak, or none if that is above `max_bytes`. `schedule`
/// describes `steps`, and its tensors stand for `values`.
pub(super) fn choose<'a>(
    graph: &Graph,
    steps: &[&PlannedStep<'a>],
    schedule: &Schedule,
    values: &[Value],
    max_bytes: usize,
) -> Vec<PlannedStep<'a>> {
    if steps.len() > MAX_STEPS {
        return Vec::new();
    }
    let runs = runs(graph, steps, schedule, values);
    let peak = lowest_peak(&runs, steps.len());
    if peak > max_bytes {
        return Vec::new();
    }
    let goal = max_bytes.min(peak + peak / SLACK_DIVISOR);
    let cheapest = cheapest(&runs, steps.len(), goal).into_iter();
    cheapest
        .filter_map(|run| Some(merged(&steps[run.steps.clone()], run.chain.as_ref()?)))
        .collect()
}

/// `steps` with each of the `chains` in place of its links.
pub(super) fn substituted<'s, 'a>(
    steps: &[&'s PlannedStep<'a>],
    chains: &'s [PlannedStep<'a>],
) -> Vec<&'s PlannedStep<'a>> {
    let mut chain_of = HashMap::new();
    for chain in chains {
        chain_of.extend(chain.fused.iter().map(|&inner| (inner, None)));
        chain_of.insert(chain.node, Some(chain));
    }
    let substitute = |&step: &&'s PlannedStep<'a>| *chain_of.get(&step.node).unwrap_or(&Some(step));
    steps.iter().filter_map(substitute).collect()
}

/// In the order of their ends.
fn runs<'a>(
    graph: &Graph,
    steps: &[&PlannedStep<'a>],
    schedule: &Schedule,
    values: &[Value],
) -> Vec<Run<'a>> {
    let demand = Demand::new(schedule);
    let tensors: HashMap<Value, TensorId> = values.iter().copied().zip(0..).collect();
    let mut runs = Vec::new();
    // The longest chain that ends with the current step.
    let mut links: Vec<Link<'a>> = Vec::new();
    for (index, (step, accesses)) in steps.iter().zip(&schedule.steps).enumerate() {
        let end = index + 1;
        runs.push(Run {
            steps: index..end,
            chain: None,
            bytes: demand.bytes(index..end, accesses),
            extra_instructions: 0,
        });
        let link = link(graph, step, links.last());
        let neighbours = links.last().zip(link.as_ref());
        if !neighbours.is_some_and(|(last, link)| last.feeds_only(graph, link)) {
            links.clear();
        }
        links.extend(link);
        for len in 2..=links.len().min(MAX_ROLLING_LINKS) {
            for band_rows in BAND_ROWS {
                let chain = Chain::new(links[links.len() - len..].to_vec(), band_rows);
                let extra_instructions = chain.extra_instructions();
                if extra_instructions > chain.instructions() / MAX_EXTRA_DIVISOR {
                    continue;
                }
                let reads = chain.reads().into_iter().filter_map(|(value, overlap)| {
                    let tensor = *tensors.get(&graph.origin(value))?;
                    Some(Read { tensor, overlap })
                });
                let merged = StepAccesses {
                    reads: reads.collect(),
                    scratch_bytes: chain.needs().scratch_bytes,
                    ..accesses.clone()
                };
                runs.push(Run {
                    steps: end - len..end,
                    chain: Some(Rc::new(chain)),
                    bytes: demand.bytes(end - len..end, &merged),
                    extra_instructions,
                });
            }
        }
    }
    runs
}

fn link<'a>(
    graph: &Graph,
    step: &PlannedStep<'a>,
    previous: Option<&Link<'a>>,
) -> Option<Link<'a>> {
    let PlannedWork::Kernel(kernel) = &step.work else {
        return None;
    };
    Link::of(graph, &nodes(step), &step.reads, kernel, previous)
}

fn nodes(step: &PlannedStep<'_>) -> Vec<NodeId> {
    [&step.fused[..], &[step.node]].concat()
}

/// The least that the greatest demand can be, over all ways to cut the steps into runs.
fn lowest_peak(runs: &[Run<'_>], step_count: usize) -> usize {
    // For each number of first steps.
    let mut peaks = vec![usize::MAX; step_count + 1];
    peaks[0] = 0;
    for Run { steps, bytes, .. } in runs {
        peaks[steps.end] = peaks[steps.end].min(peaks[steps.start].max(*bytes));
    }
    peaks[step_count]
}

/// The runs that cover all steps with the fewest extra instructions, and demand at most `max_bytes`.
fn cheapest<'r, 'a>(runs: &'r [Run<'a>], step_count: usize, max_bytes: usize) -> Vec<&'r Run<'a>> {
    // For each number of first steps: their least cost, and the last of their runs.
    let mut costs = vec![u64::MAX; step_count + 1];
    let mut last_runs = vec![None; step_count + 1];
    costs[0] = 0;
    for run in runs.iter().filter(|run| run.bytes <= max_bytes) {
        let cost = costs[run.steps.start].saturating_add(run.extra_instructions);
        if cost < costs[run.steps.end] {
            costs[run.steps.end] = cost;
            last_runs[run.steps.end] = Some(run);
        }
    }
    std::iter::successors(last_runs[step_count], |run| last_runs[run.steps.start]).collect()
}

fn merged<'a>(links: &[&PlannedStep<'a>], chain: &Rc<Chain<'a>>) -> PlannedStep<'a> {
    let mut fused: Vec<_> = links.iter().flat_map(|link| nodes(link)).collect();
    let node = fused.pop().expect("a chain has links");
    PlannedStep {
        node,
        fused,
        reads: chain.reads().into_iter().map(|(value, _)| value).collect(),
        work: PlannedWork::Kernel(chain.clone()),
        needs: chain.needs(),
        scratch: None,
        chain: Some(chain.clone()),
    }
}
