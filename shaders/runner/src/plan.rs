//! All that a host needs to run a model, as decided at build time. Numbers index the plan's lists.

#![allow(missing_docs)]

use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// WGSL, each with the function [`Plan::ENTRY_POINT`].
    pub shaders: Vec<Cow<'static, str>>,
    pub weights: Cow<'static, [u8]>,
    pub buffers: Vec<Buffer>,
    pub dispatches: Vec<Dispatch>,
    /// The bytes of each tensor in the host's memory.
    pub tensors: Vec<usize>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub states: Vec<State>,
    pub stages: Vec<Stage>,
    /// The operator, the layer and the reason of each way that a shader can fail, earliest first.
    pub failures: Vec<[Cow<'static, str>; 3]>,
}

impl Plan {
    pub const ENTRY_POINT: &str = "nnbake_main";

    /// The buffer whose first word a stage clears, and a shader raises to say that it failed: to
    /// the bitwise complement of the failure's index, so that the earliest wins.
    pub const STATUS: usize = 0;
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// A multiple of 16.
    pub bytes: usize,
    /// Where in the weights its contents are, if it is constant.
    pub weights: Option<usize>,
}

/// A tensor of the host that takes the contents of `next` after each run.
#[derive(Clone, Copy, Debug)]
pub struct State {
    pub tensor: usize,
    pub next: usize,
    /// Where in the weights its first contents are.
    pub initial: usize,
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub shader: usize,
    /// The buffer at each binding of group 0, and whether it is written.
    pub bindings: Vec<(usize, bool)>,
    pub workgroups: [u32; 2],
}

#[derive(Clone, Debug)]
pub enum Stage {
    /// A transfer is a tensor and a buffer.
    Gpu {
        uploads: Vec<(usize, usize)>,
        dispatches: Range<usize>,
        downloads: Vec<(usize, usize)>,
    },
    /// The next of the models that the host was given, and its tensors.
    Cpu {
        inputs: Vec<usize>,
        outputs: Vec<usize>,
    },
}
