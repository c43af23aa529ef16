//! The MSL, compiled as C++ against `metal/`. The host knows a model only by its manifest.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use nnbake_compiler::ir::{Graph, parse};
use nnbake_gpu_tests::{compile, extension_model, options, skip};
use nnbake_shaders::to_msl;
use nnbake_test_support::{Tensors, Tolerance, evaluate, fixture, graph};
use serde_json::Value;

use crate::{noise, samples};

const KERNELS: &str = "attention block_matmul border check concat conv depthwise extension fold lookup \
    map matmul move norm pool quantize softmax";

/// A long sum and a long row, which lanes share, and what converted models lack.
const REDUCTIONS_AND_VIEWS: &str =
    "%x: f32[2,300] = input\n%w: f32[5,300] = input\n%b: f32[5] = input
    %y: f32[2,5] = matmul %x, %w, %b
    %s: f32[2,300] = softmax %x beta=2
    %t: f32[1,5,2,1] = view %y strides=[0,1,5,0]
    %z: f32[1,6,5,1] = border %t pad=[[1,0],[2,1]] zero=0
    %r: f32[2,5] = map %y, %b { round(x1 * 4.0) - x0 }
    %m: i8[2,6] = input\n%n: i8[3,6] = input\n%c: i32[3] = input
    %p: i8[2,3] = matmul %m, %n, %c zero_points=[-7, 0, 5] multipliers=[[1518500250, -10]]
    %q: i8[2,6] = map %m { x0 / 3 }
    output %s\noutput %z\noutput %r\noutput %p\noutput %q";

/// A sum that is long enough for blocks.
const BLOCKED_SUM: &str =
    "%x: f32[1100] = input\n%y: f32[1100] = scan %x axis=0 { x0 + x1 }\noutput %y";

/// Folds alone and in teams, a join of bytes, an index, and the functions that shaders define.
const ROWS_AND_FUNCTIONS: &str = "%x: f32[3,80] = input\n%n: i8[3,5] = input
    %sum: f32[3,1] = fold %x axis=1 { x0 + x1 }
    %most: i8[3,5] = scan %n axis=0 { max(x0, x1) }
    %both: i8[3,10] = concat %n, %most axis=1
    %i: i32[3,5] = map %n, %most { rem(abs(x0 / x1 + shift_left(x1, and(x0, 7))), 80) + less(x0, x1) }
    %j: i32[3,5] = check %i
    %f: f32[3,5] = map %x, %j { tanh(pick(x0, 1, x1)) + erf(pick(x0, 1, 3)) * logistic(pow(pick(x0, 1, 9), 3.0)) }
    output %sum\noutput %both\noutput %f";

/// The size of a subgroup, and an order of `host.h` for the invocations in them.
const SUBGROUPS: [[&str; 2]; 6] = [
    ["4", "in_order"],
    ["32", "in_order"],
    ["128", "in_order"],
    ["16", "interleaved"],
    ["16", "two_swapped"],
    ["32", "half_full"],
];

struct Case {
    graph: Graph,
    is_f16: bool,
    /// Whether each shader gives way to its best variant.
    takes_variants: bool,
    inputs: Tensors,
    /// The outputs, or the reason to fail.
    expected: Result<Tensors, &'static str>,
}

fn cases() -> Vec<Case> {
    let evaluated = |graph: Graph, is_f16| {
        let inputs = noise(&graph);
        Case {
            expected: Ok(evaluate(&graph, &inputs)),
            graph,
            is_f16,
            takes_variants: false,
            inputs,
        }
    };
    let in_variants = |text, is_f16| Case {
        takes_variants: true,
        ..evaluated(parse(text).unwrap(), is_f16)
    };
    let floats = |values: [f32; 6]| vec![bytemuck::cast_slice(&values).to_vec()];
    let scaled = |x, expected| Case {
        graph: extension_model("scale"),
        is_f16: false,
        takes_variants: false,
        inputs: floats(x),
        expected,
    };
    vec![
        evaluated(graph(fixture("digits")), false),
        evaluated(graph(fixture("float_io")), false),
        evaluated(graph(fixture("separable_f32")), true),
        evaluated(parse(REDUCTIONS_AND_VIEWS).unwrap(), false),
        evaluated(parse(ROWS_AND_FUNCTIONS).unwrap(), false),
        evaluated(parse(BLOCKED_SUM).unwrap(), false),
        evaluated(parse(samples::ATTENTION).unwrap(), false),
        evaluated(parse(samples::WIDE_MAPS).unwrap(), false),
        evaluated(parse(samples::REDUCTIONS).unwrap(), false),
        evaluated(parse(samples::DYNAMIC_PRODUCT).unwrap(), false),
        evaluated(parse(samples::NARROW_PRODUCTS).unwrap(), false),
        evaluated(parse(samples::LARGE_PRODUCTS).unwrap(), false),
        evaluated(parse(samples::LOOP).unwrap(), false),
        in_variants(samples::REDUCTIONS, false),
        in_variants(samples::BOUNDED_PRODUCTS, true),
        scaled(
            [0.0, 2.0, 4.0, 6.0, 8.0, 10.0],
            Ok(floats([1.0, -1.0, 5.0, 4.0, 2.0, 8.0])),
        ),
        scaled([-1.0; 6], Err("an element is negative")),
    ]
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().unwrap().iter().enumerate()
}

