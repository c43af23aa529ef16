//! A plan's buffers and pipelines on one device. They are all made once.

use std::ops::Range;
use std::sync::Arc;

use wgpu::{BufferBindingType, BufferUsages, ErrorFilter};

use super::staging::Staging;
use super::wait::IN_BROWSER;
use super::{Connection, GpuError, status};
use crate::plan::{Features, Plan, RunSizes};

pub(super) struct Gpu {
    pub connection: Arc<Connection>,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub buffers: Vec<wgpu::Buffer>,
    /// The uniform with the sizes of the ranges.
    ranges: wgpu::Buffer,
    pub staging: Staging,
    dispatches: Vec<BoundPipeline>,
    /// Ends each run, and marks it as finished in the [`status`].
    finishing: BoundPipeline,
}

/// All that a dispatch needs.
pub(super) struct BoundPipeline {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    workgroups: [u32; 2],
}

impl BoundPipeline {
    /// One workgroup of a shader that writes all of its `buffers`.
    pub fn single(device: &wgpu::Device, wgsl: &str, buffers: &[&wgpu::Buffer]) -> Self {
        let (layout, pipeline) =
            create_pipeline(device, wgsl, buffers.iter().map(|_| storage(true)));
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

/// The GPU copies only whole words.
pub(super) fn copy_size(bytes: usize) -> u64 {
    bytes.next_multiple_of(4) as u64
}

/// Does `work` at once. The future gives its result, or an error that wgpu would otherwise panic
/// on.
pub(super) fn catch_errors<T, F: FnOnce() -> T>(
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
    pub async fn new(connection: &Arc<Connection>, plan: &Plan) -> Result<Self, GpuError> {
        let device = connection.device.clone();
        let queue = connection.queue.clone();
        catch_errors(&device, || {
            let buffers = create_buffers(&device, &queue, plan);
            let ranges_bytes = size_of::<[i32; RunSizes::MAX_RANGES]>() as u64;
            let ranges = create_buffer(
                &device,
                ranges_bytes,
                BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            );
            let finishing_shader = status::finishing_shader(Plan::ENTRY_POINT);
            Self {
                connection: connection.clone(),
                device: device.clone(),
                queue,
                staging: Staging::new(&device, plan),
                dispatches: create_dispatches(&device, plan, &buffers, &ranges),
                finishing: BoundPipeline::single(
                    &device,
                    &finishing_shader,
                    &[&buffers[Plan::STATUS]],
                ),
                buffers,
                ranges,
            }
        })
        .await
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device
            .create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    /// Writes whole words to the start of `target`: at this point of `encoder`, or else before the
    /// next submission.
    pub fn write(
        &self,
        encoder: Option<&mut wgpu::CommandEncoder>,
        target: &wgpu::Buffer,
        words: &[u8],
    ) {
        let Some(encoder) = encoder else {
            return self.queue.write_buffer(target, 0, words);
        };
        let size = words.len() as u64;
        let usage = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let source = create_buffer(&self.device, size, usage);
        self.queue.write_buffer(&source, 0, words);
        encoder.copy_buffer_to_buffer(&source, 0, target, 0, size);
    }

    /// Queues the write that starts the status of the run with this number.
    pub fn start_run(&self, run: u32) {
        self.queue.write_buffer(
            &self.buffers[Plan::STATUS],
            0,
            bytemuck::bytes_of(&status::starting(run)),
        );
    }

    /// [Writes](Self::write) the uniform.
    pub fn write_ranges(&self, encoder: Option<&mut wgpu::CommandEncoder>, ranges: &[usize]) {
        let ranges = Vec::from_iter(ranges.iter().map(|&size| size as i32));
        self.write(encoder, &self.ranges, bytemuck::cast_slice(&ranges));
    }

    /// Gives later dispatches their workgroups.
    pub fn resize(&mut self, plan: &Plan, sizes: &RunSizes) {
        for (index, dispatch) in self.dispatches.iter_mut().enumerate() {
            let [columns, _] = plan.dispatches[index].workgroups;
            let count = sizes.workgroups[index] as u32;
            dispatch.workgroups = [count.min(columns), count.div_ceil(columns)];
        }
    }

    /// Encodes the dispatches of a run.
    pub fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        plan: &Plan,
        dispatches: Range<usize>,
    ) {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        plan.for_each_dispatch(dispatches, &mut |index| {
            self.dispatches[index].encode(&mut pass)
        });
        self.finishing.encode(&mut pass);
    }

    /// Encodes a copy of the status to the start of `staging`.
    pub fn copy_status(&self, encoder: &mut wgpu::CommandEncoder, staging: &wgpu::Buffer) {
        encoder.copy_buffer_to_buffer(&self.buffers[Plan::STATUS], 0, staging, 0, status::BYTES);
    }
}

/// A buffer that the GPU copies to and the host reads.
pub(super) fn create_staging_buffer(device: &wgpu::Device, size: u64) -> wgpu::Buffer {
    create_buffer(
        device,
        size,
        BufferUsages::MAP_READ | BufferUsages::COPY_DST,
    )
}

fn create_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("nnbake"),
        size,
        usage,
        mapped_at_creation: false,
    })
}

