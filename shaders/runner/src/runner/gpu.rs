//! A plan's objects on one device. They are all made once.

use std::ops::Range;

use wgpu::{BufferUsages, ErrorFilter};

use super::staging::Staging;
use super::{GpuError, status};
use crate::plan::Plan;

pub(super) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub buffers: Vec<wgpu::Buffer>,
    pub staging: Staging,
    dispatches: Vec<Dispatch>,
    /// Ends each run, and marks it as finished in the [`status`].
    finishing: Dispatch,
}

pub(super) struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    workgroups: [u32; 2],
}

impl Dispatch {
    /// One workgroup of a shader that writes all of its `buffers`.
    pub fn single(device: &wgpu::Device, wgsl: &str, buffers: &[&wgpu::Buffer]) -> Self {
        let (layout, pipeline) = create_pipeline(device, wgsl, buffers.iter().map(|_| true));
        let bindings = create_bind_group(device, &layout, buffers.iter().copied());
        Self {
            pipeline,
            bindings,
            workgroups: [1, 1],
        }
    }

    pub fn encode(&self, pass: &mut wgpu::ComputePass<'_>) {
        let [x, y] = self.workgroups;
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(x, y, 1);
    }
}

/// Copies move whole words.
pub(super) fn copy_size(bytes: usize) -> u64 {
    bytes.next_multiple_of(4) as u64
}

/// Does some work, and gives a future for its errors, which wgpu would otherwise panic on.
pub(super) fn scoped<T, F: FnOnce() -> T>(
    device: &wgpu::Device,
    work: F,
) -> impl Future<Output = Result<T, GpuError>> + use<T, F> {
    let filters = [
        ErrorFilter::Internal,
        ErrorFilter::OutOfMemory,
        ErrorFilter::Validation,
    ];
    let [outer, middle, inner] = filters.map(|filter| device.push_error_scope(filter));
    let result = work();
    let errors = [inner.pop(), middle.pop(), outer.pop()];
    async move {
        for error in errors {
            if let Some(error) = error.await {
                return Err(GpuError::Device(error.to_string()));
            }
        }
        Ok(result)
    }
}

impl Gpu {
    pub async fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        plan: &Plan,
    ) -> Result<Self, GpuError> {
        scoped(&device, || {
            let buffers = create_buffers(&device, &queue, plan);
            let finishing_shader = status::finishing_shader(Plan::ENTRY_POINT);
            Self {
                device: device.clone(),
                queue,
                staging: Staging::new(&device, plan),
                dispatches: create_dispatches(&device, plan, &buffers),
                finishing: Dispatch::single(&device, &finishing_shader, &[&buffers[Plan::STATUS]]),
                buffers,
            }
        })
        .await
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device
            .create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    /// Encodes the run with the number `run`, and queues the write that starts its status.
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder, dispatches: Range<usize>, run: u32) {
        self.queue.write_buffer(
            &self.buffers[Plan::STATUS],
            0,
            bytemuck::bytes_of(&status::starting(run)),
        );
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        for dispatch in &self.dispatches[dispatches] {
            dispatch.encode(&mut pass);
        }
        self.finishing.encode(&mut pass);
    }
}

pub(super) fn buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("nnbake"),
        size,
        usage,
        mapped_at_creation: false,
    })
}

fn create_buffers(device: &wgpu::Device, queue: &wgpu::Queue, plan: &Plan) -> Vec<wgpu::Buffer> {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    let buffers = plan.buffers.iter().map(|wanted| {
        let made = buffer(device, wanted.bytes as u64, usage);
        if let Some(offset) = wanted.weights {
            queue.write_buffer(&made, 0, &plan.weights[offset..][..wanted.bytes]);
        }
        made
    });
    let buffers: Vec<_> = buffers.collect();
    queue.write_buffer(
        &buffers[Plan::STATUS],
        0,
        bytemuck::bytes_of(&status::initial()),
    );
    buffers
}

fn create_dispatches(
    device: &wgpu::Device,
    plan: &Plan,
    buffers: &[wgpu::Buffer],
) -> Vec<Dispatch> {
    let mut pipelines = vec![None; plan.shaders.len()];
    let dispatches = plan.dispatches.iter().map(|dispatch| {
        let (layout, pipeline) = pipelines[dispatch.shader].get_or_insert_with(|| {
            create_pipeline(
                device,
                &plan.shaders[dispatch.shader],
                dispatch.bindings.iter().map(|it| it.1),
            )
        });
        let bound = dispatch
            .bindings
            .iter()
            .map(|&(buffer, _)| &buffers[buffer]);
        Dispatch {
            pipeline: pipeline.clone(),
            bindings: create_bind_group(device, layout, bound),
            workgroups: dispatch.workgroups,
        }
    });
    dispatches.collect()
}

fn create_bind_group<'a>(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    buffers: impl Iterator<Item = &'a wgpu::Buffer>,
) -> wgpu::BindGroup {
    let entries: Vec<_> = (0..)
        .zip(buffers)
        .map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        })
        .collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout,
        entries: &entries,
    })
}

/// The layout is spelled out, since a derived one would lack any binding that a shader never uses.
fn create_pipeline(
    device: &wgpu::Device,
    wgsl: &str,
    written: impl Iterator<Item = bool>,
) -> (wgpu::BindGroupLayout, wgpu::ComputePipeline) {
    let entry = |(binding, is_written): (u32, bool)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage {
                read_only: !is_written,
            },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(written).map(entry).collect();
    let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    });
    let layout = wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(&group)],
        ..Default::default()
    };
    let source = wgpu::ShaderSource::Wgsl(wgsl.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("nnbake"),
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source,
        }),
        entry_point: Some(Plan::ENTRY_POINT),
        compilation_options: wgpu::PipelineCompilationOptions::default(),
        cache: None,
    });
    (group, pipeline)
}
