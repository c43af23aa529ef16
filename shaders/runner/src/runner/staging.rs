//! Where the status and the downloads of a stage go to be mapped. Together they may be past the
//! device's limit for one buffer, so there can be several.

use wgpu::BufferUsages;

use super::gpu::{buffer, copy_size};
use super::status;
use crate::plan::{Plan, Stage};

/// What one staging buffer holds of a stage.
pub(super) struct Load {
    pub bytes: u64,
    /// A tensor, its buffer on the GPU, and its offset here.
    pub downloads: Vec<(usize, usize, u64)>,
}

pub(super) struct Staging {
    pub buffers: Vec<wgpu::Buffer>,
    /// For each stage, from the first buffer on.
    pub loads: Vec<Vec<Load>>,
}

impl Staging {
    pub fn new(device: &wgpu::Device, plan: &Plan) -> Self {
        let limit = device.limits().max_buffer_size;
        let loads: Vec<_> = plan
            .stages
            .iter()
            .map(|stage| share_out(plan, stage, limit))
            .collect();
        let sizes = (0..).map_while(|index| {
            loads
                .iter()
                .filter_map(|it| Some(it.get(index)?.bytes))
                .max()
        });
        let buffers = sizes.map(|size| {
            buffer(
                device,
                size,
                BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            )
        });
        Self {
            buffers: buffers.collect(),
            loads,
        }
    }
}

fn share_out(plan: &Plan, stage: &Stage, limit: u64) -> Vec<Load> {
    let Stage::Gpu { downloads, .. } = stage else {
        return Vec::new();
    };
    let (mut full, mut load) = (
        Vec::new(),
        Load {
            bytes: status::BYTES,
            downloads: Vec::new(),
        },
    );
    for &(tensor, buffer) in downloads {
        let size = copy_size(plan.tensors[tensor]);
        if load.bytes + size > limit {
            full.push(std::mem::replace(
                &mut load,
                Load {
                    bytes: 0,
                    downloads: Vec::new(),
                },
            ));
        }
        load.downloads.push((tensor, buffer, load.bytes));
        load.bytes += size;
    }
    full.push(load);
    full
}
