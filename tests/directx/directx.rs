//! On DirectX 12, wgpu has naga write HLSL, and compiles that with DXC or else with the older FXC.
//! No package has either for Linux, so Wine runs the Windows libraries in npm's `webgpu`.

#[path = "../gpu/tests/gpu/samples.rs"]
mod samples;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use naga::back::hlsl::{self, ShaderModel};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use nnbake_codegen::prepare_for_shaders;
use nnbake_compiler::ir::{Graph, parse};
use nnbake_compiler::{Options, import};
use nnbake_gpu::plan::Plan;
use nnbake_shaders::GpuProgram;
use nnbake_test_support::{CORPUS, fixture, graph, skip};

const C_COMPILER: &str = "x86_64-w64-mingw32-gcc";
const WINE: &str = "/usr/lib/wine/wine64";

/// What each compiler has to refuse.
const CONTROL: &str = "[numthreads(1, 1, 1)] void nnbake_main() { missing(); }";

#[test]
fn every_kernel() {
    let texts = samples::ALL.map(|(name, text)| (name.to_owned(), parse(text).unwrap()));
    let models = ["digits", "float_io", "separable_f32"];
    let models = models.map(|name| (name.to_owned(), graph(fixture(name))));
    check(texts.into_iter().chain(models));
}

#[test]
#[ignore = "it takes minutes"]
fn the_core_and_the_rest_of_the_corpus() {
    // Other tests say which of them have to import.
    let read = |path: &PathBuf| {
        let graph = import::read(path, &Options::default()).ok()?;
        Some((path.display().to_string(), graph))
    };
    check(CORPUS.iter().filter_map(read));
}

/// A name for each WGSL, of either precision.
fn shaders(graphs: impl Iterator<Item = (String, Graph)>) -> BTreeMap<String, String> {
    let mut shaders = BTreeMap::new();
    for (name, graph) in graphs {
        for is_f16 in [false, true] {
            let mut options = Options::default();
            options.gpu = true;
            options.precision_loss_allowed = is_f16;
            let mut graph = graph.clone();
            prepare_for_shaders(&mut graph, &options).unwrap();
            let program = GpuProgram::new(graph, &options).unwrap();
            for (file, wgsl) in program.shader_files(&name) {
                let name = format!("{file}, f16: {is_f16}");
                shaders.entry(wgsl.to_owned()).or_insert(name);
            }
        }
    }
    shaders
}

/// FXC's, unless the shader needs a feature, and one of DXC's. From 6.4 on, naga calls DirectX's
/// own dot product of bytes.
fn shader_models(wgsl: &str) -> Vec<ShaderModel> {
    let is_variant = wgsl.contains("\nenable ");
    let fxc = (!is_variant).then_some(ShaderModel::V5_1);
    fxc.into_iter().chain([ShaderModel::V6_6]).collect()
}

fn to_hlsl(wgsl: &str, shader_model: ShaderModel) -> String {
    let module = naga::front::wgsl::parse_str(&Plan::for_naga(wgsl)).unwrap();
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    let info = validator.validate(&module).unwrap();
    let options = hlsl::Options {
        shader_model,
        zero_initialize_workgroup_memory: Plan::needs_guards(wgsl),
        restrict_indexing: true,
        force_loop_bounding: true,
        fake_missing_bindings: true,
        ..Default::default()
    };
    let mut text = String::new();
    let pipeline = hlsl::PipelineOptions::default();
    let mut writer = hlsl::Writer::new(&mut text, &options, &pipeline);
    writer.write(&module, &info, None).unwrap();
    text
}

/// The folder with the compilers, if all that they need is installed.
fn find_compilers() -> Option<PathBuf> {
    let modules = std::env::var_os("NODE_PATH")?;
    let folder = std::env::split_paths(&modules)
        .map(|modules| modules.join("webgpu/dist/win32-x64"))
        .find(|folder| folder.is_dir())?;
    let runs = |program| Command::new(program).arg("--version").output().is_ok();
    (runs(C_COMPILER) && runs(WINE)).then_some(folder)
}

fn check(graphs: impl Iterator<Item = (String, Graph)>) {
    let Some(compilers) = find_compilers() else {
        return skip("there is no Wine, no MinGW, or no npm package `webgpu` in NODE_PATH");
    };
    let mut sources = Vec::new();
    for model in shader_models("") {
        sources.push(("control".to_owned(), model, CONTROL.to_owned()));
    }
    for (wgsl, name) in shaders(graphs) {
        for model in shader_models(&wgsl) {
            sources.push((name.clone(), model, to_hlsl(&wgsl, model)));
        }
    }
    assert!(sources.len() > 50, "only {} shaders", sources.len());

    let scratch = tempfile::tempdir().unwrap();
    let mut list = String::new();
    for (index, (_, model, text)) in sources.iter().enumerate() {
        fs::write(scratch.path().join(index.to_string()), text).unwrap();
        list += &format!("cs_{} {index}\n", model.to_str());
    }
    fs::write(scratch.path().join("list"), list).unwrap();
    let [refused, reasons] = compile_list(scratch.path(), &compilers);
    let describe = |index: &str| {
        let (name, model, _) = &sources[index.parse::<usize>().unwrap()];
        format!("{index}: {name} in {}", model.to_str())
    };
    let refused = Vec::from_iter(refused.split_whitespace().map(describe));
    let controls = ["0: control in 5_1", "1: control in 6_6"];
    assert!(refused == controls, "{refused:#?}\n{reasons}");
}

/// Builds `compile.c` and runs it on the file `list`. Gives its two outputs.
fn compile_list(folder: &Path, compilers: &Path) -> [String; 2] {
    let succeed = |command: &mut Command| {
        let output = command.current_dir(folder).output().unwrap();
        let texts = [output.stdout, output.stderr];
        let texts = texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success(), "{}: {}", output.status, texts[1]);
        texts
    };
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/compile.c");
    succeed(Command::new(C_COMPILER).args([source, "-o", "compile.exe"]));
    let mut wine = Command::new(WINE);
    wine.env("WINEPREFIX", concat!(env!("CARGO_TARGET_TMPDIR"), "/wine"));
    wine.env("WINEDEBUG", "-all");
    // Wine has an imitation of FXC, and would offer to download .NET and a browser.
    wine.env(
        "WINEDLLOVERRIDES",
        "d3dcompiler_47=n;mscoree,mshtml,winemenubuilder.exe=",
    );
    wine.arg("compile.exe");
    wine.args(["dxcompiler.dll", "d3dcompiler_47.dll"].map(|name| compilers.join(name)));
    wine.arg(Plan::ENTRY_POINT);
    succeed(wine.stdin(File::open(folder.join("list")).unwrap()))
}
