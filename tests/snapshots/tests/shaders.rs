//! The GPU back end's output. These show that it changed; `tests/gpu` shows that it is right.

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::parse;
use nnbake_shaders::{GpuProgram, to_msl};
use nnbake_snapshot_tests::snapshot;

const DENSE: &str = "%x: f32[1,8] = input
    %w: f32[1,8] = const values=[1, 2, 3, 4, 5, 6, 7, 8]
    %b: f32[1] = const values=[0.5]
    %h: f32[1,1] = matmul %x, %w, %b clamp=[0, 6]
    %y: f32[1,8] = map %x, %h { x0 * x1 }
    output %y";

fn program(text: &str, precision_loss_allowed: bool) -> Program {
    let mut options = nnbake_snapshot_tests::options();
    options.gpu = true;
    options.precision_loss_allowed = precision_loss_allowed;
    Program::new(parse(text).unwrap(), &options).unwrap()
}

fn shaders(text: &str, precision_loss_allowed: bool) -> GpuProgram {
    program(text, precision_loss_allowed).gpu.unwrap().program
}

#[test]
fn wgsl_in_f16() {
    snapshot!(
        shaders(DENSE, true)
            .plan
            .shaders
            .join("\n// The next shader.\n\n")
    );
}

#[test]
fn wgsl_of_a_quantized_convolution() {
    let text = "%x: i8[1,3,3,4] = input
        %w: i8[1,2,1,4] = const values=[1, 2, 3, 4, 5, 6, 7, 8]
        %b: i32[1] = const values=[9]
        %y: i8[1,3,3,1] = conv %x, %w, %b stride=[1,1] dilation=[1,1] pad=[[0,1],[0,0]] groups=1 \
        zero_points=[-7, 0, 5] multipliers=[[1518500250, -10]]
        output %y";
    snapshot!(shaders(text, false).plan.shaders.concat());
}

#[test]
fn msl() {
    snapshot!(to_msl(&shaders(DENSE, false).plan.shaders[1]).unwrap());
}

#[test]
fn manifest() {
    snapshot!(shaders(DENSE, false).manifest("dense").unwrap());
}

#[test]
fn gpu_model() {
    let text = "%x: f32[4] = input\n%y: f32[4] = map %x { x0 * x0 }\noutput %y";
    let module = emit::module(&program(text, false), "model.weights").code;
    snapshot!(&module[module.find("/// The model on a GPU").unwrap()..]);
}
