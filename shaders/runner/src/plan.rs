//! All that a host needs to run a model, as decided at build time.
//!
//! A shader, a buffer, a tensor or a dispatch is referred to by its index in the [`Plan`]'s list.

#![allow(missing_docs)]

use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// WGSL, each with the function [`Plan::ENTRY_POINT`].
    pub shaders: Vec<Cow<'static, str>>,
    /// Of several that a device can run for one shader, it takes the first.
    pub variants: Vec<Variant>,
    pub weights: Cow<'static, [u8]>,
    pub buffers: Vec<Buffer>,
    pub dispatches: Vec<Dispatch>,
    /// In the order in which they start, an outer one before those within it.
    pub loops: Vec<Loop>,
    /// Whether each run has [`RunSizes`].
    pub has_ranges: bool,
    /// The bytes of each tensor in the host's memory.
    pub tensors: Vec<usize>,
    /// The tensor of each of the model's inputs.
    pub inputs: Vec<usize>,
    /// The tensor of each of its outputs.
    pub outputs: Vec<usize>,
    pub states: Vec<State>,
    pub stages: Vec<Stage>,
    /// The operator, the layer and the reason of each way that a shader can fail, earliest first.
    pub failures: Vec<[Cow<'static, str>; 3]>,
}

impl Plan {
    pub const ENTRY_POINT: &str = "nnbake_main";

    /// The first line of a shader that can do without some of the guards that WGSL implies.
    pub const UNGUARDED: &str =
        "// Its loops end, and it writes any workgroup memory before reading it.";

    /// What standard WGSL needs for subgroups. Shuffles may be in branches that whole subgroups take.
    pub const ENABLE_SUBGROUPS: &str = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";

    /// The buffer that reports failures. Each stage starts with 0 in its first word. A shader that
    /// fails takes the maximum with the complement of the failure's index, so the earliest one
    /// wins.
    pub const STATUS: usize = 0;

    /// The WGSL of a shader for a device with these `features`.
    pub fn wgsl(&self, shader: usize, features: Features) -> &str {
        let suits =
            |variant: &&Variant| variant.shader == shader && features.contains(variant.features);
        match self.variants.iter().find(suits) {
            Some(variant) => &variant.wgsl,
            None => &self.shaders[shader],
        }
    }

    /// naga has subgroups without [`Self::ENABLE_SUBGROUPS`], and refuses that directive.
    pub fn for_naga(wgsl: &str) -> String {
        wgsl.replacen(Self::ENABLE_SUBGROUPS, "", 1)
    }

    /// Visits some dispatches in running order, those of a loop once for each iteration. No loop is
    /// only partly among them.
    pub fn for_each_dispatch(&self, dispatches: Range<usize>, visit: &mut dyn FnMut(usize)) {
        visit_dispatches(dispatches, &self.loops, visit);
    }

    /// Whether a shader lacks the line [`Self::UNGUARDED`]. Generated code puts an empty one first.
    pub fn needs_guards(wgsl: &str) -> bool {
        !wgsl.trim_start().starts_with(Self::UNGUARDED)
    }
}

fn visit_dispatches(dispatches: Range<usize>, loops: &[Loop], visit: &mut dyn FnMut(usize)) {
    let mut next = dispatches.start;
    for (index, repeated) in loops.iter().enumerate() {
        let body = &repeated.dispatches;
        if body.start >= dispatches.end {
            break;
        }
        // Any other is before these dispatches, or within a loop that is done.
        if body.start >= next {
            (next..body.start).for_each(&mut *visit);
            for _ in 0..repeated.count {
                visit_dispatches(body.clone(), &loops[index + 1..], visit);
            }
            next = body.end;
        }
    }
    (next..dispatches.end).for_each(visit);
}

/// Dispatches that run again and again. They count their iterations themselves, in a buffer.
#[derive(Clone, Debug)]
pub struct Loop {
    pub dispatches: Range<usize>,
    /// The greatest, until a runner sets that of a run.
    pub count: usize,
}

/// Optional features of WebGPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub shader_f16: bool,
    pub subgroups: bool,
}

impl Features {
    pub fn contains(self, other: Self) -> bool {
        (self.shader_f16 || !other.shader_f16) && (self.subgroups || !other.subgroups)
    }
}

/// Other WGSL for a shader, with the same bindings and workgroups.
#[derive(Clone, Debug)]
pub struct Variant {
    pub shader: usize,
    /// What it needs of a device.
    pub features: Features,
    pub wgsl: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// A multiple of 16.
    pub bytes: usize,
    /// The offset of its contents in the weights, if it is constant.
    pub weights: Option<usize>,
}

/// What a model keeps from one run to the next.
#[derive(Clone, Debug)]
pub struct State {
    pub place: StatePlace,
    /// Its first contents in the weights, in whole words. A state that grows has none.
    pub initial: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatePlace {
    /// On the host, where [`Stage::Store`] gives it its next contents.
    Tensor(usize),
    /// On the GPU, where the last dispatches do so unless a layer has failed.
    Buffer(usize),
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub shader: usize,
    /// Those of group 0, in order.
    pub bindings: Vec<Binding>,
    /// Whether a uniform with the sizes of the ranges comes after those.
    pub reads_ranges: bool,
    /// At the greatest sizes.
    pub workgroups: [u32; 2],
}

/// What differs between the runs of a model with ranges. The plan itself has the greatest sizes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSizes {
    /// The size of each range.
    pub ranges: Vec<usize>,
    /// For each of the plan's `tensors`.
    pub tensor_bytes: Vec<usize>,
    /// For each dispatch, how many of its workgroups have work, row by row.
    pub workgroups: Vec<usize>,
    /// The count of each loop.
    pub iterations: Vec<usize>,
    /// For each range, the size that the states have for it after the run, if they have it.
    pub kept: Vec<Option<usize>>,
}

impl RunSizes {
    /// The uniform has an `i32` for each.
    pub const MAX_RANGES: usize = 16;
}

#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub buffer: usize,
    pub is_written: bool,
}

/// A copy between a tensor of the host and a buffer of the GPU, in either direction.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub tensor: usize,
    pub buffer: usize,
}

/// Consecutive layers on one device.
#[derive(Clone, Debug)]
pub enum Stage {
    Gpu {
        uploads: Vec<Transfer>,
        dispatches: Range<usize>,
        downloads: Vec<Transfer>,
    },
    /// Runs the next of the host's models for the CPU, on these tensors.
    Cpu {
        inputs: Vec<usize>,
        outputs: Vec<usize>,
    },
    /// Copies one tensor to another for each state on the host, and keeps the sizes of all states. No
    /// later layer can fail.
    Store { copies: Vec<[usize; 2]> },
}