/// The parameters of the entry point, filled in by their attributes as Metal does.
fn arguments(msl: &str, entry_point: &str, bindings: &Value) -> String {
    let parameters = msl
        .split_once(&format!("kernel void {entry_point}(\n"))
        .unwrap()
        .1;
    let mut shared = 0..;
    let argument = |line: &str| match line
        .split_once("[[")
        .map(|(_, rest)| rest.trim_end_matches(']'))
    {
        Some("threadgroup_position_in_grid") => "group".to_owned(),
        Some("thread_index_in_threadgroup") => "lane".to_owned(),
        Some("threads_per_simdgroup") => "metal::seat.subgroup_size".to_owned(),
        Some("thread_index_in_simdgroup") => "metal::seat.lane".to_owned(),
        Some(other) => {
            let index = other
                .strip_prefix("buffer(")
                .expect(line)
                .trim_end_matches(')');
            format!(
                "buffers[{}]",
                bindings[index.parse::<usize>().unwrap()]["buffer"]
            )
        }
        None => format!("shared.at({})", shared.next().unwrap()),
    };
    parameters
        .lines()
        .take_while(|line| *line != ") {")
        .map(argument)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The C++ function `run_NAME`, which goes from `NAME.inI` to `NAME.outJ` and `NAME.status`.
fn host(folder: &Path, name: &str, manifest: &Value) -> Result<String, std::fmt::Error> {
    let mut code = String::new();
    let entry_point = manifest["entry_point"].as_str().unwrap();
    let stem = |shader: &Value| shader["name"].as_str().unwrap().to_owned();
    for (_, shader) in items(&manifest["shaders"]) {
        writeln!(
            code,
            "namespace {0} {{\n#include \"{0}.metal\"\n}}",
            stem(shader)
        )?;
    }
    writeln!(
        code,
        "void run_{name}() {{\nstd::vector<host::Buffer> buffers, shared;"
    )?;
    for (index, buffer) in items(&manifest["buffers"]) {
        let bytes = &buffer["bytes"];
        let offset = &buffer["weights_offset"];
        writeln!(code, "buffers.emplace_back({bytes});")?;
        if !offset.is_null() {
            writeln!(
                code,
                "buffers[{index}].load({}, {offset}, {bytes});",
                manifest["weights"]
            )?;
        }
    }
    for (index, port) in items(&manifest["inputs"]).filter(|(_, port)| !port["buffer"].is_null()) {
        writeln!(
            code,
            "buffers[{}].load(\"{name}.in{index}\", 0, {});",
            port["buffer"], port["bytes"]
        )?;
    }
    writeln!(code, "buffers[{}].clear();", manifest["status_buffer"])?;
    for (_, dispatch) in items(&manifest["dispatches"]) {
        let shader = &manifest["shaders"][dispatch["shader"].as_u64().unwrap() as usize];
        writeln!(code, "shared.clear();")?;
        for (_, bytes) in items(&shader["workgroup_memory"]) {
            writeln!(code, "shared.emplace_back({bytes});")?;
        }
        let stem = stem(shader);
        let lanes = &shader["workgroup_size"][0];
        let groups = &dispatch["workgroups"];
        let msl = fs::read_to_string(folder.join(format!("{stem}.metal"))).unwrap();
        writeln!(
            code,
            "host::dispatch({stem:?}, {{{}, {}, {}}}, {lanes}, [&](uint3 group, unsigned lane) {{",
            groups[0], groups[1], groups[2]
        )?;
        writeln!(
            code,
            "{stem}::{entry_point}({}); }});",
            arguments(&msl, entry_point, &dispatch["bindings"])
        )?;
    }
    for (index, port) in items(&manifest["outputs"]) {
        writeln!(
            code,
            "buffers[{}].save(\"{name}.out{index}\", {});",
            port["buffer"], port["bytes"]
        )?;
    }
    writeln!(
        code,
        "buffers[{}].save(\"{name}.status\", 4);\n}}",
        manifest["status_buffer"]
    )?;
    Ok(code)
}

/// Writes what `nnbake compile --emit msl` does, and the inputs. Returns the manifest.
fn export(folder: &Path, name: &str, case: &Case, kernels: &mut BTreeSet<String>) -> Value {
    let program = compile(&case.graph, &options(case.is_f16));
    let write = |suffix: String, bytes: &[u8]| {
        fs::write(folder.join(format!("{name}{suffix}")), bytes).unwrap()
    };
    for (suffix, wgsl) in program.shader_files("") {
        write(format!("{suffix}.metal"), to_msl(wgsl).unwrap().as_bytes());
    }
    for info in &program.shaders {
        kernels.insert(info.name.rsplit_once('_').unwrap().0.to_owned());
    }
    write(".weights".to_owned(), &program.plan.weights);
    case.inputs
        .iter()
        .enumerate()
        .for_each(|(index, input)| write(format!(".in{index}"), input));
    let mut manifest: Value = serde_json::from_str(&program.manifest(name).unwrap()).unwrap();
    if case.takes_variants {
        assert!(!program.plan.variants.is_empty(), "{name}");
        for shader in manifest["shaders"].as_array_mut().unwrap() {
            if let Some(best) = shader["variants"].get(0).cloned() {
                for key in ["name", "workgroup_memory"] {
                    shader[key] = best[key].clone();
                }
            }
        }
    }
    manifest
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn msl_and_its_manifest_agree_with_the_evaluator() {
    let compiler = std::env::var("NNBAKE_CLANG").unwrap_or("clang++-19".to_owned());
    if Command::new(&compiler).arg("--version").output().is_err() {
        return skip(format!(
            "there is no {compiler}; NNBAKE_CLANG can name another clang++"
        ));
    }
    let scratch = tempfile::tempdir().unwrap();
    let cases = cases();
    let mut kernels = BTreeSet::new();
    let folder = scratch.path();
    let mut code = "#include <host.h>\n".to_owned();
    let mut calls = String::new();
    let mut manifests = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let name = format!("case{index}");
        manifests.push(export(folder, &name, case, &mut kernels));
        code += &host(folder, &name, &manifests[index]).unwrap();
        calls += &format!(
            "if (has_subgroups == {}) run_{name}();\n",
            case.takes_variants
        );
    }
    let unused: Vec<_> = KERNELS
        .split(' ')
        .filter(|&name| !kernels.contains(name))
        .collect();
    assert_eq!(unused, [""; 0], "no case uses these kernels");

    fs::write(
        folder.join("main.cpp"),
        format!(
            "{code}int main(int count, char **arguments) {{
            bool has_subgroups = host::choose_subgroups(count, arguments);\n{calls}}}\n"
        ),
    )
    .unwrap();
    let flags = "-std=c++20 -pthread -fdeclspec -Xclang -cl-single-precision-constant -Wno-unknown-attributes";
    // The MSL has no bounds checks. A trap needs none of the sanitizer's libraries.
    let checks = "-fsanitize=array-bounds,shift-exponent,integer-divide-by-zero,float-cast-overflow \
        -fsanitize-trap=all -fstrict-flex-arrays=3";
    let mut clang = Command::new(compiler);
    clang.args(flags.split(' ').chain(checks.split(' ')));
    clang.args([
        "-I",
        concat!(env!("CARGO_MANIFEST_DIR"), "/metal"),
        "main.cpp",
        "-o",
        "main",
    ]);
    succeed(clang.current_dir(folder));

    let with_subgroups = SUBGROUPS.iter().map(|arguments| &arguments[..]);
    for arguments in [&[][..]].into_iter().chain(with_subgroups) {
        succeed(
            Command::new(folder.join("main"))
                .args(arguments)
                .current_dir(folder),
        );
        for (index, (case, manifest)) in cases.iter().zip(&manifests).enumerate() {
            if case.takes_variants != arguments.is_empty() {
                check_outputs(
                    folder,
                    index,
                    case,
                    manifest,
                    &format!("case {index} {arguments:?}"),
                );
            }
        }
    }
}

fn check_outputs(folder: &Path, index: usize, case: &Case, manifest: &Value, what: &str) {
    let read = |suffix: &str| fs::read(folder.join(format!("case{index}.{suffix}"))).unwrap();
    let status = u32::from_le_bytes(read("status").try_into().unwrap());
    let failure = manifest["failures"][!status as usize]["reason"].as_str();
    assert_eq!(failure, case.expected.as_ref().err().copied(), "{what}");
    if let Ok(expected) = &case.expected {
        let found = (0..expected.len())
            .map(|output| read(&format!("out{output}")))
            .collect();
        let tolerance = if case.is_f16 {
            crate::F16_TOLERANCE
        } else {
            Tolerance::CONTRACT
        };
        tolerance.check(&case.graph, &found, expected, what);
    }
}
