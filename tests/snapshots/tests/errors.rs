//! What a user reads when a model is refused.

use std::path::{Path, PathBuf};

use nnbake_compiler::ir::parse;
use nnbake_compiler::{Options, import};
use nnbake_snapshot_tests::{files_in, snapshot};
use nnbake_synth::{
    self as synth, Activation, Element, LayerOptions, Model, Net, Padding, Quantization, Tensor,
    Window, code,
};

fn refusal(bytes: &[u8], options: &Options) -> String {
    import::import(bytes, options)
        .expect_err("the model was accepted")
        .to_string()
}

/// Operators 0 to 3 are a convolution, a pool, a fully connected layer and a softmax.
fn classifier() -> Model {
    let mut net = Net::new(0);
    let window = Window::new([2, 2], Padding::Valid);
    let image = net.input(Element::I8, &[1, 4, 4, 2]);
    let features = net.conv(
        image,
        4,
        window,
        LayerOptions {
            per_channel: true,
            ..LayerOptions::default()
        },
    );
    let pooled = net.max_pool(features, window, Activation::None);
    let logits = net.fully_connected_flat(pooled, 16, 3, LayerOptions::default());
    let scores = net.softmax(logits, 1.0);
    net.finish(&[scores])
}

fn input(model: &mut Model, operator: usize, position: usize) -> &mut Tensor {
    &mut model.tensors[model.operators[operator].inputs[position] as usize]
}

fn conv_options(window: Window, activation: Activation) -> synth::Options {
    synth::Options::Conv { window, activation }
}

type Damage = (&'static str, fn(&mut Model));

fn report(damages: &[Damage]) -> String {
    let message = |(what, damage): &Damage| {
        let mut model = classifier();
        damage(&mut model);
        format!(
            "# {what}\n{}\n\n",
            refusal(&model.to_bytes(), &Options::default())
        )
    };
    damages.iter().map(message).collect()
}

#[test]
fn wrong_files() {
    let whole = classifier().to_bytes();
    let zip = |first: &str| [b"PK\x03\x04".as_slice(), &[0; 26], first.as_bytes()].concat();
    let compiled = |name: &str| {
        let mut model = classifier();
        model.operators[0].code = code::CUSTOM;
        model.operators[0].custom_code = Some(name.to_owned());
        model.to_bytes()
    };
    let files = [
        &[][..],
        b"\xEF\xBB\xBF\r\n<!DOCTYPE html><html>",
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
        &zip("metadata.json"),
        &zip("archive/data.pkl"),
        b"\x89HDF\r\n\x1A\n",
        b"\x80\x02\x8A\x0A",
        &compiled("edgetpu-custom-op"),
        &compiled("ethos-u"),
        b"just some words",
        &whole[..whole.len() / 2],
    ];
    snapshot!(
        files
            .map(|bytes| refusal(bytes, &Options::default()))
            .join("\n\n")
    );
}

#[test]
fn refused_onnx() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/refused");
    let message = |(name, path): (String, PathBuf)| {
        let error = import::read(&path, &Options::default())
            .expect_err(&name)
            .to_string();
        // The system words it in its own way.
        let missing = std::fs::File::open(folder.join("weights.data"))
            .unwrap_err()
            .to_string();
        format!("# {name}\n{}\n\n", error.replace(&missing, "no such file"))
    };
    snapshot!(
        files_in(&folder)
            .into_iter()
            .map(message)
            .collect::<String>()
    );
}

#[test]
fn inconsistent_models() {
    snapshot!(report(&[
        ("a tensor index out of range", |model| model.operators[1]
            .inputs[0] = 99),
        ("a buffer index out of range", |model| input(model, 0, 1)
            .buffer = 99),
        ("too few weights", |model| model.buffers[1].truncate(5)),
        ("operators out of order", |model| model.operators.swap(0, 1)),
        ("a tensor written twice", |model| model
            .operators
            .push(model.operators[3].clone())),
        ("a zero stride", |model| {
            model.operators[0].options = conv_options(
                Window::new([2, 2], Padding::Same).stride([0, 1]),
                Activation::None,
            );
        }),
        ("the options of another operator", |model| model.operators
            [1]
        .options =
            synth::Options::Softmax { beta: 1.0 }),
        ("a zero scale", |model| input(model, 0, 0).quantization =
            Some(Quantization::per_tensor(0.0, 0))),
        ("a zero point out of range", |model| input(model, 0, 0)
            .quantization =
            Some(Quantization::per_tensor(1.0, 200))),
        ("a bias of another scale", |model| input(model, 2, 2)
            .quantization =
            Some(Quantization::per_tensor(9.0, 0))),
        ("no quantization", |model| input(model, 0, 0).quantization =
            None),
        ("an open dimension", |model| input(model, 0, 0).shape[2] =
            -1),
        ("an open dimension that is too small", |model| {
            input(model, 0, 0).shape[2] = 1;
            input(model, 0, 0).shape_signature = Some(vec![1, 4, -1, 2]);
        }),
        ("an empty tensor", |model| input(model, 0, 0).shape[0] = 0),
        ("a huge tensor", |model| input(model, 0, 0).shape =
            vec![i32::MAX; 4]),
        ("no output", |model| model.outputs.clear()),
    ]));
}

