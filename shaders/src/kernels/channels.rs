//! A pixel's channels as quads, for any number of them.

/// Each group of channels starts a new quad, and may leave its last one short.
#[derive(Clone, Copy)]
pub struct Channels {
    pub groups: usize,
    pub each: usize,
}

impl Channels {
    pub fn plain(count: usize) -> Self {
        Self {
            groups: 1,
            each: count,
        }
    }

    pub fn count(self) -> usize {
        self.groups * self.each
    }

    pub fn quads_per_group(self) -> usize {
        self.each.div_ceil(4)
    }

    pub fn quads(self) -> usize {
        self.groups * self.quads_per_group()
    }

    /// Whether they are the quads of the tensor too.
    pub fn is_aligned(self) -> bool {
        self.each.is_multiple_of(4)
    }

    /// Statements that go between the definition of `quad` and any `read` or `write`.
    pub fn locate(self) -> String {
        let (each, quads) = (self.each, self.quads_per_group());
        match self.groups {
            _ if self.is_aligned() => String::new(),
            1 => format!("let channels = run_from(quad * 4, {each} - 1);"),
            _ => {
                format!(
                    "let channels = quad / {quads} * {each} + run_from(quad % {quads} * 4, {each} - 1);"
                )
            }
        }
    }

    /// The quad of a tensor that has these channels in each `pixel`, or only once.
    pub fn read(self, tensor: &str, pixel: Option<&str>) -> String {
        let start = |pitch| pixel.map_or(String::new(), |pixel| format!("{pixel} * {pitch} + "));
        if self.is_aligned() {
            format!("{tensor}_quad({}quad)", start(self.quads()))
        } else {
            format!("{tensor}_gather({}channels)", start(self.count()))
        }
    }

    /// A statement that stores `values` in the output's `pixel`.
    pub fn write(self, values: &str) -> String {
        if self.is_aligned() {
            format!(
                "set_output_quad(pixel * {} + quad, {values});",
                self.quads()
            )
        } else {
            let count = self.count();
            format!(
                "set_output_run(pixel * {count} + channels.x, channels.w - channels.x + 1, {values});"
            )
        }
    }
}
