//! Validates WGSL and translates it to MSL, with naga.

use naga::back::msl;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{ArraySize, TypeInner};
use nnbake_compiler::{Error, Result};
use nnbake_gpu::plan::Plan;

use crate::shader::ENTRY_POINT;

/// The oldest version of the language that has all that naga writes for these shaders.
const MSL_VERSION: (u8, u8) = (2, 1);

/// A shader that naga has parsed and validated.
pub struct ValidModule {
    module: naga::Module,
    info: ModuleInfo,
    /// The index of nnbake's entry point. An extension's WGSL may have others.
    entry_point: usize,
}

impl ValidModule {
    pub fn new(wgsl: &str) -> Result<Self> {
        let invalid =
            |report: String| Error::new(format!("its shader is not valid:\n{}", report.trim_end()));
        let mut capabilities = Capabilities::empty();
        // An extension's shader has no variants.
        if !Plan::needs_guards(wgsl) {
            capabilities |= Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP;
        }
        let wgsl = &Plan::for_naga(wgsl);
        let module = naga::front::wgsl::parse_str(wgsl)
            .map_err(|error| invalid(error.emit_to_string(wgsl)))?;
        let mut validator = Validator::new(ValidationFlags::all(), capabilities);
        let info = validator
            .validate(&module)
            .map_err(|error| invalid(error.emit_to_string(wgsl)))?;
        let entry_point = module
            .entry_points
            .iter()
            .position(|entry_point| entry_point.name == ENTRY_POINT)
            .ok_or_else(|| invalid(format!("it lacks {ENTRY_POINT}")))?;
        Ok(Self {
            module,
            info,
            entry_point,
        })
    }

    pub fn workgroup_size(&self) -> [u32; 3] {
        self.module.entry_points[self.entry_point].workgroup_size
    }

    /// The bytes of each variable in workgroup memory, rounded up as WebGPU and Metal require.
    pub fn workgroup_memory(&self) -> Vec<u32> {
        self.workgroup_types()
            .map(|ty| ty.size(self.module.to_ctx()).next_multiple_of(16))
            .collect()
    }

    /// Whether an array in workgroup memory gets its length only with the pipeline. If so,
    /// [`Self::workgroup_memory`] is not reliable.
    pub fn sizes_workgroup_memory_by_override(&self) -> bool {
        self.workgroup_types().any(|ty| {
            matches!(
                ty,
                TypeInner::Array {
                    size: ArraySize::Pending(_),
                    ..
                }
            )
        })
    }

    pub fn bindings(&self) -> impl Iterator<Item = naga::ResourceBinding> {
        self.used_variables()
            .filter_map(|variable| variable.binding)
    }

    fn workgroup_types(&self) -> impl Iterator<Item = &TypeInner> {
        let shared = self
            .used_variables()
            .filter(|variable| variable.space == naga::AddressSpace::WorkGroup);
        shared.map(|variable| &self.module.types[variable.ty].inner)
    }

    fn used_variables(&self) -> impl Iterator<Item = &naga::GlobalVariable> {
        let uses = self.info.get_entry_point(self.entry_point);
        let used = self
            .module
            .global_variables
            .iter()
            .filter(|&(handle, _)| !uses[handle].is_empty());
        used.map(|(_, variable)| variable)
    }
}

/// The same shader for Metal. Binding `n` is `[[buffer(n)]]`.
pub fn to_msl(wgsl: &str) -> Result<String> {
    let ValidModule { module, info, .. } = ValidModule::new(wgsl)?;
    let resources = module.global_variables.iter().filter_map(|(_, variable)| {
        let binding = variable.binding?;
        let mutable = variable.space.access().contains(naga::StorageAccess::STORE);
        let target = msl::BindTarget {
            buffer: Some(binding.binding as u8),
            mutable,
            ..Default::default()
        };
        Some((binding, target))
    });
    let resources = msl::EntryPointResources {
        resources: resources.collect(),
        ..Default::default()
    };
    let is_guarded = Plan::needs_guards(wgsl);
    let options = msl::Options {
        zero_initialize_workgroup_memory: is_guarded,
        force_loop_bounding: is_guarded,
        lang_version: MSL_VERSION,
        per_entry_point_map: [(ENTRY_POINT.to_owned(), resources)].into(),
        fake_missing_bindings: false,
        ..Default::default()
    };
    let written = msl::write_string(&module, &info, &options, &msl::PipelineOptions::default());
    let (source, _) = written
        .map_err(|error| Error::new(format!("a shader cannot be written as MSL: {error}")))?;
    Ok(source)
}
