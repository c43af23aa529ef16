//! Files as they are published, and files as they get broken. The messages are in
//! `tests/snapshots`.

use fastrand::Rng;
use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Detail, Graph, parse, print};
use nnbake_compiler::{Options, Result, import};
use nnbake_synth::{
    Element, LayerOptions, Model, Net, Operator, Padding, Quantization, Signature, Tensor, Window,
    code, random_model,
};
use nnbake_test_support::{OWN, Recording, evaluate, fixture, graph};

fn import(bytes: &[u8]) -> Result<Graph> {
    import::import(bytes, &Options::default())
}

fn text(bytes: &[u8]) -> String {
    print(&import(bytes).unwrap(), Detail::Full)
}

/// A depthwise layer with per-channel scales, then a fully connected one.
fn small_model() -> Model {
    let mut net = Net::new(3);
    let options = LayerOptions {
        per_channel: true,
        ..LayerOptions::default()
    };
    let image = net.input(Element::I8, &[1, 4, 4, 2]);
    let features = net.depthwise(image, 2, Window::new([3, 3], Padding::Same), options);
    let scores = net.fully_connected_flat(features, 64, 3, options);
    net.finish(&[scores])
}

#[test]
fn oddities_of_published_files_change_nothing() {
    let oddities: [fn(&mut Model); 9] = [
        |model| model.quirks.deprecated_opcodes_only = true,
        |model| model.quirks.unaligned_buffers = true,
        |model| model.quirks.empty_buffer_vectors = true,
        |model| {
            model
                .tensors
                .iter_mut()
                .filter(|tensor| tensor.buffer == 0)
                .for_each(|tensor| tensor.shape[0] = -1)
        },
        |model| model.tensors[model.inputs[0] as usize].shape_signature = Some(vec![-1, 4, 4, 2]),
        |model| {
            model.tensors[model.operators[0].outputs[0] as usize]
                .shape
                .clear()
        },
        |model| model.tensors[model.operators[0].outputs[0] as usize].shape[1] = 7,
        |model| model.tensors[model.outputs[0] as usize].shape = vec![1, 1000],
        |model| {
            model.tensors[model.operators[0].inputs[2] as usize]
                .quantization
                .as_mut()
                .unwrap()
                .axis = 3
        },
    ];
    let plain = small_model().to_bytes();
    for (index, oddity) in oddities.into_iter().enumerate() {
        let mut model = small_model();
        oddity(&mut model);
        assert_ne!(model.to_bytes(), plain, "oddity {index}");
        assert_eq!(text(&model.to_bytes()), text(&plain), "oddity {index}");
    }
    let empty_zip = [b"PK\x05\x06".as_slice(), &[0; 18]].concat();
    assert_eq!(text(&[plain.clone(), empty_zip].concat()), text(&plain));
}

#[test]
fn tensors_of_different_types_can_share_a_buffer() {
    let mut net = Net::new(0);
    let byte = net.constant(Element::I8, &[4]);
    let float = net.constant(Element::F32, &[1]);
    let mut model = net.finish(&[byte, float]);
    model.tensors[float.index()].buffer = model.tensors[byte.index()].buffer;
    let shared = model.buffers[model.tensors[byte.index()].buffer as usize].clone();
    assert_eq!(
        evaluate(&import(&model.to_bytes()).unwrap(), &vec![]),
        [shared.clone(), shared]
    );
}

#[test]
fn a_tensor_that_is_two_outputs_gets_both_names() {
    let mut model = small_model();
    model.outputs.push(model.outputs[0]);
    let outputs = ["first", "second"]
        .map(|name| (name.to_owned(), model.outputs[0] as u32))
        .to_vec();
    model.signature = Some(Signature {
        key: "main".to_owned(),
        inputs: Vec::new(),
        outputs,
    });
    let graph = import(&model.to_bytes()).unwrap();
    assert_eq!(
        graph
            .outputs()
            .iter()
            .map(|&(name, _)| name)
            .collect::<Vec<_>>(),
        ["first", "second"]
    );
}

