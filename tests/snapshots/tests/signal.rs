//! The unsigned ports of TFLite Micro's signal operators, and the limits on their options.

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Data, Detail, Graph, parse, print};
use nnbake_compiler::{Options, Result, eval, import};
use nnbake_snapshot_tests::options;
use nnbake_synth::{Element, Model, Operator, Tensor, code};

/// A FlexBuffers map in which every number has four bytes. The names are sorted.
fn settings(entries: &[(&str, i32)]) -> Vec<u8> {
    const INTEGER: u8 = 1 << 2 | 2;
    const MAP: u8 = 9 << 2 | 2;

    let push = |bytes: &mut Vec<u8>, word: usize| bytes.extend((word as u32).to_le_bytes());
    let point_at = |bytes: &mut Vec<u8>, start: usize| push(bytes, bytes.len() - start);
    let mut bytes = Vec::new();
    let mut names = Vec::new();
    for (name, _) in entries {
        names.push(bytes.len());
        bytes.extend(name.bytes().chain([0]));
    }
    push(&mut bytes, entries.len());
    let keys = bytes.len();
    for name in names {
        point_at(&mut bytes, name);
    }
    point_at(&mut bytes, keys);
    push(&mut bytes, 4);
    push(&mut bytes, entries.len());
    let values = bytes.len();
    bytes.extend(entries.iter().flat_map(|(_, value)| value.to_le_bytes()));
    bytes.extend(entries.iter().map(|_| INTEGER));
    point_at(&mut bytes, values);
    bytes.extend([MAP, 4]);
    bytes
}

/// One operator from `i16` to `i16`.
fn import_one(name: &str, shape: &[i32], entries: &[(&str, i32)]) -> Result<Graph> {
    let operator = Operator::custom(name, &settings(entries));
    let model = Model::passing(Tensor::new(Element::I16, shape));
    let model = model.then(operator, Tensor::new(Element::I16, &[]));
    import::import(&model.to_bytes(), &options())
}

#[test]
fn an_overlap_add_takes_up_to_1024_frames() {
    let import_frames = |count| import_one("SignalOverlapAdd", &[count, 2], &[("frame_step", 1)]);
    let frames = Data::new(&Vec::from_iter(0..2048_i16));
    let found = eval::evaluate(&import_frames(1024).unwrap(), &[frames.bytes()]).unwrap();
    let expected = (0..1024_i16).map(|frame| (4 * frame - 1).max(0));
    assert_eq!(found[0].elements::<i16>(), Vec::from_iter(expected));

    let error = import_frames(1025).unwrap_err().to_string();
    assert!(error.contains("past the limit of 1024"), "{error}");
}

#[test]
fn options_that_would_take_gigabytes_or_minutes_are_refused() {
    let long_name = "x".repeat(300);
    for (operator, option, value, reason) in [
        ("SignalDelay", "delay_length", 1 << 28, "past the limit"),
        ("SignalDelay", "delay_length", -1, "must be an integer"),
        ("SignalDelay", long_name.as_str(), 0, "no FlexBuffers map"),
        ("SignalRfft", "fft_length", 1 << 30, "past the limit"),
        ("SignalOverlapAdd", "frame_step", 0, "must be an integer"),
    ] {
        let error = import_one(operator, &[2, 4], &[(option, value)]).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

/// `operator` from the input "input" to the output "t1".
fn unsigned_model(operator: i32, from: Element, to: Element) -> Vec<u8> {
    let model = Model::passing(Tensor::new(from, &[2]));
    let model = model.then_builtin(operator, &[], Tensor::new(to, &[2]));
    model.to_bytes()
}

fn port_types(graph: &Graph) -> Vec<String> {
    let ports = [graph.input_values(), graph.output_values()].concat();
    Vec::from_iter(ports.iter().map(|&port| graph.ty(port).to_string()))
}

#[test]
fn unsigned_ports_have_their_types_in_the_text_in_rust_and_in_c() {
    for (element, name, c_name) in [
        (Element::U32, "u32", "uint32_t"),
        (Element::U64, "u64", "uint64_t"),
    ] {
        let file = unsigned_model(code::SQUEEZE, element, element);
        let text = print(&import::import(&file, &options()).unwrap(), Detail::Full);
        let graph = parse(&text).unwrap();
        assert_eq!(port_types(&graph), vec![format!("{name}[2]"); 2]);

        let program = Program::new(graph, &options()).unwrap();
        let code = emit::module(&program, "model.weights").code;
        let run = format!("input: &[{name}; 2]) -> &[{name}; 2]");
        assert!(code.contains(&run), "{code}");
        let header = emit::c_library(&program, "model").unwrap().header;
        let run = format!("const {c_name} *in_input, {c_name} *out_t1");
        assert!(header.contains(&run), "{header}");
    }
}

#[test]
fn a_manifest_has_the_type_of_an_unsigned_port() {
    let text = "%x: u32[4] = input
        %bits: i32[4] = retype %x
        %next: i32[4] = map %bits { x0 + 1 }
        %y: u32[4] = retype %next
        output %y";
    let mut options = options();
    options.gpu = true;
    let gpu = Program::new(parse(text).unwrap(), &options).unwrap().gpu;
    let manifest = gpu.unwrap().program.manifest("next").unwrap();
    assert_eq!(manifest.matches(r#""type": "u32""#).count(), 2);
}

#[test]
fn no_operator_but_retype_takes_an_unsigned_tensor() {
    for statement in ["%y: i32[4] = map %x { x0 }", "%y: u64[2] = retype %x"] {
        let text = format!("%x: u32[4] = input\n{statement}\noutput %y");
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.contains("u32[4]"), "{error}");
    }
}

#[test]
fn an_unsigned_input_can_be_fixed_or_be_a_state() {
    let import_with = |file: Vec<u8>, choose: fn(&mut Options)| {
        let mut options = options();
        choose(&mut options);
        import::import(&file, &options).unwrap()
    };
    let no_inputs: [&[u8]; 0] = [];

    let cast = unsigned_model(code::CAST, Element::U32, Element::I64);
    let fixed = import_with(cast, |options| {
        options.fixed_inputs = vec![("input".to_owned(), "4000000000".to_owned())];
    });
    let outputs = eval::evaluate(&fixed, &no_inputs).unwrap();
    assert_eq!(outputs[0].elements::<i64>(), [4_000_000_000; 2]);

    let copy = unsigned_model(code::SQUEEZE, Element::U32, Element::U32);
    let kept = import_with(copy, |options| {
        options.state = vec![("input".to_owned(), "t1".to_owned())];
        options.outputs = vec!["t1".to_owned()];
    });
    assert_eq!(port_types(&kept), ["u32[2]"]);
    assert_eq!(kept.states().len(), 1);
}
