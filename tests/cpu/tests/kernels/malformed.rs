//! Kernels are safe functions, so a descriptor that does not fit its memory has to panic or stay inside it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use nnbake_codegen::descriptor::Call;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::Data;
use nnbake_compiler::{Options, import};
use nnbake_runtime::kernels::{self, Arena, Constant, Grid, Memory};
use nnbake_synth::Element::{F32, I8};
use nnbake_synth::{Id, LayerOptions, Net, Padding, Window};
use nnbake_test_support::on_every_level;

/// Says nothing of a panic, since hundreds of backtraces would take longer than the test.
fn panics(run: impl FnOnce()) -> bool {
    thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();

    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_EXPECTED.get() {
                report(info);
            }
        }));
    });
    IS_EXPECTED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(run));
    IS_EXPECTED.set(false);
    outcome.is_err()
}

/// Runs `kernel` on the first `arena_len` and `constants_len` bytes, with `outside` in all the others. Gives the arena,
/// or `None` after a panic.
fn run_within(
    kernel: &dyn Fn(&mut Memory<'_>),
    (arena, arena_len): (&[u8], usize),
    (constants, constants_len): (&[u8], usize),
    outside: u8,
) -> Option<Vec<u8>> {
    let cut = |bytes: &[u8], len: usize| {
        [&bytes[..len], &vec![outside; bytes.len() - len + 256]].concat()
    };
    let mut arena = cut(arena, arena_len);
    let constants = Data::new(&cut(constants, constants_len));
    let run = || {
        kernel(&mut Memory::new(
            &mut arena[..arena_len],
            &constants.bytes()[..constants_len],
            &[],
        ))
    };
    let ends = !panics(run);
    assert!(
        arena[arena_len..].iter().all(|&byte| byte == outside),
        "a kernel wrote past the arena"
    );
    ends.then(|| arena[..arena_len].to_vec())
}

/// The least length up to `len` that `is_enough`, which holds from there on.
fn least(len: usize, is_enough: impl Fn(usize) -> bool) -> usize {
    Vec::from_iter(0..len).partition_point(|&len| !is_enough(len))
}

/// Finds the least memory that a call accepts. What lies past that must not reach its results.
fn check_least_memory(call: &Call, arena: &[u8], constants: &[u8]) {
    let run = |arena_len, constants_len, outside| {
        run_within(
            &|memory| super::calls::run(call, memory),
            (arena, arena_len),
            (constants, constants_len),
            outside,
        )
    };
    let arena_len = least(arena.len(), |len| run(len, constants.len(), 0).is_some());
    let constants_len = least(constants.len(), |len| run(arena.len(), len, 0).is_some());
    assert!(arena_len > 0, "{} accepts an empty arena", call.function);
    let [first, second] =
        [0x00, 0x7F].map(|outside| run(arena_len, constants_len, outside).unwrap());
    assert!(
        first == second,
        "{} reads past what it checks",
        call.function
    );
}

#[test]
fn every_kernel_checks_all_the_memory_that_it_touches() {
    let same = Window::new([3, 3], Padding::Same);
    let options = LayerOptions::default();
    let layers: [&dyn Fn(&mut Net, Id) -> Id; 8] = [
        &|net, input| net.conv(input, 16, same, options),
        &|net, input| net.conv(input, 5, same.stride([2, 2]), options),
        &|net, input| net.depthwise(input, 1, same, options),
        &|net, input| net.fully_connected(input, 3, options),
        &|net, input| net.max_pool(input, same, options.activation),
        &|net, input| net.average_pool(input, same, options.activation),
        &|net, input| net.softmax(input, 1.0),
        &|net, input| net.fully_connected(input, 19, options),
    ];
    let mut tried = BTreeSet::new();
    for (element, layer) in [F32, I8]
        .into_iter()
        .flat_map(|element| layers.map(|layer| (element, layer)))
    {
        let mut net = Net::new(0);
        let input = net.input(element, &[1, 7, 7, 32]);
        let output = layer(&mut net, input);
        let graph = import::import(&net.finish(&[output]).to_bytes(), &Options::default()).unwrap();
        for options in [Options::default(), super::firmware()] {
            let program = Program::new(graph.clone(), &options).unwrap();
            let arena = vec![0x3C; program.arena_bytes];
            for (_, call) in super::calls(&program) {
                on_every_level(|_| check_least_memory(call, &arena, &program.constants));
                tried.insert(call.function);
            }
        }
    }
    for kernel in [
        "winograd_f32",
        "dot_f32",
        "depthwise_3x3_8bit",
        "compact::conv_i8",
        "compact::direct_f32",
    ] {
        assert!(tried.contains(kernel), "{kernel} is not among {tried:?}");
    }
}

#[test]
fn sizes_and_offsets_that_overflow_are_refused() {
    const CLAMP: [f32; 2] = [-1.0, 1.0];

    let memory = [0; 4096];
    let accepts = |kernel: &dyn Fn(&mut Memory<'_>)| {
        run_within(
            kernel,
            (&memory, memory.len()),
            (&memory, memory.len()),
            0x7F,
        )
        .is_some()
    };
    // Each takes one number that is fine as 2.
    let kernels: [&dyn Fn(usize, &mut Memory<'_>); 10] = [
        &|rows, memory| {
            let layer = kernels::Rows {
                input: Arena(0),
                output: 64,
                rows,
                len: 8,
                input_pitch: 8,
                output_pitch: 8,
            };
            kernels::copy_rows(&layer, memory);
        },
        &|pitch, memory| {
            let layer = kernels::Rows {
                input: Constant(0),
                output: 64,
                rows: 3,
                len: 2,
                input_pitch: 2,
                output_pitch: pitch,
            };
            kernels::copy_rows(&layer, memory);
        },
        &|depth, memory| kernels::dot_f32(&dot([2, 2, depth, 2], 1024), memory),
        &|batches, memory| kernels::dot_f32(&dot([batches, 2, 2, 2], 1024), memory),
        &|output, memory| kernels::dot_f32(&dot([2; 4], output), memory),
        &|channels, memory| {
            kernels::conv_f32(
                &kernels::Conv {
                    channels,
                    ..conv(4)
                },
                memory,
            )
        },
        &|rows, memory| {
            kernels::conv_f32(
                &kernels::Conv {
                    pixels: [1, rows, 2],
                    ..conv(4)
                },
                memory,
            )
        },
        &|step, memory| kernels::conv_f32(&conv(step), memory),
        &|height, memory| {
            let layer = kernels::Pool {
                input: Arena(0),
                output: 1024,
                shape: [1, height, 2, 4],
                pixels: [1; 2],
                window: [2; 2],
                stride: [1; 2],
                padding: [0; 2],
                clamp: CLAMP,
            };
            kernels::max_pool_f32(&layer, memory);
        },
        &|top, memory| {
            let layer = kernels::Border {
                input: None,
                output: 0,
                images: 1,
                rows: [top, 2, 1],
                columns: [4; 3],
                fill: 0,
            };
            kernels::border(&layer, memory);
        },
    ];
    fn dot([batches, rows, depth, channels]: [usize; 4], output: usize) -> kernels::Dot<[f32; 2]> {
        kernels::Dot {
            input: Arena(0),
            weights: Constant(0),
            bias: Constant(0),
            output,
            batches,
            rows,
            depth,
            channels,
            finish: CLAMP,
        }
    }
    fn conv(step: usize) -> kernels::Conv<kernels::FloatEpilogue> {
        kernels::Conv {
            pixels: [1, 2, 2],
            channels: 2,
            input: Grid {
                place: Arena(0),
                steps: [0, 8, step],
            },
            output: Grid {
                place: Arena(1024),
                steps: [0, 16, 8],
            },
            taps: (0, 1),
            headers: Constant(64),
            panels: Constant(128),
            epilogue: kernels::FloatEpilogue {
                clamp: CLAMP,
                residual: None,
                activation: None,
            },
        }
    }

    for (index, kernel) in kernels.into_iter().enumerate() {
        assert!(accepts(&|memory| kernel(2, memory)), "descriptor {index}");
        // Products of these wrap to small numbers.
        for number in [
            4096,
            usize::MAX,
            usize::MAX / 2 + 1,
            usize::MAX / 2 + 2,
            usize::MAX / 16 + 2,
        ] {
            assert!(
                !accepts(&|memory| kernel(number, memory)),
                "descriptor {index} with {number}"
            );
        }
    }
}
