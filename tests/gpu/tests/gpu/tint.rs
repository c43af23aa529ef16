//! Browsers compile WGSL with Tint, which refuses some shaders that naga accepts.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use nnbake_compiler::ir::{ElementType, Graph, parse};
use nnbake_compiler::{Options, import};
use nnbake_gpu_tests::{compile, extension_model, options, skip};
use nnbake_synth::random_model;
use nnbake_test_support::{OWN, RANGED_FIXTURES, corpus_by_tier, ranged_options, repository};

use crate::samples;

const BARRIER_IN_A_BRANCH: &str = "@compute @workgroup_size(2)
    fn main(@builtin(local_invocation_index) lane: u32) { if lane == 0 { workgroupBarrier(); } }";

fn graphs(corpus: &[PathBuf]) -> Vec<(String, Graph)> {
    let mut graphs = Vec::new();
    let converted = repository().join("fixtures/models");
    let own = OWN.iter().filter(|model| model.starts_with(&converted));
    for path in own.chain(corpus) {
        // Other tests say which of them have to import.
        if let Ok(graph) = import::read(path, &Options::default()) {
            graphs.push((path.display().to_string(), graph));
        }
    }
    for seed in 0..30 {
        let graph = import::import(&random_model(seed).to_bytes(), &Options::default()).unwrap();
        graphs.push((format!("seed {seed}"), graph));
    }
    for name in ["between", "fibonacci", "scale"] {
        graphs.push((name.to_owned(), extension_model(name)));
    }
    for fixture in RANGED_FIXTURES {
        let path = fixture.path();
        let graph = import::read(&path, &ranged_options(&path)).unwrap();
        graphs.push((path.display().to_string(), graph));
    }
    for (name, text) in samples::ALL {
        graphs.push((name.to_owned(), parse(text).unwrap()));
    }
    graphs
}

#[test]
fn own_models_and_the_core_of_the_corpus() {
    check_with(&corpus_by_tier().0);
}

#[test]
#[ignore = "it takes minutes"]
fn rest_of_the_corpus() {
    check_with(&corpus_by_tier().1);
}

fn check_with(corpus: &[PathBuf]) {
    let found = Command::new("node")
        .args(["--eval", "require.resolve('webgpu')"])
        .output();
    if !found.is_ok_and(|output| output.status.success()) {
        return skip("there is no node with npm's `webgpu` in NODE_PATH");
    }
    let mut names = BTreeMap::from([(BARRIER_IN_A_BRANCH.into(), "control".to_owned())]);
    for (name, graph) in graphs(corpus) {
        let mut results = graph
            .schedule()
            .into_iter()
            .flat_map(|id| graph.results(id));
        let has_floats = results.any(|result| graph.ty(result).element == ElementType::F32);
        for is_f16 in [false].into_iter().chain(has_floats.then_some(true)) {
            let program = compile(&graph, &options(is_f16));
            for (file, wgsl) in program.shader_files(&name) {
                names.insert(wgsl.to_owned(), format!("{file}, f16: {is_f16}"));
            }
        }
    }
    assert!(names.len() > 100, "only {} shaders", names.len());

    let mut stdin = tempfile::tempfile().unwrap();
    let shaders: BTreeMap<_, _> = names.iter().map(|(wgsl, name)| (name, wgsl)).collect();
    stdin
        .write_all(&serde_json::to_vec(&shaders).unwrap())
        .unwrap();
    stdin.rewind().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tint.mjs");
    let output = Command::new("node")
        .arg(script)
        .stdin(stdin)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut complaints: BTreeMap<String, String> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        complaints
            .remove("control")
            .is_some_and(|message| message.contains("uniform")),
        "Tint missed a planted fault"
    );
    let report: String = complaints
        .iter()
        .map(|(name, said)| format!("{name}: {said}\n"))
        .collect();
    assert!(report.is_empty(), "{report}");
}
