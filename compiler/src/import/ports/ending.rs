//! Shows where to end a model whose last layers cannot be compiled.

use std::collections::HashSet;

use crate::Error;

/// An operator of the file, with the names of its tensors.
pub(in crate::import) struct Step<'a> {
    pub reads: Vec<&'a str>,
    pub writes: Vec<&'a str>,
    pub is_refused: bool,
}

/// Adds the option that gives all that the refused steps and those after them need. `steps` are in
/// running order.
pub(in crate::import) fn suggest_outputs<'a>(
    error: Error,
    steps: &[Step<'a>],
    inputs: &[&'a str],
    outputs: &[&'a str],
) -> Error {
    // The results of the steps that stay, apart from constants.
    let mut computed: HashSet<&str> = HashSet::new();
    let mut lost: HashSet<&str> = HashSet::new();
    let mut wanted: Vec<&str> = Vec::new();
    let inputs: HashSet<_> = inputs.iter().collect();
    for step in steps {
        if step.is_refused || step.reads.iter().any(|name| lost.contains(name)) {
            wanted.extend(&step.reads);
            lost.extend(&step.writes);
        } else if step
            .reads
            .iter()
            .any(|name| inputs.contains(name) || computed.contains(name))
        {
            computed.extend(&step.writes);
        }
    }
    wanted.extend(outputs);
    wanted.retain(|name| computed.remove(name));
    if wanted.is_empty() {
        return error;
    }
    error.more_help(format!(
        "to end it there, add the option `outputs = {wanted:?}`"
    ))
}
