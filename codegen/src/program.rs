//! A compiled model as data: all that is left to do is to print it.

#![allow(missing_docs)]

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use nnbake_compiler::extension::Extension;
use nnbake_compiler::ir::{self, ElementType, Fold, Graph, NodeId, Size, Trips, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_runtime::kernels::Place;

use crate::descriptor::Call;
use crate::target::Target;

pub struct Program {
    pub target: Target,
    /// After all passes.
    pub graph: Graph,
    pub layout: Layout,
    pub steps: Vec<Step>,
    pub state: Option<State>,
    pub constants: Vec<u8>,
    pub arena_bytes: usize,
    pub input_places: Vec<Place>,
    pub output_places: Vec<Place>,
    /// Whether a run returns a `Result`.
    pub can_fail: bool,
    /// Whether the user passes the constants to each run.
    pub has_external_weights: bool,
    /// The link section of the constants, if the user chose one.
    pub weights_section: Option<String>,
    /// Those that a step calls, with their kernels.
    pub extensions: Vec<(Arc<Extension>, syn::File)>,
    /// Present with the option `gpu`.
    pub gpu: Option<Box<Gpu>>,
    pub warnings: Vec<String>,
    /// Whether the code gets a second way to run, which reports the end of each step.
    pub is_profiled: bool,
}

/// What a `GpuModel` is made of.
#[cfg(feature = "gpu")]
pub struct Gpu {
    pub program: nnbake_shaders::GpuProgram,
    pub cpu_stages: Vec<Program>,
}

#[cfg(not(feature = "gpu"))]
pub enum Gpu {}

pub struct Step {
    /// The node whose results it gives.
    pub node: NodeId,
    /// The nodes before that one which it computes too, in order.
    pub fused: Vec<NodeId>,
    pub action: Action,
    /// What it added to the constants.
    pub constant_bytes: usize,
    /// The bytes of the arena that it may write, besides its results.
    pub working_memory: Vec<Range<usize>>,
    /// Whether its error is only small beside its largest result, and not beside the terms of each.
    pub is_noisy: bool,
}

impl Step {
    /// All the nodes that it computes, in order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.fused.iter().copied().chain([self.node])
    }

    /// The node that people know it by: its first layer, if it has one.
    pub fn main_node(&self, graph: &Graph) -> NodeId {
        let layer = self.nodes().find(|&id| graph.linear_layer(id).is_some());
        layer.unwrap_or(self.node)
    }

    /// The multiply-accumulates of all its nodes.
    pub fn macs(&self, graph: &Graph) -> u64 {
        self.nodes()
            .map(|id| graph.macs(id))
            .fold(0, u64::saturating_add)
    }
}

/// Offsets are into the arena.
pub enum Action {
    Kernel(Call),
    /// None if the result is in place already.
    Copies(Vec<Call>),
    Loops(Loops),
    Fold {
        fold: Fold,
        method: FoldMethod,
        input: Place,
        output: usize,
    },
    Check {
        input: Place,
        output: usize,
    },
    Measure {
        range: Arc<ir::Range>,
        input: Place,
        output: usize,
    },
    Sizes {
        sizes: Vec<Size>,
        output: usize,
    },
    Fail {
        reason: String,
    },
    Loop(Box<Loop>),
    Branch(Box<Branch>),
    Extension(ExtensionCall),
}

impl Action {
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(call) => call.function,
            Self::Copies(copies) if copies.is_empty() => "in_place",
            Self::Copies(_) => "copy_rows",
            Self::Loops(_) => "loop",
            Self::Fold { .. } => "fold",
            Self::Check { .. } => "check_indices",
            Self::Measure { .. } => "measure",
            Self::Sizes { .. } => "sizes",
            Self::Fail { .. } => "fail",
            Self::Loop(repeated) if repeated.trips == Trips::While => "while",
            Self::Loop(_) => "for",
            Self::Branch(_) => "if",
            Self::Extension(_) => "extension",
        }
    }
}

