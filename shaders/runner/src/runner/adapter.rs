//! Chooses an adapter, and opens a device on it.

use std::fmt::Display;

use super::GpuError;
use super::wait::IN_BROWSER;
use crate::limits;

/// Whether an adapter that runs on the CPU may be used. It is many times slower than the generated
/// code.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SoftwareAdapter {
    Refused,
    Allowed,
}

impl SoftwareAdapter {
    /// A browser has no environment, so there the variable is read at build time.
    pub(super) fn from_env() -> Self {
        let is_allowed = if IN_BROWSER {
            option_env!("NNBAKE_SOFTWARE_ADAPTER") == Some("1")
        } else {
            std::env::var_os("NNBAKE_SOFTWARE_ADAPTER").is_some_and(|value| value == "1")
        };
        if is_allowed {
            Self::Allowed
        } else {
            Self::Refused
        }
    }
}

/// An open device, and the adapter that it is on.
#[allow(missing_docs)]
pub struct OpenDevice {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub adapter: wgpu::AdapterInfo,
}

impl OpenDevice {
    /// Whether the adapter runs on the CPU.
    pub fn is_software(&self) -> bool {
        is_software(&self.adapter)
    }

    /// What a `Runner` takes.
    pub fn handles(&self) -> (wgpu::Device, wgpu::Queue) {
        (self.device.clone(), self.queue.clone())
    }
}

fn is_software(adapter: &wgpu::AdapterInfo) -> bool {
    adapter.device_type == wgpu::DeviceType::Cpu
}

fn unsuitable(why: impl Display) -> GpuError {
    GpuError::NoAdapter(why.to_string())
}

/// A device on the best adapter. wgpu's variables, such as `WGPU_BACKEND`, apply.
pub async fn open_device(software: SoftwareAdapter) -> Result<OpenDevice, GpuError> {
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Err(unsuitable("wgpu has no back end for this platform"));
    }
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // Otherwise a dev build would ask for the drivers' validation layers.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());

    // Given a preference, wgpu takes a software adapter only if there is no other.
    let power_preference =
        wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
    let options = wgpu::RequestAdapterOptions {
        power_preference,
        ..Default::default()
    };
    let adapter = instance
        .request_adapter(&options)
        .await
        .map_err(unsuitable)?;
    let info = adapter.get_info();
    if is_software(&info) && software == SoftwareAdapter::Refused {
        return Err(unsuitable(format_args!(
            "{:?} is a software adapter",
            info.name
        )));
    }

    let descriptor = wgpu::DeviceDescriptor {
        required_features: adapter.features()
            & (wgpu::Features::SHADER_F16 | wgpu::Features::SUBGROUP),
        required_limits: required_limits(&adapter.limits()),
        // By default wgpu's first allocations reserve 192 MiB.
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let (device, queue) = adapter
        .request_device(&descriptor)
        .await
        .map_err(unsuitable)?;
    Ok(OpenDevice {
        device,
        queue,
        adapter: info,
    })
}

/// What the shaders need. Every other limit, such as those for graphics, is lowered to what is
/// `offered`.
fn required_limits(offered: &wgpu::Limits) -> wgpu::Limits {
    let others = wgpu::Limits::default().or_worse_values_from(offered);
    wgpu::Limits {
        max_storage_buffers_per_shader_stage: limits::MAX_BINDINGS as u32,
        max_storage_buffer_binding_size: limits::MAX_BUFFER_BYTES as u64,
        max_buffer_size: limits::MAX_BUFFER_BYTES as u64,
        max_compute_workgroup_storage_size: limits::MAX_WORKGROUP_MEMORY_BYTES as u32,
        max_compute_invocations_per_workgroup: limits::MAX_WORKGROUP_SIZE as u32,
        max_compute_workgroup_size_x: limits::MAX_WORKGROUP_SIZE as u32,
        max_compute_workgroups_per_dimension: limits::MAX_WORKGROUPS as u32,
        ..others
    }
}

#[cfg(test)]
mod tests {
    use wgpu::Limits;

    use super::required_limits;

    #[test]
    fn an_adapter_needs_the_limits_for_compute_and_none_for_graphics() {
        let suffices = |offered: Limits| required_limits(&offered).check_limits(&offered);
        assert!(suffices(Limits::default()));
        assert!(suffices(Limits {
            max_texture_dimension_1d: 4096,
            max_texture_dimension_2d: 4096,
            max_color_attachments: 4,
            max_inter_stage_shader_variables: 15,
            max_storage_buffers_in_vertex_stage: 0,
            ..Limits::default()
        }));
        assert!(!suffices(Limits {
            max_storage_buffers_per_shader_stage: 4,
            ..Limits::default()
        }));
        assert!(!suffices(Limits {
            max_compute_workgroup_storage_size: 8192,
            ..Limits::default()
        }));
    }
}
