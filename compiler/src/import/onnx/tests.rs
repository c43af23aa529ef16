//! Models that are too many, or too slight, for a file each.

use super::schema::{
    AttributeProto, DimensionProto, GraphProto, ModelProto, NodeProto, OpsetProto, ShapeProto,
    TensorProto, TensorTypeProto, TypeProto, ValueInfoProto,
};
use super::{DataType, import};
use crate::extension::Extensions;
use crate::{Options, Result, eval};

pub(super) fn port(name: &str, dtype: DataType, shape: &[i64]) -> ValueInfoProto {
    let dimensions = shape.iter().map(|&extent| DimensionProto {
        extent: Some(extent),
        name: String::new(),
    });
    let declared = TensorTypeProto {
        dtype: dtype.0,
        shape: Some(ShapeProto {
            dimensions: dimensions.collect(),
        }),
    };
    ValueInfoProto {
        name: name.to_owned(),
        ty: Some(TypeProto {
            tensor: Some(declared),
        }),
    }
}

fn longs(name: &str, longs: &[i64]) -> TensorProto {
    let shape = vec![longs.len() as i64];
    TensorProto {
        name: name.to_owned(),
        dtype: DataType::I64.0,
        shape,
        longs: longs.to_vec(),
        ..TensorProto::default()
    }
}

fn floats(name: &str, floats: &[f32]) -> TensorProto {
    let shape = vec![floats.len() as i64];
    TensorProto {
        name: name.to_owned(),
        dtype: DataType::F32.0,
        shape,
        floats: floats.to_vec(),
        ..TensorProto::default()
    }
}

pub(super) fn text(name: &str, text: &str) -> AttributeProto {
    AttributeProto {
        name: name.to_owned(),
        ty: AttributeProto::TEXT,
        text: text.into(),
        ..AttributeProto::default()
    }
}

/// One node from the input "x" to the output "y".
pub(super) fn graph(
    operator: &str,
    input: ValueInfoProto,
    operands: &[&str],
    initializers: Vec<TensorProto>,
) -> GraphProto {
    let node = NodeProto {
        operator: operator.to_owned(),
        inputs: operands.iter().map(|&name| name.to_owned()).collect(),
        outputs: vec!["y".to_owned()],
        ..NodeProto::default()
    };
    let outputs = vec![ValueInfoProto {
        name: "y".to_owned(),
        ty: None,
    }];
    GraphProto {
        nodes: vec![node],
        inputs: vec![input],
        outputs,
        initializers,
        ..GraphProto::default()
    }
}

pub(super) fn run<In: bytemuck::Pod, Out: bytemuck::Pod>(
    graph: GraphProto,
    opsets: &[i64],
    input: &[In],
) -> Result<Vec<Out>> {
    let opsets = opsets
        .iter()
        .map(|&version| OpsetProto {
            domain: String::new(),
            version,
        })
        .collect();
    let model = ModelProto {
        graph: Some(graph),
        opsets,
        functions: Vec::new(),
    };
    let graph = import(
        &model,
        &[],
        None,
        &Extensions::load(&[])?,
        &Options::default(),
    )?;
    let inputs = vec![bytemuck::cast_slice::<In, u8>(input).to_vec()];
    Ok(eval::evaluate(&graph, &inputs)?[0].elements().to_vec())
}

/// `fixtures/make_onnx/resize_sweep.py` writes the table.
#[test]
fn a_bin_of_0_has_the_phase_0() {
    let node = |operator: &str, inputs: &[&str], output: &str| NodeProto {
        operator: operator.to_owned(),
        inputs: inputs.iter().map(|&name| name.to_owned()).collect(),
        outputs: vec![output.to_owned()],
        ..NodeProto::default()
    };
    let constants = vec![longs("0", &[0]), longs("1", &[1]), longs("2", &[2])];
    let mut phases = graph(
        "Atan",
        port("x", DataType::F32, &[2, 4, 1]),
        &["slopes"],
        constants,
    );
    phases.nodes.extend([
        node("DFT", &["x"], "spectrum"),
        node("Slice", &["spectrum", "0", "1", "2"], "real"),
        node("Slice", &["spectrum", "1", "2", "2"], "imaginary"),
        node("Div", &["imaginary", "real"], "slopes"),
    ]);
    let found: Vec<f32> =
        run(phases, &[17], &[0.0_f32, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0]).unwrap();
    assert_eq!(
        found[..6],
        [0.0, 0.0, 0.0, 0.0, 0.0, -std::f32::consts::FRAC_PI_4]
    );
}

