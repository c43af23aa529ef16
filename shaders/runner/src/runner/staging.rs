//! The buffers that the host maps to read a stage's status and downloads. Together those may exceed
//! the device's limit for one buffer, so there can be several.

use super::gpu::{copy_size, create_staging_buffer};
use super::status;
use crate::plan::{Plan, Stage, Transfer};

pub(super) struct Staging {
    buffers: Vec<wgpu::Buffer>,
    /// For each stage, what it puts in the first buffer, the second, and so on.
    layouts: Vec<Vec<StagingLayout>>,
}

/// What one stage puts in one staging buffer. The first buffer starts with the status.
pub(super) struct StagingLayout {
    pub bytes: u64,
    pub downloads: Vec<StagedDownload>,
}

pub(super) struct StagedDownload {
    pub transfer: Transfer,
    /// In the staging buffer.
    pub offset: u64,
}

impl Staging {
    pub fn new(device: &wgpu::Device, plan: &Plan) -> Self {
        let max_bytes = device.limits().max_buffer_size;
        let mut layouts = Vec::new();
        let mut sizes = Vec::new();
        for stage in &plan.stages {
            let stage_layouts = match stage {
                Stage::Gpu { downloads, .. } => lay_out(plan, downloads, max_bytes),
                Stage::Cpu { .. } | Stage::Store { .. } => Vec::new(),
            };
            sizes.resize(sizes.len().max(stage_layouts.len()), 0);
            for (size, layout) in sizes.iter_mut().zip(&stage_layouts) {
                *size = layout.bytes.max(*size);
            }
            layouts.push(stage_layouts);
        }
        let buffers = sizes
            .into_iter()
            .map(|size| create_staging_buffer(device, size));
        Self {
            buffers: buffers.collect(),
            layouts,
        }
    }

    /// The buffer that starts with the status.
    pub fn status_buffer(&self) -> &wgpu::Buffer {
        &self.buffers[0]
    }

    /// The buffers that a stage uses, each with what it holds.
    pub fn of_stage(&self, stage: usize) -> impl Iterator<Item = (&wgpu::Buffer, &StagingLayout)> {
        self.buffers.iter().zip(&self.layouts[stage])
    }
}

/// Fills one buffer after the other.
fn lay_out(plan: &Plan, downloads: &[Transfer], max_bytes: u64) -> Vec<StagingLayout> {
    let mut layouts = Vec::new();
    let mut current = StagingLayout {
        bytes: status::BYTES,
        downloads: Vec::new(),
    };
    for &transfer in downloads {
        let size = copy_size(plan.tensors[transfer.tensor]);
        if current.bytes + size > max_bytes {
            layouts.push(current);
            current = StagingLayout {
                bytes: 0,
                downloads: Vec::new(),
            };
        }
        let offset = current.bytes;
        current.downloads.push(StagedDownload { transfer, offset });
        current.bytes += size;
    }
    layouts.push(current);
    layouts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downloads_follow_the_status_in_whole_words_and_overflow_into_another_buffer() {
        let plan = Plan {
            tensors: vec![5, 40, 1],
            ..Plan::default()
        };
        let downloads = [0, 1, 2].map(|tensor| Transfer { tensor, buffer: 1 });
        let offsets = |layout: &StagingLayout| -> Vec<_> {
            layout
                .downloads
                .iter()
                .map(|download| download.offset)
                .collect()
        };
        let layouts = lay_out(&plan, &downloads, 64);
        assert_eq!(
            Vec::from_iter(layouts.iter().map(offsets)),
            [vec![16, 24], vec![0]]
        );
    }
}