fn create_buffers(device: &wgpu::Device, queue: &wgpu::Queue, plan: &Plan) -> Vec<wgpu::Buffer> {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    let mut buffers = Vec::new();
    for planned in &plan.buffers {
        let buffer = create_buffer(device, planned.bytes as u64, usage);
        if let Some(offset) = planned.weights {
            queue.write_buffer(&buffer, 0, &plan.weights[offset..][..planned.bytes]);
        }
        buffers.push(buffer);
    }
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
    ranges: &wgpu::Buffer,
) -> Vec<BoundPipeline> {
    let features = Features {
        shader_f16: device.features().contains(wgpu::Features::SHADER_F16),
        subgroups: device.features().contains(wgpu::Features::SUBGROUP),
    };
    let mut pipelines = vec![None; plan.shaders.len()];
    let mut dispatches = Vec::new();
    for dispatch in &plan.dispatches {
        let (layout, pipeline) = pipelines[dispatch.shader].get_or_insert_with(|| {
            let types = dispatch
                .bindings
                .iter()
                .map(|binding| storage(binding.is_written));
            let uniform = dispatch.reads_ranges.then_some(BufferBindingType::Uniform);
            create_pipeline(
                device,
                plan.wgsl(dispatch.shader, features),
                types.chain(uniform),
            )
        });
        let bound = dispatch
            .bindings
            .iter()
            .map(|binding| &buffers[binding.buffer])
            .chain(dispatch.reads_ranges.then_some(ranges));
        dispatches.push(BoundPipeline {
            pipeline: pipeline.clone(),
            bindings: create_bind_group(device, layout, bound),
            workgroups: dispatch.workgroups,
        });
    }
    dispatches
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

fn storage(is_written: bool) -> BufferBindingType {
    BufferBindingType::Storage {
        read_only: !is_written,
    }
}

/// The `types` of the bindings are spelled out, since a derived layout would lack any binding that
/// the shader never uses.
fn create_pipeline(
    device: &wgpu::Device,
    wgsl: &str,
    types: impl Iterator<Item = BufferBindingType>,
) -> (wgpu::BindGroupLayout, wgpu::ComputePipeline) {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(types).map(entry).collect();
    let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    });
    let layout = wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(&group)],
        ..Default::default()
    };
    let source = wgpu::ShaderSource::Wgsl(if IN_BROWSER {
        wgsl.into()
    } else {
        Plan::for_naga(wgsl).into()
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("nnbake"),
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source,
        }),
        entry_point: Some(Plan::ENTRY_POINT),
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: Plan::needs_guards(wgsl),
            ..Default::default()
        },
        cache: None,
    });
    (group, pipeline)
}
