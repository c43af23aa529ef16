//! Users' projects, built by cargo with its default profiles.

use std::fs;

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::{Options, import};
use nnbake_synth::{Element, LayerOptions, Net, Padding, Window};
use nnbake_test_support::fixture;

use crate::project::Project;

fn dense(outputs: usize) -> Vec<u8> {
    let mut net = Net::new(0);
    let input = net.input(Element::F32, &[1, 4]);
    let output = net.fully_connected(input, outputs, LayerOptions::default());
    net.finish(&[output]).to_bytes()
}

#[test]
fn a_workspace_member_finds_its_models_and_rebuilds_when_one_changes() {
    let project = Project::new("rebuilds", "", "");
    project.write(
        "build.rs",
        r#"fn main() { nnbake_codegen::Builder::new("../../fixtures/models/b.tflite").compile().unwrap() }"#,
    );
    project.write(
        "src/main.rs",
        r#"nnbake::include_model!(mod a = "../../fixtures/models/a.tflite");
        mod b { include!(concat!(env!("OUT_DIR"), "/b.rs")); }
        fn main() { print!("{} {}", a::Model::new().run(&[0.0; 4]).len(), b::Model::new().run(&[0.0; 4]).len()) }"#,
    );
    project.write("../../fixtures/models/a.tflite", dense(1));
    project.write("../../fixtures/models/b.tflite", dense(2));
    assert_eq!(project.cargo("run"), (true, "1 2".to_owned()));
    project.write("../../fixtures/models/a.tflite", dense(3));
    assert_eq!(project.cargo("run"), (true, "3 2".to_owned()));
    project.write("../../fixtures/models/b.tflite", dense(4));
    assert_eq!(project.cargo("run"), (true, "3 4".to_owned()));
}

#[test]
fn two_models_with_one_file_name_do_not_overwrite_each_other() {
    let project = Project::new("collides", "", "");
    let script = r#"fn main() -> Result<(), nnbake_codegen::Error> {
        nnbake_codegen::Builder::new("a/model.tflite").compile()?;
        nnbake_codegen::Builder::new("b/model.tflite").compile()
    }"#;
    project.write("build.rs", script);
    project.write("src/lib.rs", "");
    project.write("a/model.tflite", dense(1));
    project.write("b/model.tflite", dense(2));
    let (built, log) = project.cargo("build");
    assert!(
        !built
            && log.contains(
                "b/model.tflite: this build script has already compiled something else into model.rs"
            ),
        "{log}"
    );
}

#[test]
fn code_for_the_gpu_gives_one_error_if_nnbake_lacks_the_feature() {
    // A build script with the feature would write the same, but would have to build naga first.
    let mut options = Options::default();
    options.gpu = true;
    let program = Program::new(import::import(&dense(1), &options).unwrap(), &options).unwrap();
    let source = emit::module(&program, "model");
    let project = Project::new("featureless", "", "");
    project.write("src/model.rs", source.code);
    for (name, bytes) in source.weights {
        project.write(&format!("src/{name}"), bytes);
    }
    let main = r#"mod model { include!("model.rs"); }
        fn main() { model::GpuModel::new().unwrap().reset() }"#;
    project.write("src/main.rs", main);
    let (built, log) = project.cargo("build");
    assert!(
        !built && log.contains("needs the feature `gpu` of `nnbake`"),
        "{log}"
    );
    assert!(log.contains("due to 1 previous error"), "{log}");
}

/// Defining the panic handler fails if anything links `std`, and a static library without an
/// allocator fails if anything links `alloc`.
#[test]
fn firmware_builds_without_std_unsafe_or_warnings() {
    let project = Project::new(
        "firmware",
        ", default-features = false",
        "[lib]\ncrate-type = [\"staticlib\"]",
    );
    project.write(
        "build.rs",
        r#"fn main() { nnbake_codegen::Builder::new("heads.tflite").compile().unwrap() }"#,
    );
    project.write("heads.tflite", fs::read(fixture("two_heads")).unwrap());
    project.write(
        "separable.tflite",
        fs::read(fixture("separable_int8")).unwrap(),
    );
    project.write(
        "src/lib.rs",
        r#"//! Firmware.
        #![no_std]
        #![forbid(unsafe_code)]
        #![warn(missing_docs)]
        nnbake::include_model!(pub mod public = "separable.tflite");
        nnbake::include_model!(mod unused = "heads.tflite");
        /// Through build.rs.
        pub mod built { include!(concat!(env!("OUT_DIR"), "/heads.rs")); }
        mod built_and_unused { include!(concat!(env!("OUT_DIR"), "/heads.rs")); }
        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo<'_>) -> ! { loop {} }"#,
    );
    assert_eq!(project.cargo("build"), (true, String::new()));
}

/// Layers of floats and of bytes that each split their work in another way. The rows and columns are
/// odd, so that Winograd's patches overlap.
fn layers_to_share(element: Element) -> Vec<u8> {
    let mut net = Net::new(0);
    let window = Window::new([3, 3], Padding::Same);
    let options = LayerOptions::default();
    let input = net.input(element, &[2, 23, 19, 16]);
    let stem = net.conv(input, 48, window.dilation([1, 2]), options);
    let branch = net.conv(stem, 48, window, options);
    let sum = net.add(stem, branch, options.activation);
    let rows = net.depthwise(
        sum,
        1,
        Window::new([5, 5], Padding::Same).stride([2, 2]),
        options,
    );
    let large = net.conv(rows, 352, window, options);
    net.finish(&[large]).to_bytes()
}