#[test]
fn a_channel_with_the_scale_zero_gives_the_zero_point() {
    let mut model = small_model();
    let weights = model.operators[1].inputs[1] as usize;
    model.tensors[weights].quantization.as_mut().unwrap().scales[1] = 0.0;
    let graph = import(&model.to_bytes()).unwrap();
    let (_, zero_point) = graph.ty(graph.outputs()[0].1).per_tensor().unwrap();
    assert_eq!(
        evaluate(&graph, &model.random_inputs(0))[0][1],
        zero_point as u8
    );
}

#[test]
fn a_reshape_with_empty_options_takes_the_declared_shape() {
    let mut model = small_model();
    model.tensors.push(Tensor {
        shape: vec![3, 1],
        ..model.tensors[model.outputs[0] as usize].clone()
    });
    let outputs = vec![model.tensors.len() as i32 - 1];
    let inputs = std::mem::replace(&mut model.outputs, outputs.clone());
    let options = nnbake_synth::Options::Reshape {
        new_shape: Vec::new(),
    };
    model.operators.push(Operator {
        code: code::RESHAPE,
        inputs,
        outputs,
        options,
        ..Operator::default()
    });
    let graph = import(&model.to_bytes()).unwrap();
    assert_eq!(graph.ty(graph.outputs()[0].1).shape, [3, 1]);
}

/// TFLite Micro gives -28. Multiplying the first two scales in f32 would give -29.
#[test]
fn scales_are_widened_before_they_are_multiplied() {
    let mut net = Net::new(0);
    let input = net.input(Element::I8, &[1, 1]);
    let output = net.fully_connected(input, 1, LayerOptions::default());
    let mut model = net.finish(&[output]);
    let [_, weights, bias] = model.operators[0].inputs[..] else {
        panic!("expected a bias")
    };
    for (tensor, scale) in [
        (input.index(), 0.040791754),
        (weights as usize, 0.0024850445),
        (output.index(), 0.06834305),
    ] {
        model.tensors[tensor].quantization = Some(Quantization::per_tensor(scale, 0));
    }
    model.tensors[bias as usize].quantization = None;
    model.buffers[model.tensors[bias as usize].buffer as usize] =
        (-19214_i32).to_le_bytes().to_vec();
    assert_eq!(
        evaluate(&import(&model.to_bytes()).unwrap(), &vec![vec![0]]),
        [[(-28_i8).cast_unsigned()]]
    );
}

/// The runtimes shift by 32 bits or more here, so they cannot record it.
#[test]
fn a_factor_past_any_multiplier_saturates() {
    let bytes = |scale, zero_point| Tensor {
        quantization: Some(Quantization::per_tensor(scale, zero_point)),
        ..Tensor::new(Element::U8, &[5])
    };
    let input = vec![vec![100, 101, 99, 255, 0]];
    for scale in [0.9 / (1 << 30) as f32, 1e-12, 1e-30] {
        let result = |code, operands: &[_]| {
            let model =
                Model::passing(bytes(1.0, 100)).then_builtin(code, operands, bytes(scale, 7));
            evaluate(&import(&model.to_bytes()).unwrap(), &input)
        };
        let factors = [(bytes(1.0, 1), Some(&[9_u8, 2, 2, 0, 0][..]))];
        assert_eq!(
            result(code::MUL, &factors),
            [[7, 255, 0, 0, 255]],
            "{scale}"
        );
        assert_eq!(
            result(code::QUANTIZE, &[]),
            [[7, 255, 0, 255, 0]],
            "{scale}"
        );
    }
}

#[test]
fn so_does_that_of_one_channel_of_a_layer() {
    let quantized = |shape, quantization| Tensor {
        quantization: Some(quantization),
        ..Tensor::new(Element::I8, shape)
    };
    let per_channel = Quantization {
        scales: vec![1.0, 1e12],
        zero_points: vec![0, 0],
        axis: 0,
    };
    let weights = [(quantized(&[2, 1], per_channel), Some(&[2_u8, 1][..]))];
    let model = Model::passing(quantized(&[3, 1], Quantization::per_tensor(1.0, 0))).then_builtin(
        code::FULLY_CONNECTED,
        &weights,
        quantized(&[3, 2], Quantization::per_tensor(1.0, 5)),
    );
    let stored = |numbers: &[i8]| {
        vec![
            numbers
                .iter()
                .map(|number| number.cast_unsigned())
                .collect::<Vec<_>>(),
        ]
    };
    let found = evaluate(&import(&model.to_bytes()).unwrap(), &stored(&[1, 0, -1]));
    assert_eq!(found, stored(&[7, 127, 5, 5, 3, -128]));
}

