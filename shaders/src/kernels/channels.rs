//! Reads and writes a pixel's channels as quads, whether or not they are a multiple of four.

use crate::writer::{Code, emit};

/// Each group of channels starts a new quad, and its last quad may be partial.
#[derive(Clone, Copy)]
pub struct Channels {
    pub groups: usize,
    pub per_group: usize,
    /// Whether a run may have fewer. There is then one group, and the shader has their number as `OUTPUTS`.
    pub is_ranged: bool,
}

impl Channels {
    pub fn ungrouped(count: usize) -> Self {
        Self {
            groups: 1,
            per_group: count,
            is_ranged: false,
        }
    }

    pub fn count(self) -> usize {
        self.groups * self.per_group
    }

    pub fn quads_per_group(self) -> usize {
        self.per_group.div_ceil(4)
    }

    pub fn quads(self) -> usize {
        self.groups * self.quads_per_group()
    }

    /// Whether no quad is partial, so that they are the quads of the tensor too.
    fn is_aligned(self) -> bool {
        !self.is_ranged && self.per_group.is_multiple_of(4)
    }

    /// An expression for [`Self::count`] in a run.
    fn run_count(self) -> String {
        if self.is_ranged {
            "OUTPUTS".to_owned()
        } else {
            self.count().to_string()
        }
    }

    /// An expression for the channels of the variable `quad`. A partial quad repeats its last.
    pub fn indices(self) -> String {
        if self.groups == 1 {
            return format!("quad_indices(quad * 4, {} - 1)", self.run_count());
        }
        let size = self.per_group;
        let quads = self.quads_per_group();
        format!("quad / {quads} * {size} + quad_indices(quad % {quads} * 4, {size} - 1)")
    }

    /// Declares the indices that [`Self::load`] and [`Self::store`] need, from the variable `quad`.
    pub fn declare_indices(self, code: &mut Code) {
        if !self.is_aligned() {
            emit!(code, "let channels = {};", self.indices());
        }
    }

    /// An expression for the current quad of a `pixel` of `tensor`.
    pub fn load(self, tensor: &str, pixel: &str) -> String {
        if self.is_aligned() {
            format!("{tensor}_quad({pixel} * {} + quad)", self.quads())
        } else {
            format!("{tensor}_gather({pixel} * {} + channels)", self.run_count())
        }
    }

    /// The same for a tensor with one element for each channel, such as a bias.
    pub fn load_per_channel(self, tensor: &str) -> String {
        if self.is_aligned() {
            format!("{tensor}_quad(quad)")
        } else {
            format!("{tensor}_gather(channels)")
        }
    }

    /// Stores the variable `values` as the current quad of the `output`, at the variable `pixel`.
    pub fn store(self, code: &mut Code) {
        if self.is_aligned() {
            emit!(
                code,
                "set_output_quad(pixel * {} + quad, values);",
                self.quads()
            );
        } else {
            let first = format!("pixel * {} + channels.x", self.run_count());
            emit!(
                code,
                "set_output_run({first}, channels.w - channels.x + 1, values);"
            );
        }
    }
}
