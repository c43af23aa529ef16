//! Dimensions that a file leaves open, and that the importer fixed without being told to.

use super::Graph;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenDimension {
    /// The position of the input among the graph's.
    pub input: usize,
    pub axis: usize,
    /// What the file calls it, if anything.
    pub name: Option<String>,
}

impl Graph {
    /// The shape of every input, as the option `input_shapes` spells it.
    pub fn input_shapes(&self) -> Vec<Vec<usize>> {
        self.inputs()
            .iter()
            .map(|&(_, input)| self.ty(input).shape.clone())
            .collect()
    }

    /// A sentence that says what became of the open dimensions and how to change that, if there are
    /// any.
    pub fn open_dimensions_note(&self) -> Option<String> {
        /// A model with a cache has dozens of inputs that share one batch.
        const MAX_LISTED: usize = 3;

        if self.open_dimensions.is_empty() {
            return None;
        }
        let inputs = self.inputs();
        let describe = |open: &OpenDimension| {
            let (input_name, input) = inputs[open.input];
            let name = open
                .name
                .as_ref()
                .map_or(String::new(), |name| format!(" ({name:?})"));
            let extent = self.ty(input).shape[open.axis];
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
        let shapes = self.input_shapes();
        Some(format!(
            "{}; to choose, write your sizes into the option `input_shapes = {shapes:?}`, \
            or `--input-shapes '{shapes:?}'`",
            clauses.join(", ")
        ))
    }
}
