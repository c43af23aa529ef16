//! Dimensions that a file leaves open, and that the importer fixed without being told to.

use super::Graph;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenDimension {
    /// The position of the input among the file's.
    pub input: usize,
    pub axis: usize,
    /// What the file calls it, if anything.
    pub name: Option<String>,
}

/// An input as the file has it. An option may since have made it a constant or a state.
#[derive(Clone, Debug)]
pub struct FileInput {
    pub name: String,
    pub shape: Vec<usize>,
}

impl Graph {
    /// A sentence that says what became of the open dimensions and how to change that, if there are
    /// any.
    pub fn open_dimensions_note(&self) -> Option<String> {
        /// A model with a cache has dozens of inputs that share one batch.
        const MAX_LISTED: usize = 3;

        if self.open_dimensions.is_empty() {
            return None;
        }
        let describe = |open: &OpenDimension| {
            let input = &self.file_inputs[open.input];
            let input_name = &input.name;
            let name = open
                .name
                .as_ref()
                .map_or(String::new(), |name| format!(" ({name:?})"));
            let extent = input.shape[open.axis];
            format!(
                "dimension {}{name} of input {input_name:?} is open and became {extent}",
                open.axis
            )
        };
        let mut clauses: Vec<_> = self
            .open_dimensions
            .iter()
            .take(MAX_LISTED)
            .map(describe)
            .collect();
        let unlisted = self.open_dimensions.len() - clauses.len();
        if unlisted > 0 {
            clauses.push(format!("likewise {unlisted} more"));
        }
        let shapes: Vec<_> = self.file_inputs.iter().map(|input| &input.shape).collect();
        Some(format!(
            "{}; to choose, write your sizes into the option `input_shapes = {shapes:?}`, \
            or `--input-shapes '{shapes:?}'`",
            clauses.join(", ")
        ))
    }
}
