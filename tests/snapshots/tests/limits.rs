//! Small files that would take minutes or gigabytes.

use nnbake_codegen::program::Program;
use nnbake_compiler::ir::parse;
use nnbake_compiler::{Options, import};
use nnbake_snapshot_tests::snapshot;

#[test]
fn text_past_a_limit() {
    let body = format!("%v: u8[] = input\n{}end\n", "output %v\n".repeat(2));
    let inner = format!("%v: u8[] = input\n{}end\n", "output %v\n".repeat(200_000));
    let inputs = (0..4097).map(|index| format!("%x{index}: f32[1] = input\n"));
    let texts = [
        inputs.collect::<String>() + "output %x0",
        "%x: f32[1] = input\n".to_owned() + &"output %x\n".repeat(4097),
        format!(
            "%x: f32[1] = input\n%y: f32[16385] = concat {} axis=0",
            ["%x"; 16_385].join(", ")
        ),
        format!(
            "%x: u8[] = input\n%y: u8[] = while %x, %x\n{body}%z: u8[] = while %x, %y\n{inner}"
        ),
        "%x: f32[1, 1, 1, 60000] = input\n%w: f32[60000, 1, 1, 2] = input\n%b: f32[60000] = input
        %y: f32[1, 1, 1, 60000] = conv %x, %w, %b groups=30000\noutput %y"
            .to_owned(),
    ];
    let mut options = Options::default();
    options.target = Some("x86_64-unknown-linux-gnu".to_owned());
    let refusal = |text: String| {
        parse(&text)
            .and_then(|graph| Program::new(graph, &options))
            .err()
            .unwrap()
    };
    snapshot!(texts.map(|text| refusal(text).to_string()).join("\n\n"));
}

/// A Protocol Buffer's field, with a length of four bytes.
fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    let len =
        [0, 7, 14, 21].map(|shift| (bytes.len() >> shift) as u8 & 0x7F | u8::from(shift < 21) << 7);
    [&[tag << 3 | 2], &len[..], bytes].concat()
}

#[test]
fn onnx_is_counted_before_it_is_decoded() {
    let empty = |tag: u8, count| [tag << 3 | 2, 0].repeat(count);
    let graphs = [
        empty(5, 1 << 21),
        field(1, &empty(5, 1 << 21)),
        field(1, &field(5, &field(6, &empty(1, 200_000)))),
    ];
    let refusal = |graph: Vec<u8>| {
        import::import(
            &[&[8, 8], &field(7, &graph)[..]].concat(),
            &Options::default(),
        )
        .unwrap_err()
        .to_string()
    };
    snapshot!(graphs.map(refusal).join("\n\n"));
}

#[test]
fn only_a_port_keeps_a_long_name() {
    let name = "€".repeat(2000);
    let text = format!(
        "%x: f32[1] = input\n%y: f32[1] = softmax %x name=\"{name}\"\noutput %y name=\"{name}\""
    );
    let graph = parse(&text).unwrap();
    let (port, value) = graph.outputs()[0];
    assert_eq!([port.len(), graph.node(value.node).name.len()], [4095, 255]);
}