#[test]
fn a_truncated_file_is_refused_unless_only_unused_bytes_are_gone() {
    let whole = std::fs::read(fixture("float_io")).unwrap();
    let expected = text(&whole);
    for len in (0..whole.len()).filter(|&len| import(&whole[..len]).is_ok()) {
        assert_eq!(text(&whole[..len]), expected, "{len} bytes");
    }
}

/// Damages a file `rounds` times, and counts the copies that still compile. None may panic.
fn count_compiling(plain: &[u8], rounds: usize, rng: &mut Rng) -> usize {
    const EXTREMES: [i32; 10] = [0, 1, 2, 3, -1, -2, 255, 1 << 16, i32::MAX, i32::MIN];
    // A FlatBuffer's structure is mostly small numbers, and the weights mostly are not.
    let is_structure = |word: &usize| &plain[4..8] != b"TFL3" || plain[4 * word + 3] == 0;
    let words: Vec<_> = (0..plain.len() / 4).filter(is_structure).collect();
    let compiles = |_: &usize| {
        let mut bytes = plain.to_vec();
        for _ in 0..rng.usize(1..4) {
            let word = &mut bytes[4 * words[rng.usize(..words.len())]..][..4];
            if rng.bool() {
                word.copy_from_slice(&EXTREMES[rng.usize(..EXTREMES.len())].to_le_bytes());
            } else {
                word[rng.usize(..4)] ^= 1 << rng.u8(..8);
            }
        }
        let program = import(&bytes).and_then(|graph| Program::new(graph, &Options::default()));
        program.is_ok_and(|program| {
            emit::module(&program, "weights")
                .code
                .contains("pub struct Model")
        })
    };
    (0..rounds).filter(compiles).count()
}

#[test]
fn a_damaged_file_is_refused_or_compiles_and_never_panics() {
    let mut rng = Rng::with_seed(0);
    let accepted: usize = (0..150)
        .map(|seed| count_compiling(&random_model(seed).to_bytes(), 20, &mut rng))
        .sum();
    assert!(
        (100..2000).contains(&accepted),
        "{accepted} of 3000 were accepted, so the damage is off target"
    );
}

#[test]
#[ignore = "slow: it imports ten damaged copies of each fixture"]
fn a_damaged_fixture_is_refused_or_compiles_and_never_panics() {
    let mut rng = Rng::with_seed(0);
    let accepted: usize = OWN
        .iter()
        .map(|path| count_compiling(&std::fs::read(path).unwrap(), 10, &mut rng))
        .sum();
    assert!(
        (40..700).contains(&accepted),
        "{accepted} were accepted, so the damage is off target"
    );
}

#[test]
fn every_graph_reads_back_from_its_text() {
    for path in OWN.iter() {
        let text = print(&graph(path), Detail::Full);
        assert!(
            print(&parse(&text).unwrap(), Detail::Full) == text,
            "{path:?}"
        );
    }
}

#[test]
fn input_shapes_make_a_batch() {
    for name in [
        "mobilenet_v3_int8",
        "space_to_batch_int8",
        "space_to_batch_f32",
    ] {
        let single = graph(fixture(name));
        let mut options = Options::default();
        let input = single.ty(single.inputs()[0].1);
        options.set_input_shapes(&[[&[3], &input.shape[1..]].concat()]);
        let batched = import::read(&fixture(name), &options).unwrap();
        let cases = Recording::beside(&fixture(name), &single).cases;
        let inputs: Vec<_> = cases.iter().map(|(inputs, _)| inputs[0].clone()).collect();
        let alone: Vec<_> = inputs
            .iter()
            .flat_map(|input| evaluate(&single, &vec![input.clone()]).remove(0))
            .collect();
        assert!(
            evaluate(&batched, &vec![inputs.concat()]) == [alone],
            "{name}"
        );
    }
}
