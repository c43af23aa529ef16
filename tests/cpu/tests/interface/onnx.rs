//! What becomes of ONNX graphs. `recorded.rs` checks their results.

use std::fs;
use std::path::{Path, PathBuf};

use nnbake_codegen::legalize::MAP_LIMITS;
use nnbake_compiler::ir::{Graph, Op};
use nnbake_compiler::{Options, import, passes};
use nnbake_test_support::graph;

fn model(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../fixtures/onnx/{name}/model.onnx"))
}

fn optimized(name: &str) -> Graph {
    let mut graph = graph(model(name));
    passes::optimize(&mut graph, MAP_LIMITS).unwrap();
    graph
}

#[test]
fn a_cnn_transposes_only_its_input_and_keeps_no_normalization() {
    let graph = optimized("cnn");
    let names = |wanted: fn(&Op) -> bool| {
        let nodes = graph.schedule().into_iter().map(|id| graph.node(id));
        nodes
            .filter(|node| wanted(&node.op))
            .map(|node| node.name.as_str())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(|op| matches!(op, Op::View(_))), ["Conv0_0"]);
    assert_eq!(
        names(|op| matches!(op, Op::Map(_))),
        ["PRelu6_0", "Sigmoid13_0", "Mul14_0", "Mul20_0"]
    );
}

#[test]
fn quantized_layers_multiply_integers() {
    for (name, count) in [("qdq", 10), ("qlinear", 3), ("integers", 7)] {
        let graph = optimized(name);
        let layers = graph
            .schedule()
            .into_iter()
            .filter(|&id| matches!(graph.node(id).op, Op::Conv(_) | Op::MatMul(_)));
        let weights: Vec<_> = layers
            .map(|id| graph.ty(graph.operands(id)[1]).element.is_byte())
            .collect();
        assert_eq!(weights, vec![true; count], "{name}");
    }
}

#[test]
fn external_data_is_watched_and_has_to_be_whole_and_inside() {
    let original = model("encoder");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("external é");
    let copy = folder.join("no extension");
    let data = folder.join("weights.data");
    fs::remove_dir_all(&folder).ok();
    fs::create_dir(&folder).unwrap();
    fs::copy(&original, &copy).unwrap();
    let mut options = Options::default();
    options.set_input_shapes(&[vec![1, 18], vec![1, 18]]);
    let refusal = || import::read(&copy, &options).unwrap_err().to_string();

    fs::copy(original.with_file_name("weights.data"), &data).unwrap();
    assert_eq!(
        import::read(&copy, &options).unwrap().sources,
        [data.clone(), copy.clone()]
    );
    fs::write(&data, "version https://git-lfs").unwrap();
    assert!(refusal().contains("is cut short"), "{}", refusal());
    #[cfg(unix)]
    {
        fs::remove_file(&data).unwrap();
        std::os::unix::fs::symlink(original.with_file_name("weights.data"), &data).unwrap();
        assert!(refusal().contains("a link to outside"), "{}", refusal());
    }
}

/// Hugging Face's cache links a file to its repository's blobs, and from there maybe to the shared
/// ones.
#[cfg(unix)]
#[test]
fn external_data_may_be_anywhere_among_the_blobs_of_a_download_cache() {
    use std::os::unix::fs::symlink;

    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hub");
    let snapshot = cache.join("models--a--b/snapshots/0123/onnx");
    let place = |name: &str, stored: &str| {
        let blob = cache.join("models--a--b/blobs").join(name);
        let stored = cache.join(stored);
        for folder in [&snapshot, blob.parent().unwrap(), stored.parent().unwrap()] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::copy(model("encoder").with_file_name(name), &stored).unwrap();
        if stored != blob {
            symlink(stored, blob).unwrap();
        }
        symlink(Path::new("../../../blobs").join(name), snapshot.join(name)).unwrap();
    };
    let mut options = Options::default();
    options.set_input_shapes(&[vec![1, 18], vec![1, 18]]);
    for model in ["models--a--b/blobs/model.onnx", "blobs/1f/1f00"] {
        for (data, is_inside) in [
            ("models--a--b/blobs/weights.data", true),
            ("blobs/e2/e200", true),
            ("token", false),
            ("models--c--d/blobs/0000", false),
        ] {
            fs::remove_dir_all(&cache).ok();
            place("model.onnx", model);
            place("weights.data", data);
            match import::read(&snapshot.join("model.onnx"), &options) {
                Ok(_) => assert!(is_inside, "{model} reads {data}"),
                Err(error) => {
                    assert!(
                        !is_inside && error.to_string().contains("a link to outside"),
                        "{error}"
                    )
                }
            }
        }
    }
}
