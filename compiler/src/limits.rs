//! Bounds on the work and the memory that a file can ask of the compiler. `docs/operators.md` lists
//! them.

use crate::ir::{Graph, NodeId, Op, TensorType};
use crate::{Error, Result};

/// Returns an error of the whole file unless the condition holds.
macro_rules! within_limit {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(Error::new(format!($($message)*)).of_the_file());
        }
    };
}

/// In a file, and again in its graph, where calls and some loops are written out.
const MAX_OPERATORS: usize = 200_000;

pub(crate) fn check_operators(count: usize) -> Result<()> {
    within_limit!(
        count <= MAX_OPERATORS,
        "the model is past the limit of {MAX_OPERATORS} operators, with its loops and groups written out"
    );
    Ok(())
}

/// For the inputs, or the outputs, of a model or of a body.
pub(crate) fn check_ports(count: usize) -> Result<()> {
    const MAX_PORTS: usize = 4096;

    within_limit!(
        count <= MAX_PORTS,
        "the model is past the limit of {MAX_PORTS} inputs or outputs"
    );
    Ok(())
}

/// It is so high because one concat gathers all the iterations of an unrolled loop.
const MAX_OPERANDS: usize = 16_384;

/// For the operands or the results of one node.
pub(crate) fn check_operands(count: usize) -> Result<()> {
    within_limit!(
        count <= MAX_OPERANDS,
        "it is past the limit of {MAX_OPERANDS} operands or results"
    );
    Ok(())
}

/// Checks the numbers of ports and operators, with those in bodies. `weight` says how many
/// operators a node counts for.
pub fn check_graph(graph: &Graph, weight: fn(&Graph, NodeId) -> usize) -> Result<()> {
    let mut graphs = vec![graph];
    let mut operators = 0_usize;
    while let Some(graph) = graphs.pop() {
        check_ports(graph.inputs().len().max(graph.outputs().len()))?;
        for id in graph.node_ids() {
            operators = operators.saturating_add(weight(graph, id));
            graphs.extend(graph.node(id).op.bodies().iter().map(|body| &*body.0));
        }
        check_operators(operators)?;
    }
    Ok(())
}

/// For a loop that cannot stay one. Its iterations may add nothing to the graph, and so meet no
/// other limit.
pub(crate) fn check_unrolled(iterations: usize) -> Result<()> {
    const MAX_ITERATIONS: usize = 20_000;

    within_limit!(
        iterations <= MAX_ITERATIONS,
        "it has to be unrolled, and is past the limit of {MAX_ITERATIONS} iterations for that"
    );
    Ok(())
}

/// Cuts a name off, since each node of an unrolled operator has a copy of it. Inputs and outputs
/// keep more, because users look them up by name.
pub(crate) fn shortened(name: &str, is_port: bool) -> &str {
    &name[..name.floor_char_boundary(if is_port { 4096 } else { 256 })]
}

/// Constants and states may outgrow their file, since it can hold them sparse, narrow or not at
/// all.
pub(crate) fn check_data(graph: &Graph, bytes: usize) -> Result<()> {
    let limit = graph.file_bytes.saturating_mul(16).saturating_add(64 << 20);
    within_limit!(
        bytes <= limit,
        "its constants are past the limit of 64 MiB plus 16 times the size of the file"
    );
    Ok(())
}

/// The length of something that an importer works out entry by entry.
pub(crate) fn table_len(len: usize) -> Result<usize> {
    within_limit!(
        len <= 1 << 22,
        "it needs a table of {len} entries, past the limit of 2^22"
    );
    Ok(len)
}

/// The work that constant folding has done so far, in terms of expressions evaluated.
#[derive(Default)]
pub(crate) struct Folding {
    work: u64,
    has_refused: bool,
}

impl Folding {
    const FREE_WORK: u64 = 1 << 25;
    const WORK_PER_FILE_BYTE: u64 = 32;

    /// Counts the work of evaluating a node, or returns `false` if that would pass the limit.
    pub fn take(&mut self, graph: &Graph, id: NodeId) -> bool {
        self.take_work(graph, evaluation_work(graph, id))
    }

    pub fn take_work(&mut self, graph: &Graph, work: u64) -> bool {
        let total = self.work.saturating_add(work);
        if total > Self::FREE_WORK + Self::WORK_PER_FILE_BYTE * graph.file_bytes as u64 {
            self.has_refused = true;
            return false;
        }
        self.work = total;
        true
    }

    /// Blames the limit for an error that came after it was reached.
    pub fn explain(&self, error: Error) -> Error {
        if self.has_refused {
            Error::new("computing the model's constants is past the limit on folding work")
                .of_the_file()
        } else {
            error
        }
    }
}

fn evaluation_work(graph: &Graph, id: NodeId) -> u64 {
    let node = graph.node(id);
    let all_elements: u64 = graph
        .port_types(id)
        .iter()
        .map(|ty| ty.count() as u64)
        .sum();
    let result_elements = node.results.first().map_or(0, TensorType::count) as u64;
    match &node.op {
        Op::Constant(_) | Op::Reshape | Op::Retype => 0,
        Op::View(_) | Op::RangedView(_) | Op::Concat { .. } => node.results[0].bytes() as u64 / 4,
        Op::Map(expr) => all_elements + result_elements * expr.terms() as u64,
        Op::Fold(fold) => all_elements * fold.expr.terms() as u64,
        Op::Pool(pool) => {
            let [rows, columns] = pool.window.size;
            result_elements.saturating_mul(all_elements.min((rows * columns) as u64))
        }
        Op::Suppress { .. } | Op::SelectBoxes => all_elements.saturating_mul(result_elements),
        Op::Trees(forest) => {
            // No path is longer than this.
            let steps = (forest.roots().len() * forest.nodes().len()) as u64;
            steps.saturating_mul(node.results[0].shape[0] as u64)
        }
        Op::Fourier(fourier) => {
            let len = fourier.signal_len(graph.ty(graph.first_operand(id)), &node.results[0]);
            result_elements.saturating_mul(len as u64)
        }
        // The longest transform has 10 stages.
        Op::Signal(_) => 64 * all_elements,
        _ => 4 * all_elements + graph.macs(id),
    }
}