#[test]
fn unsupported_models() {
    snapshot!(report(&[
        ("every unsupported layer at once", |model| {
            model.operators[0].options =
                conv_options(Window::new([2, 2], Padding::Valid), Activation::Tanh);
            model.operators[1].code = code::CUSTOM;
            model.operators[1].custom_code = Some("com.acme\n\"mel\"".to_owned());
            model.operators[3].code = code::HASHTABLE;
        }),
        ("an input of another type", |model| input(model, 0, 0)
            .element =
            Element::I64),
        ("a Flex operator", |model| {
            model.operators[3].code = code::CUSTOM;
            model.operators[3].custom_code = Some("FlexTensorListReserve".to_owned());
        }),
        ("a pool that rescales", |model| input(model, 2, 0)
            .quantization =
            Some(Quantization::per_tensor(9.0, 0))),
    ]));
}

#[test]
fn shapes_and_indices() {
    let floats = |shape| Tensor::new(Element::F32, shape);
    let integers = |shape| Tensor::new(Element::I32, shape);
    let then = |code, operands: &[_], result| {
        Model::passing(floats(&[4])).then_builtin(code, operands, result)
    };
    let models = [
        then(code::RESHAPE, &[(integers(&[2]), None)], floats(&[1, 1])),
        then(
            code::SLICE,
            &[(integers(&[1]), Some(&[0; 4])), (integers(&[1]), None)],
            floats(&[1]),
        ),
        then(code::WHERE, &[], Tensor::new(Element::I64, &[1, 1])),
        then(
            code::GATHER,
            &[(integers(&[1]), Some(&[4, 0, 0, 0]))],
            floats(&[1]),
        ),
    ];
    snapshot!(
        models
            .map(|model| refusal(&model.to_bytes(), &Options::default()))
            .join("\n\n")
    );
}

#[test]
fn wrong_options() {
    let changes: [fn(&mut Options); 4] = [
        |options| options.signature = Some("serve".to_owned()),
        |options| options.set_input_shapes(&[]),
        |options| options.set_input_shapes(&[vec![4, 4, 2]]),
        |options| options.set_input_shapes(&[vec![1, 5, 5, 2]]),
    ];
    let message = |change: fn(&mut Options)| {
        let mut options = Options::default();
        change(&mut options);
        refusal(&classifier().to_bytes(), &options)
    };
    snapshot!(changes.map(message).join("\n\n"));
}

#[test]
fn wrong_text() {
    let lines = [
        "%y: f128[2] = softmax %x",
        "%y: f32[2] = softmax %z",
        "%y: f32[2] = softmux %x",
        "%y: f32[2] = softmax %x axis=1",
        "%y: f32[3] = softmax %x",
        "%y: f32[2] = map %x { x0 + 1 }",
        "%y: f32[2] = map %x { (x0 + }",
        "%y: i8[2] = const values=[1, 300]",
        "%y: f32[2] = const values=[1, 2, 3]",
        "%y: f32[2] = const values=[inf, 1e99]",
        "%y: f16[2] = const values=[65504, -65520]",
        "%y: f32[2] = softmax %x beta=1e39",
        "%y: f32[2] = map %x { -1.0 * -x0 }",
        r#"output %x name="\x80""#,
        "%x: f32[2] = input",
        "output %x labels=[]",
        "%y: f32[1,2] = reshape %x\noutput %y labels=[1, 2, 3]",
        "%y: f32[2] = softmax %x\noutput %x name=\"y\" labels=[1, 2]\noutput %y",
    ];
    let message = |line| {
        format!(
            "{line}\n{}",
            parse(&format!("%x: f32[2] = input\n{line}")).unwrap_err()
        )
    };
    snapshot!(lines.map(message).join("\n\n"));
}