#[test]
fn a_nearest_resize_picks_the_pixels_that_onnx_runtime_does() {
    let mut lines = include_str!("../../../../fixtures/resize_sweep.txt").lines();
    let pair = |pair: &str| {
        pair.split_once(':')
            .map(|(from, to)| (from.parse().unwrap(), to.parse().unwrap()))
    };
    let pairs: Vec<(i32, i32)> = lines
        .next()
        .unwrap()
        .split(' ')
        .map(|text| pair(text).unwrap())
        .collect();
    assert_eq!(lines.clone().count(), 44);
    for line in lines {
        let [target, coordinates, rounding, expected] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        let mut checksum = 0_u32;
        for &(from, to) in &pairs {
            let input = port("x", DataType::I32, &[from.into()]);
            let scale = (f64::from(to) + 0.25) / f64::from(from);
            let mut graph = match target {
                "sizes" => graph(
                    "Resize",
                    input,
                    &["x", "", "", "to"],
                    vec![longs("to", &[to.into()])],
                ),
                _ => graph(
                    "Resize",
                    input,
                    &["x", "", "by"],
                    vec![floats("by", &[scale as f32])],
                ),
            };
            graph.nodes[0].attributes = vec![
                text("coordinate_transformation_mode", coordinates),
                text("nearest_mode", rounding),
            ];
            for index in run(graph, &[19], &Vec::from_iter(0..from)).unwrap() {
                checksum = checksum.wrapping_mul(31).wrapping_add(index);
            }
        }
        assert_eq!(checksum.to_string(), expected, "{line}");
    }
}

#[test]
fn of_two_opsets_the_highest_counts() {
    // Before opset 13, a softmax takes all axes from the second on as one.
    let share = |opsets: &[i64]| {
        let softmax = graph(
            "Softmax",
            port("x", DataType::F32, &[1, 2, 2]),
            &["x"],
            Vec::new(),
        );
        run::<f32, f32>(softmax, opsets, &[0.0; 4]).unwrap()[0]
    };
    assert_eq!(
        [share(&[11]), share(&[11, 13]), share(&[13, 11])],
        [0.25, 0.5, 0.5]
    );
}

#[test]
fn stale_shapes_change_nothing() {
    let mut graph = graph("Neg", port("x", DataType::I32, &[3]), &["x"], Vec::new());
    graph.outputs = vec![port("y", DataType::I32, &[1, 4])];
    graph.value_info = vec![port("y", DataType::I32, &[5])];
    assert_eq!(
        run::<i32, i32>(graph, &[17], &[1, 2, 3]).unwrap(),
        [-1, -2, -3]
    );
}

#[test]
fn an_old_one_hot_fails_on_just_the_indices_that_are_ambiguous() {
    let one_hot = |opset: i64, index: i64| {
        let constants = vec![longs("depth", &[3]), longs("values", &[0, 1])];
        let graph = graph(
            "OneHot",
            port("x", DataType::I64, &[1]),
            &["x", "depth", "values"],
            constants,
        );
        run::<i64, i64>(graph, &[opset], &[index]).ok()
    };
    assert_eq!(one_hot(9, 2), Some(vec![0, 0, 1]));
    for outside in [-4, 3, 4, i64::MIN, i64::MAX] {
        assert_eq!(one_hot(9, outside), Some(vec![0; 3]), "{outside}");
    }
    assert_eq!([one_hot(9, -1), one_hot(10, -3)], [None, None]);
    assert_eq!(one_hot(11, -1), Some(vec![0, 0, 1]));
}

/// ONNX Runtime rounds these to 53 bits, so it cannot record them.
#[test]
fn wide_integers_keep_their_last_bits() {
    let reduced = |operator: &str, numbers: [i64; 3]| {
        let graph = graph(operator, port("x", DataType::I64, &[3]), &["x"], Vec::new());
        run::<i64, i64>(graph, &[18], &numbers).unwrap()[0]
    };
    assert_eq!(
        reduced("ReduceMean", [i64::MAX, i64::MAX, i64::MAX - 4]),
        i64::MAX - 2
    );
    assert_eq!(
        reduced("ReduceMean", [i64::MIN, i64::MIN, i64::MIN + 4]),
        i64::MIN + 2
    );
    assert_eq!(reduced("ReduceSum", [i64::MAX, 5, -7]), i64::MAX - 2);
    assert_eq!(
        reduced("ReduceProd", [3_i64.pow(20), -(3_i64.pow(19)), 1]),
        -(3_i64.pow(39))
    );

    let power = graph(
        "Pow",
        port("x", DataType::I64, &[1]),
        &["x", "n"],
        vec![floats("n", &[39.0])],
    );
    assert_eq!(
        run::<i64, i64>(power, &[17], &[3]).unwrap(),
        [3_i64.pow(39)]
    );
}