#[test]
#[ignore = "slow: it builds rayon, and the runtime once more"]
fn threads_change_no_result() {
    let project = Project::new("threads", ", features = [\"rayon\"]", "rayon-core = \"1\"");
    project.write("floats.tflite", layers_to_share(Element::F32));
    let bytes = layers_to_share(Element::I8);
    let graph = nnbake_compiler::import::import(&bytes, &Default::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    let inputs = vec![Vec::from_iter((0..2 * 23 * 19 * 16).map(|_| random.u8(..)))];
    project.write("input", &inputs[0]);
    project.write(
        "expected",
        &nnbake_test_support::evaluate(&graph, &inputs)[0],
    );
    project.write("bytes.tflite", bytes);
    project.write(
        "src/main.rs",
        r#"nnbake::include_model!(mod floats = "floats.tflite");
        nnbake::include_model!(mod bytes = "bytes.tflite");
        fn outputs() -> (Vec<f32>, Vec<i8>) {
            let input = include_bytes!("../input").map(u8::cast_signed);
            let from_floats = floats::Model::boxed().run(&input.map(f32::from)).to_vec();
            (from_floats, bytes::Model::boxed().run(&input).to_vec())
        }
        fn main() {
            let pool = |threads| rayon_core::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let alone = pool(1).install(outputs);
            assert!(alone.1 == include_bytes!("../expected").map(u8::cast_signed));
            assert!(pool(5).join(outputs, outputs) == (alone.clone(), alone.clone()));
            assert!(outputs() == alone);
            assert!(rayon_core::ThreadPoolBuilder::new().build_global().is_err(), "no layer used the pool");
        }"#,
    );
    assert_eq!(project.cargo("run"), (true, String::new()));
}

/// A model as text, with a layer for each kernel of floats that keeps large buffers on the stack.
fn layers_with_buffers() -> String {
    let mut random = fastrand::Rng::with_seed(0);
    let mut text = String::from("%v0: f32[1,7,8,256] = input\n");
    // The first is pruned, and its ReLU leaves the second with channels of zeros.
    let layers = [
        ("f32", [64, 1, 1, 256], 0.1, "clamp=[0,9]"),
        ("f32", [16, 1, 1, 64], 1.0, ""),
        ("f16", [160, 1, 1, 16], 1.0, ""),
        ("f32", [112, 3, 3, 160], 1.0, "pad=[[1,1],[1,1]]"),
    ];
    for (index, (element, shape, density, attributes)) in layers.into_iter().enumerate() {
        let [outputs, ..] = shape;
        let scale = if element == "f16" { 128.0 } else { 127.0 };
        let weight = |_| f32::from(random.f32() < density) * f32::from(random.i8(..100)) / scale;
        let weights = Vec::from_iter((0..shape.iter().product()).map(weight));
        text += &format!(
            "%w{index}: {element}{shape:?} = const values={weights:?}
            %b{index}: f32[{outputs}] = const values={:?}
            %v{}: f32[1,7,8,{outputs}] = conv %v{index}, %w{index}, %b{index} {attributes}\n",
            vec![0; outputs],
            index + 1,
        );
    }
    text + "output %v4"
}

#[test]
fn megabytes_of_activations_and_weights_run_on_a_small_stack_in_a_dev_build() {
    let mut net = Net::new(0);
    let window = Window::new([3, 3], Padding::Same);
    let options = LayerOptions::default();
    let outputs = [Element::F32, Element::I8].map(|element| {
        let input = net.input(element, &[1, 64, 64, 1]);
        let wide = net.conv(input, 112, window, options);
        let wide = net.depthwise(wide, 1, window.stride([8, 8]), options);
        let branch = net.conv(wide, 112, window, options);
        let sum = net.add(wide, branch, options.activation);
        let hidden = net.fully_connected_flat(sum, 64 * 112, 70, options);
        net.softmax(hidden, 1.0)
    });
    let project = Project::new("stack", "", "");
    project.write("buffers.nnb", format!("nnb 1\n{}", layers_with_buffers()));
    project.write("large.tflite", net.finish(&outputs).to_bytes());
    project.write(
        "src/main.rs",
        r#"nnbake::include_model!(mod large = "large.tflite");
        nnbake::include_model!(mod buffers = "buffers.nnb");
        const _: () = assert!(size_of::<large::Model>() > 1 << 20);
        fn main() {
            for level in nnbake::__runtime::simd::Level::available() {
                level.set_as_ceiling();
                let run = || large::Model::boxed().run(&[0.5; 4096], &[3; 4096]).OUTPUT.iter().sum::<f32>();
                let total = std::thread::Builder::new().stack_size(128 << 10).spawn(run).unwrap().join().unwrap();
                assert!((total - 1.0).abs() < 1e-4);
                let run = || buffers::Model::boxed().run(&[0.5; 56 * 256])[0].is_finite();
                assert!(std::thread::Builder::new().stack_size(128 << 10).spawn(run).unwrap().join().unwrap());
            }
        }"#
        .replace("OUTPUT", &format!("t{}", outputs[0].index())),
    );
    assert_eq!(project.cargo("run"), (true, String::new()));
}