/// A loop nest to print.
pub struct Loops {
    pub nest: LoopNest,
    pub operands: Vec<Place>,
    pub output: usize,
    /// Whether it computes enough to be worth compiling for the widest vectors too.
    pub is_compute_bound: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FoldMethod {
    InOrder,
    /// Along contiguous rows, in the order that suits vectors.
    InAnyOrder,
    /// The same for a block of short rows at a time.
    InShortRows,
    /// A sum of floats in blocks, which does not drift.
    LongSum,
}

/// The carried values are in the step's results throughout.
pub struct Loop {
    /// Copies the first values there, unless they are in place.
    pub before: Vec<Call>,
    pub trips: Trips,
    /// Without a count: the condition before the first iteration, and after each.
    pub conditions: Option<(Place, Place)>,
    /// An iteration starts with these, from the scanned operands.
    pub loads: Vec<SliceCopy>,
    /// These follow its steps, to the scanned results.
    pub stores: Vec<SliceCopy>,
    pub body: Body,
}

/// Between a slice of `len` bytes and a run of such slices.
pub struct SliceCopy {
    pub from: Place,
    pub to: usize,
    pub len: Size,
}

pub struct Branch {
    /// Copies the operands that results start as, unless they are in place.
    pub before: Vec<Call>,
    pub condition: Place,
    pub bodies: [Body; 2],
}

pub struct Body {
    pub steps: Vec<Step>,
    /// Last of all, copies the outputs that were not computed in place.
    pub moves: Vec<Call>,
}

pub struct ExtensionCall {
    pub operands: Vec<Place>,
    pub results: Vec<usize>,
    pub scratch: Option<(ElementType, Range<usize>)>,
}

/// What a run does with its states.
pub struct State {
    /// The arena offset of a byte that is 0 until `load` has run.
    pub flag: usize,
    /// The sizes that the next run has to know. They follow the flag.
    pub kept_sizes: Vec<KeptSize>,
    pub generator: Option<Generator>,
    /// All bytes of the arena that the next run needs, in order. No two parts touch.
    pub parts: Vec<Range<usize>>,
    pub load: Vec<Call>,
    pub store: Vec<Call>,
}

impl State {
    /// Those of the kept sizes and the seed.
    pub(crate) fn bytes_after_flag(&self) -> usize {
        let seeds = usize::from(self.generator.is_some());
        self.kept_sizes.len() * size_of::<u32>() + seeds * size_of::<u64>()
    }
}

/// The arena offsets of the eight bytes that random numbers are drawn from, and of those that they
/// start as.
pub struct Generator {
    pub state: usize,
    pub seed: usize,
}

pub struct KeptSize {
    /// The index of the range.
    pub range: usize,
    /// Of the four bytes in the arena that have it.
    pub offset: usize,
}

/// Where a graph's values are in the arena.
pub struct Layout {
    /// Neither constants nor aliases have one, nor do most values inside a step.
    pub locations: HashMap<Value, Location>,
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub offset: usize,
    /// Present for images inside a border.
    pub pitches: Option<Pitches>,
}

/// The bytes from one image, and from one row, to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitches {
    pub image: usize,
    pub row: usize,
}

/// Bytes of the arena that are in use during some steps, for people to look at.
#[derive(Clone, Debug)]
pub struct Span {
    /// The first that has its result or its scratch there.
    pub node: NodeId,
    pub bytes: Range<usize>,
    pub steps: Range<usize>,
}

impl Layout {
    /// The bytes of a step's result in order, which are several runs for an image inside a border.
    pub fn runs(&self, graph: &Graph, value: Value) -> Vec<Range<usize>> {
        let Location { offset, pitches } = self.locations[&value];
        let ty = graph.ty(value);
        let (images, rows) = if pitches.is_some() {
            (ty.shape[0], ty.shape[1])
        } else {
            (1, 1)
        };
        if ty.count() == 0 {
            return Vec::new();
        }
        let pitches = pitches.unwrap_or(Pitches { image: 0, row: 0 });
        let run_bytes = ty.bytes() / (images * rows);
        let starts = (0..images * rows)
            .map(|index| offset + index / rows * pitches.image + index % rows * pitches.row);
        starts.map(|start| start..start + run_bytes).collect()
    }
}

impl Program {
    /// Each run of constant bytes that the code reads, with what its file's name ends in.
    pub(crate) fn blobs(&self) -> Vec<(String, &[u8])> {
        let on_gpu = self.gpu.iter().flat_map(|gpu| gpu.blobs());
        std::iter::once((String::new(), &self.constants[..]))
            .chain(on_gpu)
            .collect()
    }
}

#[cfg(feature = "gpu")]
impl Gpu {
    pub(crate) const WEIGHTS_SUFFIX: &str = ".gpu";

    pub(crate) fn stage_suffix(index: usize) -> String {
        format!(".stage{index}")
    }

    fn blobs(&self) -> Vec<(String, &[u8])> {
        let stages = self.cpu_stages.iter().enumerate();
        let stages = stages.map(|(index, stage)| (Self::stage_suffix(index), &stage.constants[..]));
        stages
            .chain([(
                Self::WEIGHTS_SUFFIX.to_owned(),
                &self.program.plan.weights[..],
            )])
            .collect()
    }
}

#[cfg(not(feature = "gpu"))]
impl Gpu {
    fn blobs(&self) -> Vec<(String, &[u8])> {
        match *self {}
    }
}
