//! The table in `docs/operators.md` against the zoo, whose outputs are named
//! `OPERATOR_TYPE_VARIANT`.

use std::collections::HashSet;

use nnbake_gpu_tests::{compile, options};
use nnbake_test_support::{OWN, graph, is_in_zoo};

/// The name of each of the zoo's outputs, and whether every step behind it is on the GPU.
fn zoo_outputs() -> Vec<(String, bool)> {
    let mut outputs = Vec::new();
    for path in OWN.iter().filter(|path| is_in_zoo(path)) {
        let program = compile(&graph(path), &options(false));
        let graph = &program.graph;
        let mut needs_cpu = HashSet::new();
        for id in graph.schedule() {
            let is_on_cpu = graph.node(id).op.is_step() && !program.layers.contains_key(&id);
            if is_on_cpu
                || graph
                    .operands(id)
                    .iter()
                    .any(|value| needs_cpu.contains(&value.node))
            {
                needs_cpu.insert(id);
            }
        }
        let placed = |(name, value): (&str, nnbake_compiler::ir::Value)| {
            (format!("{name}_"), !needs_cpu.contains(&value.node))
        };
        outputs.extend(graph.outputs().into_iter().map(placed));
    }
    outputs
}

#[test]
fn the_table_gives_each_types_devices() {
    let outputs = zoo_outputs();
    let mut faults = Vec::new();
    let lines = include_str!("../../../../docs/operators.md").lines();
    let rows: Vec<_> = lines
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| !line.is_empty())
        .collect();
    assert!(rows.len() > 100);
    for row in rows {
        let cells: Vec<_> = row
            .split('|')
            .map(|cell| cell.trim_matches([' ', '`']))
            .collect();
        let operator = cells[1];
        let cpu = cells[2];
        let gpu = cells[3];
        // These have no output of their own.
        let shown_by = if matches!(operator, "ASSIGN_VARIABLE" | "CALL_ONCE" | "VAR_HANDLE") {
            "READ_VARIABLE"
        } else {
            operator
        };
        let mut expected = Vec::new();
        for element in cpu.split(' ') {
            let prefix = format!("{shown_by}_{element}_");
            let variants: Vec<_> = outputs
                .iter()
                .filter(|(name, _)| name.starts_with(&prefix))
                .collect();
            match variants.iter().filter(|(_, is_on_gpu)| *is_on_gpu).count() {
                _ if variants.is_empty() => {
                    faults.push(format!("the zoo has no {operator} of {element}"))
                }
                0 => {}
                count if count == variants.len() => expected.push(element.to_owned()),
                _ => expected.push(format!("({element})")),
            }
        }
        if gpu != expected.join(" ") {
            faults.push(format!(
                "expected | `{operator}` | {cpu} | {} |",
                expected.join(" ")
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
