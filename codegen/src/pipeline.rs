//! The way from a graph to a [`Program`]: optimize, and then for the CPU legalize → select → plan →
//! pack. [`emit`](crate::emit) prints the result.

use nnbake_compiler::ir::Graph;
use nnbake_compiler::sensitivity::Outputs;
use nnbake_compiler::{Error, Options, Result, Weights, passes};

use crate::legalize::{MAP_LIMITS, VECTOR_MAP_LIMITS, gather_heads, has_vector_kernel, legalize};
use crate::program::{Gpu, Program};
use crate::target::Target;
use crate::{extension_sources, pack, plan, select};

/// The most room for the results of a product that is done ahead of a loop. More would leave the
/// cache before the loop reads them.
const MAX_HOISTED_BYTES: usize = 256 << 10;

impl Program {
    /// Compiles a verified graph.
    pub fn new(mut graph: Graph, options: &Options) -> Result<Self> {
        if options.concerns_gpu() && !options.gpu {
            return Err(Error::new(
                "`placement`, `device_profile` and `quantization_enabled` need the option `gpu`",
            ));
        }
        let has_external_weights = options.weights == Weights::External;
        if has_external_weights && options.gpu {
            return Err(Error::new(
                "external weights are not implemented for a `GpuModel`",
            ));
        }
        // A pass may remove a node that can fail, and the type that `run` returns must not depend
        // on that.
        let can_fail = graph.can_fail();
        let target = Target::new(options)?;
        check_section(options, &target)?;
        if !target.wants_smallest_arena() {
            passes::hoist_products(&mut graph, MAX_HOISTED_BYTES)?;
        }
        let for_shaders = options.gpu.then(|| graph.clone());
        let mut warnings = if target.is_compact() {
            passes::prepare(&mut graph, options, MAP_LIMITS)?
        } else {
            passes::prepare_for_kernels(&mut graph, options, VECTOR_MAP_LIMITS, has_vector_kernel)?
        };
        warnings.extend(target.warning());

        let gpu = for_shaders
            .map(|graph| for_gpu(graph, options, &target, &mut warnings))
            .transpose()?;
        let program = for_cpu(graph, &target, Outputs::Final)?;
        Ok(Self {
            can_fail,
            has_external_weights,
            weights_section: options.weights_section.clone(),
            gpu: gpu.map(Box::new),
            warnings,
            ..program
        })
    }
}

fn check_section(options: &Options, target: &Target) -> Result<()> {
    let Some(section) = &options.weights_section else {
        return Ok(());
    };
    // Apple's have a comma after their segment.
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._$,".contains(&byte);
    let reason = if section.is_empty() || !section.bytes().all(is_allowed) {
        format!("{section:?} is no name of a section, such as \".qspi\"")
    } else if options.weights == Weights::External {
        "external weights are in no section".to_owned()
    } else if options.gpu {
        "it is not implemented for a `GpuModel`".to_owned()
    } else if target.architecture.starts_with("wasm") {
        "WebAssembly does not load a section into memory".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::new(reason).within("the option `weights_section`"))
}

/// `outputs` says whether later steps read them, which rules out noisy kernels there.
fn for_cpu(mut graph: Graph, target: &Target, outputs: Outputs) -> Result<Program> {
    legalize(&mut graph, target.kernels)?;
    if !target.wants_smallest_arena() {
        passes::run(
            &mut graph,
            &[("gather heads", &passes::each_node(gather_heads))],
        )?;
    }
    let selection = select::select(&graph, target, outputs)?;
    let planned = plan::plan(selection, target)?;
    let packed = pack::pack(planned, target)?;
    Ok(Program {
        target: target.clone(),
        can_fail: graph.can_fail(),
        extensions: extension_sources::parse_all(&graph)?,
        graph,
        layout: packed.layout,
        steps: packed.steps,
        state: packed.state,
        constants: packed.constants,
        arena_bytes: packed.arena_bytes,
        input_places: packed.input_places,
        output_places: packed.output_places,
        has_external_weights: false,
        weights_section: None,
        gpu: None,
        warnings: Vec::new(),
        is_profiled: false,
    })
}

/// The passes that come before placement.
#[cfg(feature = "gpu")]
pub fn prepare_for_shaders(graph: &mut Graph, options: &Options) -> Result<()> {
    use nnbake_compiler::Placement;
    use nnbake_compiler::ir::ElementType;

    use crate::legalize::multiply_bytes;

    // Placement may give a node to either device.
    let has_kernels =
        |graph: &Graph, id| nnbake_shaders::has_kernel(graph, id) && has_vector_kernel(graph, id);
    passes::prepare_for_kernels(graph, options, MAP_LIMITS, has_kernels)?;
    // A product that stays on the CPU has to be left for that to choose its type of bytes.
    if options.quantization_enabled && options.placement == Placement::Gpu {
        let multiply_bytes = |graph: &mut Graph| multiply_bytes(graph, ElementType::I8);
        passes::run(graph, &[("multiply bytes", &multiply_bytes)])?;
    }
    passes::flatten(graph, MAP_LIMITS, &|graph, id| {
        nnbake_shaders::can_run(graph, id, options)
    })
}

/// Shaders for the steps that are placed on the GPU, and a program for each stage that stays on the
/// CPU.
#[cfg(feature = "gpu")]
fn for_gpu(
    mut graph: Graph,
    options: &Options,
    target: &Target,
    warnings: &mut Vec<String>,
) -> Result<Gpu> {
    // The same passes have given their warnings for the CPU.
    prepare_for_shaders(&mut graph, options)?;
    let program = nnbake_shaders::GpuProgram::new(graph, options)?;
    warnings.extend_from_slice(&program.warnings);
    let outputs = if program.layers.is_empty() {
        Outputs::Final
    } else {
        Outputs::Intermediate
    };
    let cpu_stages = program.cpu_stages().map(|mut stage| {
        if target.is_compact() {
            passes::prepare(&mut stage, &Options::default(), MAP_LIMITS)?;
        }
        for_cpu(stage, target, outputs)
    });
    Ok(Gpu {
        cpu_stages: cpu_stages.collect::<Result<_>>()?,
        program,
    })
}

#[cfg(not(feature = "gpu"))]
fn for_gpu(_: Graph, _: &Options, _: &Target, _: &mut Vec<String>) -> Result<Gpu> {
    Err(Error::new("the option `gpu` needs the feature `gpu`")
        .help("turn it on for `nnbake`, and in a build script for `nnbake-codegen` too"))
}
