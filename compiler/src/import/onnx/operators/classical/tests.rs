//! Malformed nodes, and the forms that ONNX Runtime cannot record.

use crate::Result;
use crate::import::onnx::DataType;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::tests::{graph, port, run, text};

fn ints(name: &str, ints: &[i64]) -> AttributeProto {
    AttributeProto {
        name: name.to_owned(),
        ty: AttributeProto::INTS,
        ints: ints.to_vec(),
        ..AttributeProto::default()
    }
}

fn int(name: &str, int: i64) -> AttributeProto {
    AttributeProto {
        ty: AttributeProto::INT,
        int,
        ..ints(name, &[])
    }
}

fn floats(name: &str, floats: &[f32]) -> AttributeProto {
    AttributeProto {
        ty: AttributeProto::FLOATS,
        floats: floats.to_vec(),
        ..ints(name, &[])
    }
}

fn texts(name: &str, texts: &[&str]) -> AttributeProto {
    AttributeProto {
        ty: AttributeProto::TEXTS,
        texts: texts.iter().map(|&text| text.into()).collect(),
        ..ints(name, &[])
    }
}

/// Runs one node on a column of features. Of attributes with one name, the last counts.
fn score(operator: &str, mut attributes: Vec<AttributeProto>, column: &[f32]) -> Result<Vec<f32>> {
    let input = port("x", DataType::F32, &[column.len() as i64, 1]);
    let mut graph = graph(operator, input, &["x"], Vec::new());
    attributes.reverse();
    attributes.sort_by(|a, b| a.name.cmp(&b.name));
    attributes.dedup_by(|a, b| a.name == b.name);
    graph.nodes[0].domain = "ai.onnx.ml".to_owned();
    graph.nodes[0].attributes = attributes;
    run(graph, &[], column)
}

/// A tree that gives 10 up to 1, and 20 above, with some attributes changed.
fn stump(changes: Vec<AttributeProto>) -> Result<Vec<f32>> {
    let mut attributes = vec![
        int("n_targets", 1),
        ints("nodes_treeids", &[0, 0, 0]),
        ints("nodes_nodeids", &[0, 1, 2]),
        ints("nodes_featureids", &[0, 0, 0]),
        texts("nodes_modes", &["BRANCH_LEQ", "LEAF", "LEAF"]),
        floats("nodes_values", &[1.0, 0.0, 0.0]),
        ints("nodes_truenodeids", &[1, 0, 0]),
        ints("nodes_falsenodeids", &[2, 0, 0]),
        ints("target_treeids", &[0, 0]),
        ints("target_nodeids", &[1, 2]),
        ints("target_ids", &[0, 0]),
        floats("target_weights", &[10.0, 20.0]),
    ];
    attributes.extend(changes);
    score("TreeEnsembleRegressor", attributes, &[1.0, 1.5])
}

#[track_caller]
fn assert_refused(result: Result<Vec<f32>>, expected: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn the_ids_of_nodes_need_not_be_their_positions() {
    let renumbered = vec![
        ints("nodes_nodeids", &[7, i64::MAX, 1]),
        ints("nodes_truenodeids", &[i64::MAX, 0, 0]),
        ints("nodes_falsenodeids", &[1, 0, 0]),
        ints("target_nodeids", &[i64::MAX, 1]),
    ];
    assert_eq!(stump(renumbered).unwrap(), [10.0, 20.0]);
}

#[test]
fn each_fault_of_a_tree_is_named() {
    for (change, expected) in [
        (ints("nodes_truenodeids", &[0, 0, 0]), "has a cycle"),
        (ints("nodes_truenodeids", &[-1, 0, 0]), "has no node -1"),
        (ints("nodes_nodeids", &[0, 2, 2]), "two nodes 2"),
        (ints("nodes_treeids", &[0, 1, 0]), "not listed together"),
        (ints("nodes_featureids", &[1, 0, 0]), "read 2 features"),
        (ints("nodes_featureids", &[0]), "needs 3 items"),
        (ints("target_ids", &[0, 1]), "no target 1"),
        (ints("target_treeids", &[0, 5]), "tree 5 has no node"),
        (texts("nodes_modes", &["IF", "LEAF", "LEAF"]), "no mode"),
        (floats("base_values", &[1.0, 2.0]), "needs 1 items"),
        (int("n_targets", 1 << 30), "limit of 1 GiB"),
        (int("n_targets", -1), "is -1"),
        (text("aggregate_function", "MEDIAN"), "not implemented"),
    ] {
        assert_refused(stump(vec![change]), expected);
    }
}

#[test]
fn each_fault_of_a_support_vector_machine_is_named() {
    for (change, expected) in [
        (ints("vectors_per_class", &[1, 1, 1]), "needs 2 items"),
        (ints("vectors_per_class", &[1 << 30, 1]), "support_vectors"),
        (ints("classlabels_ints", &[1]), "at least 2 classes"),
        (texts("classlabels_strings", &["a", "b"]), "two types"),
        (floats("coefficients", &[1.0]), "coefficients needs 2"),
        (floats("rho", &[]), "rho needs 1"),
        (floats("prob_a", &[1.0]), "prob_b needs 1"),
        (floats("kernel_params", &[1.0]), "needs 3 numbers"),
        (text("post_transform", "PROBIT"), "no defined result"),
    ] {
        let attributes = vec![
            ints("classlabels_ints", &[0, 1]),
            ints("vectors_per_class", &[1, 1]),
            floats("support_vectors", &[1.0, 2.0]),
            floats("coefficients", &[1.0, -1.0]),
            floats("rho", &[0.0]),
            change,
        ];
        assert_refused(score("SVMClassifier", attributes, &[1.0]), expected);
    }
}

#[test]
fn a_nan_is_a_key_like_any_other() {
    let attributes = vec![
        floats("keys_floats", &[2.0, f32::NAN, 0.0]),
        floats("values_floats", &[1.0, 2.0, 3.0]),
    ];
    let found = score("LabelEncoder", attributes, &[f32::NAN, -0.0, 2.0, 5.0]);
    assert_eq!(found.unwrap(), [2.0, 3.0, 1.0, 0.0]);
}

#[test]
fn an_unknown_category_fails_the_run_unless_it_may_give_zeros() {
    let encode = |zeros| {
        let attributes = vec![ints("cats_int64s", &[1, 0]), int("zeros", zeros)];
        score("OneHotEncoder", attributes, &[0.0, 3.0])
    };
    assert_eq!(encode(1).unwrap(), [0.0, 1.0, 0.0, 0.0]);
    assert_refused(encode(0), "out of range");
}

#[test]
fn strings_are_neither_inputs_nor_computed_with() {
    let identity = graph(
        "Identity",
        port("x", DataType::STRING, &[1]),
        &["x"],
        Vec::new(),
    );
    assert_refused(run::<u8, _>(identity, &[18], &[]), "has strings");

    let mut cast = graph(
        "LabelEncoder",
        port("x", DataType::I64, &[1]),
        &["x"],
        Vec::new(),
    );
    cast.nodes[0].domain = "ai.onnx.ml".to_owned();
    cast.nodes[0].attributes = vec![texts("classes_strings", &["7"])];
    cast.nodes[0].outputs = vec!["string".to_owned()];
    let mut to_float = graph(
        "Cast",
        port("", DataType::I64, &[]),
        &["string"],
        Vec::new(),
    );
    to_float.nodes[0].attributes = vec![int("to", DataType::F32.0.into())];
    cast.nodes.extend(to_float.nodes);
    assert_refused(run(cast, &[18], &[0_i64]), "computing with strings");
}
