//! TFLite models that no converter would write.

use nnbake_synth::Element::{F32, I8, I32, I64, U64};
use nnbake_synth::{Element, LayerOptions, Model, Net, Operator, Quantization, Tensor, code};

/// A model with a `CUSTOM` operator.
pub struct CustomModel {
    pub name: &'static str,
    pub model: Model,
    pub output_capacities: &'static [usize],
}

pub fn custom_models() -> [CustomModel; 8] {
    let custom = |name, model| CustomModel {
        name,
        model,
        output_capacities: &[],
    };
    let fibonacci =
        |model: Model, output| model.then(Operator::custom("com.example.fibonacci", &[]), output);
    let delay = |model: Model| model.then(Operator::custom("Delay", &[]), floats(&[1]));
    let integer = || Model::passing(Tensor::new(I64, &[]));
    let float = || Model::passing(floats(&[1]));

    let between_additions =
        fibonacci(float().then_add_zero(&[1]), floats(&[10])).then_add_zero(&[10]);
    let constant = float().with_constant_input(&10_f32.to_le_bytes());
    let inferred = fibonacci(constant.then_add_zero(&[1]), floats(&[])).then_add_zero(&[]);
    let open = Tensor {
        shape_signature: Some(vec![-1]),
        ..floats(&[1])
    };
    [
        custom(
            "integer_to_quantized",
            fibonacci(integer(), quantized(U64, &[10], 10)),
        ),
        custom(
            "float_to_quantized",
            fibonacci(float(), quantized(U64, &[10], 10)),
        ),
        custom("integer_to_float", fibonacci(integer(), floats(&[10]))),
        custom("between_additions", between_additions),
        custom("inferred", inferred),
        CustomModel {
            name: "open",
            model: fibonacci(float(), open),
            output_capacities: &[4],
        },
        custom("options", with_custom_options()),
        custom("delays", delay(delay(float()))),
    ]
}

fn floats(shape: &[i32]) -> Tensor {
    Tensor::new(F32, shape)
}

/// With a scale of 0.5.
fn quantized(element: Element, shape: &[i32], zero_point: i64) -> Tensor {
    Tensor {
        quantization: Some(Quantization::per_tensor(0.5, zero_point)),
        ..Tensor::new(element, shape)
    }
}

/// An option of each type, with text that would escape from a careless string literal.
fn with_custom_options() -> Model {
    let mut options = flexbuffers::Builder::default();
    let mut map = options.start_map();
    map.push("gain", 0.1_f32);
    map.push("flag", true);
    map.push("label", "\"); panic!(\"\n\\");
    map.push("taps", &[-5_i32, 9][..]);
    map.end_map();
    let describe = Operator::custom("Describe", options.view());
    Model::passing(quantized(I8, &[1], 3)).then(describe, floats(&[5]))
}

/// Gathers two rows of a table by `i64` indices, then slices one of them out. The indices and the
/// slice's start are inputs.
pub fn lookups() -> Model {
    let indices = (Tensor::new(I64, &[2]), None);
    let start = (Tensor::new(I32, &[2]), None);
    let size_bytes = [1_i32, 2].map(i32::to_le_bytes);
    let size = (Tensor::new(I32, &[2]), Some(size_bytes.as_flattened()));
    Model::passing(floats(&[3, 2]))
        .then_builtin(code::GATHER, &[indices], floats(&[2, 2]))
        .then_builtin(code::SLICE, &[start, size], floats(&[1, 2]))
}

/// Six inputs and six outputs, under names that would break careless code.
pub fn odd_names() -> Model {
    let names = [
        "",
        "type",
        "a/b:0",
        "a/b:0",
        "\"); panic!(\"\n*/ ```\r\n/// [x] <b>\u{202e}\\",
        "self",
    ];
    let mut net = Net::new(0);
    let inputs = names.map(|_| net.input(F32, &[1, 2]));
    let outputs = inputs.map(|input| net.fully_connected(input, 3, LayerOptions::default()));
    let mut model = net.finish(&outputs);
    for ports in [inputs, outputs] {
        for (id, name) in ports.into_iter().zip(names) {
            model.tensors[id.index()].name = name.to_owned();
        }
    }
    model
}
