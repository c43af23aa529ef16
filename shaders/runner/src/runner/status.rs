//! The status buffer, which says how a run on the GPU ended.
//!
//! On Metal, wgpu reports success for a command buffer that failed, and the uploads, the dispatches
//! and the downloads of a run are separate command buffers. So each run has a number that passes
//! through all three: it is uploaded with the inputs, copied by a last dispatch, and downloaded
//! with the outputs.

use super::GpuError;

/// The buffer's size, which keeps what follows it in a staging buffer aligned.
pub(super) const BYTES: u64 = 16;

// The indices of its words. The plan's shaders use only the first.
const FAILURE: usize = 0;
const STARTED_RUN: usize = 1;
const FINISHED_RUN: usize = 2;
const HAS_WEIGHTS: usize = 3;

/// The shader of a run's last dispatch.
pub(super) fn finishing_shader(entry_point: &str) -> String {
    format!(
        "@group(0) @binding(0) var<storage, read_write> status: array<u32, 4>;
        @compute @workgroup_size(1)
        fn {entry_point}() {{ status[{FINISHED_RUN}] = status[{STARTED_RUN}]; }}"
    )
}

/// The contents that are uploaded with the weights.
pub(super) fn initial() -> [u32; 4] {
    let mut words = [0; 4];
    words[HAS_WEIGHTS] = 1;
    words
}

/// The first words, as they are uploaded with the inputs of a run.
pub(super) fn starting(run: u32) -> [u32; 2] {
    let mut words = [0; 2];
    words[STARTED_RUN] = run;
    words
}

/// Checks that a download of the buffer is from the end of `run`. Gives the index of the plan's
/// failure, if a layer reported one.
pub(super) fn check(downloaded: &[u8], run: u32) -> Result<Option<usize>, GpuError> {
    let words: [u32; 4] = bytemuck::pod_read_unaligned(&downloaded[..BYTES as usize]);
    if words[FINISHED_RUN] != run {
        return Err(GpuError::Device("it did not finish the run".to_owned()));
    }
    if words[HAS_WEIGHTS] != 1 {
        return Err(GpuError::Device(
            "it did not receive the weights".to_owned(),
        ));
    }
    Ok((words[FAILURE] != 0).then_some(!words[FAILURE] as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_this_run_with_its_weights_passes() {
        let checked = |words: [u32; 4]| check(bytemuck::bytes_of(&words), 7);
        assert_eq!(checked([0, 7, 7, 1]), Ok(None));
        assert_eq!(checked([!2, 7, 7, 1]), Ok(Some(2)));
        // The uploads or the downloads failed, the dispatches did, and the weights never arrived.
        for words in [[0, 6, 6, 1], [0, 7, 6, 1], [0, 7, 7, 0]] {
            assert!(
                matches!(checked(words), Err(GpuError::Device(_))),
                "{words:?}"
            );
        }
    }
}
