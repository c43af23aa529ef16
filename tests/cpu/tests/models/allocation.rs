//! A run allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use nnbake_test_support::{Compiled, on_every_level};

use crate::compiled;

nnbake::include_model!(mod digits = "../../fixtures/models/digits/model.tflite");

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller promises that `layout` is not empty.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `alloc` above returned `pointer` for `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations<T>(work: impl FnOnce() -> T) -> usize {
    let before = ALLOCATIONS.get();
    std::hint::black_box(work());
    ALLOCATIONS.get() - before
}

#[test]
fn only_boxing_a_model_allocates() {
    assert_eq!(allocations(digits::Model::boxed), 1);
    assert_eq!(allocations(|| *digits::Model::new().run(&[0; 64])), 0);
}

#[test]
fn no_random_model_allocates_even_on_nan() {
    // As a float, each of these is NaN.
    let all_ones = |info: &nnbake::TensorInfo| vec![0xFF; info.byte_len()];
    for Compiled { path, instantiate } in compiled::random::MODELS {
        let mut model = instantiate();
        let inputs: Vec<_> = model.inputs().iter().map(all_ones).collect();
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        let mut outputs: Vec<_> = model.outputs().iter().map(all_ones).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
        on_every_level(|level| {
            let count = allocations(|| model.run_raw(&inputs, &mut outputs).unwrap());
            assert_eq!(count, 0, "{path}, {level:?}");
        });
    }
}
