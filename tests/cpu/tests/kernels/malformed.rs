//! Kernels are safe functions, so a descriptor that does not fit its memory has to panic or
//! stay inside it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use nnbake_codegen::descriptor::Call;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Data, ElementType, parse};
use nnbake_compiler::{Options, import};
use nnbake_runtime::kernels::{
    self, Arena, Constant, Extent, Grid, Memory, PoolAxis, Strides, Taps,
};
use nnbake_synth::Element::{F32, I8};
use nnbake_synth::{Id, LayerOptions, Net, Padding, Window};
use nnbake_test_support::{mixed_layer, nibble_layer, on_every_level, wide_layer};

use super::chain::Layer::{Dense, Depthwise};
use super::chain::{self, Chain, POINTWISE, PRELU, SAME};
use super::fourier;
use super::trees::Ensemble;

type AddLayer<'a> = &'a dyn Fn(&mut Net, Id) -> Id;
type KernelWithNumber<'a> = &'a dyn Fn(usize, &mut Memory<'_>);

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

/// The bytes past the end of a slice that a kernel must leave alone.
const GUARD_BYTES: usize = 256;

/// Runs `kernel` on copies of `arena` and `constants`, each followed by bytes with the value
/// `outside`. Gives the arena, or `None` after a panic.
fn run_guarded(
    kernel: &dyn Fn(&mut Memory<'_>),
    arena: Prefix<'_>,
    constants: Prefix<'_>,
    outside: u8,
) -> Option<Vec<u8>> {
    let mut arena_bytes = arena.guarded(outside);
    let (arena, guard) = arena_bytes.split_at_mut(arena.len);
    let aligned_constants = Data::new(&constants.guarded(outside));
    let constants = &aligned_constants.bytes()[..constants.len];
    let panicked = panics(|| kernel(&mut Memory::new(arena, constants, &[])));
    assert!(
        guard.iter().all(|&byte| byte == outside),
        "a kernel wrote past the arena"
    );
    (!panicked).then(|| arena.to_vec())
}

/// The first `len` of some `bytes`, which are all that a kernel is given.
#[derive(Clone, Copy)]
struct Prefix<'a> {
    bytes: &'a [u8],
    len: usize,
}

impl Prefix<'_> {
    /// The prefix, then `outside` in place of all other bytes and in a guard after them.
    fn guarded(self, outside: u8) -> Vec<u8> {
        let mut bytes = self.bytes[..self.len].to_vec();
        bytes.resize(self.bytes.len() + GUARD_BYTES, outside);
        bytes
    }
}

/// The least length up to `len` that `is_enough`, which holds from there on.
fn least(len: usize, is_enough: impl Fn(usize) -> bool) -> usize {
    Vec::from_iter(0..len).partition_point(|&len| !is_enough(len))
}

/// Finds the least memory that a call accepts. What lies past that must not reach its results.
fn check_least_memory(call: &Call, arena: &[u8], constants: &[u8]) {
    let kernel = |memory: &mut Memory<'_>| super::calls::run(call, memory);
    let run = |arena_len, constants_len, outside| {
        let arena = Prefix {
            bytes: arena,
            len: arena_len,
        };
        let constants = Prefix {
            bytes: constants,
            len: constants_len,
        };
        run_guarded(&kernel, arena, constants, outside)
    };
    let arena_len = least(arena.len(), |len| run(len, constants.len(), 0).is_some());
    let constants_len = least(constants.len(), |len| run(arena.len(), len, 0).is_some());
    let name = call.function;
    assert!(arena_len > 0, "{name} accepts an empty arena");
    let first = run(arena_len, constants_len, 0x00).unwrap();
    let second = run(arena_len, constants_len, 0x7F).unwrap();
    assert!(first == second, "{name} reads past what it checks");
}

#[test]
fn every_kernel_checks_all_the_memory_that_it_touches() {
    let same = Window::new([3, 3], Padding::Same);
    let options = LayerOptions::default();
    let layers: [AddLayer<'_>; 8] = [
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
        "compact::conv_f32",
        "compact::depthwise_f32",
    ] {
        assert!(tried.contains(kernel), "{kernel} is not among {tried:?}");
    }
}

#[test]
fn so_do_a_microcontrollers_mixed_layers() {
    let layers = (0..9).map(mixed_layer).chain((0..6).map(nibble_layer));
    for (graph, _) in layers.chain((1..5).map(wide_layer)) {
        let program = Program::new(graph, &super::firmware()).unwrap();
        let arena = vec![0x3C; program.arena_bytes];
        for (_, call) in super::calls(&program) {
            check_least_memory(call, &arena, &program.constants);
        }
    }
}

#[test]
fn so_do_its_plain_loops() {
    let mut net = Net::new(0);
    let input = net.input(F32, &[1, 3, 3, 5]);
    let window = Window::new([3, 3], Padding::Same);
    let output = net.depthwise(input, 2, window, LayerOptions::default());
    let graph = import::import(&net.finish(&[output]).to_bytes(), &Options::default()).unwrap();
    let program = Program::new(graph, &super::firmware()).unwrap();
    let (_, call) = super::calls(&program)[0];
    assert_eq!(call.function, "compact::direct_f32");
    check_least_memory(call, &vec![0x3C; program.arena_bytes], &program.constants);
}

#[test]
fn so_do_the_special_loops_for_floats() {
    let mut pruned = Chain::new("f32", [1, 6, 8, 32]);
    pruned.density = 0.1;
    pruned.conv(Dense(40), POINTWISE).add_padded(0, 32);
    let mut gated = Chain::new("f32", [1, 7, 7, 5]);
    gated.gate().conv(Dense(16), POINTWISE);
    let mut rows = Chain::new("f32", [1, 7, 7, 24]);
    rows.conv(
        Depthwise,
        chain::Window {
            size: 5,
            stride: 1,
            padding: [2, 2],
        },
    )
    .activation(PRELU);
    let mut large = Chain::new("f32", [1, 7, 7, 1040]);
    large.conv(Dense(16), SAME);

    for (chain, kernel) in [
        (pruned, "sparse_f32"),
        (gated, "gated_conv_f32"),
        (rows, "depthwise_f32"),
        (large, "large_winograd_f32"),
    ]
    .into_iter()
    .step_by(super::shapes::sample_interval().min(2))
    {
        let program = Program::new(chain.graph(), &Options::default()).unwrap();
        let arena = vec![0x3C; program.arena_bytes];
        let (_, call) = *super::calls(&program).last().unwrap();
        assert_eq!(call.function, kernel);
        on_every_level(|_| check_least_memory(call, &arena, &program.constants));
    }
}

#[test]
fn so_do_attention_and_normalization() {
    let text = "%x: f32[18,64] = input
        %f: f32[64] = input
        %n: f32[18,64] = norm %x, %f, %f epsilon=0.1
        %y: f32[18,2,16] = attention %n, %n, %n, %n keys=18 depth=16 query_axis=0 \
        strides=[[16,64,1],[0,64,1],[16,64,1],[0,64,1]] offsets=[0,16,32,46]
        output %y";
    let program = Program::new(parse(text).unwrap(), &Options::default()).unwrap();
    let arena = vec![0x3C; program.arena_bytes];
    for (_, call) in super::calls(&program) {
        on_every_level(|_| check_least_memory(call, &arena, &program.constants));
    }
}

#[test]
fn so_do_the_quantized_products() {
    let ones = |len| format!("const values={:?}", vec![1; len]);
    let bytes = if cfg!(target_arch = "aarch64") {
        "i8"
    } else {
        "u8"
    };
    for rows in [1, 5] {
        let text = format!(
            "%x: f32[{rows},13] = input
            %q: {bytes}[{rows},13] = input
            %w: u8[17,1,8] = {}
            %s: f32[17,1] = {each}
            %b: f32[17] = {each}
            %v: i8[17,13] = {}
            %c: i32[17] = {each}
            %y: f32[{rows},17] = block_matmul %x, %w, %s, %s, %b
            %z: i32[{rows},17] = matmul %q, %v, %c
            output %y
            output %z",
            ones(17 * 8),
            ones(17 * 13),
            each = ones(17),
        );
        let program = Program::new(parse(&text).unwrap(), &Options::default()).unwrap();
        let arena = vec![0x3C; program.arena_bytes];
        for (_, call) in super::calls(&program) {
            on_every_level(|_| check_least_memory(call, &arena, &program.constants));
        }
    }
}

const CLAMP: [f32; 2] = [-1.0, 1.0];

const DOT: kernels::Dot<[f32; 2]> = kernels::Dot {
    input: Arena(0),
    weights: Constant(0),
    bias: Constant(0),
    output: 1024,
    batches: 2,
    rows: 2,
    depth: 2,
    channels: 2,
    epilogue: CLAMP,
};

const CONV: kernels::Conv<kernels::FloatEpilogue> = kernels::Conv {
    pixels: Extent {
        images: 1,
        rows: 2,
        columns: 2,
    },
    channels: 2,
    input: Grid {
        place: Arena(0),
        strides: Strides {
            image: 0,
            row: 8,
            pixel: 4,
        },
    },
    output: Grid {
        place: Arena(1024),
        strides: Strides {
            image: 0,
            row: 16,
            pixel: 8,
        },
    },
    taps: Taps { offset: 0, len: 1 },
    headers: Constant(64),
    panels: Constant(128),
    epilogue: kernels::FloatEpilogue {
        clamp: CLAMP,
        residual: None,
        activation: None,
    },
};

#[test]
fn sizes_and_offsets_that_overflow_are_refused() {
    let zeros = Prefix {
        bytes: &[0; 4096],
        len: 4096,
    };
    let accepts =
        |kernel: &dyn Fn(&mut Memory<'_>)| run_guarded(kernel, zeros, zeros, 0x7F).is_some();
    // Each takes one number that is fine as 2.
    let kernels: [KernelWithNumber<'_>; 10] = [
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
        &|depth, memory| kernels::dot_f32(&kernels::Dot { depth, ..DOT }, memory),
        &|batches, memory| kernels::dot_f32(&kernels::Dot { batches, ..DOT }, memory),
        &|output, memory| kernels::dot_f32(&kernels::Dot { output, ..DOT }, memory),
        &|channels, memory| kernels::conv_f32(&kernels::Conv { channels, ..CONV }, memory),
        &|rows, memory| {
            let mut layer = CONV;
            layer.pixels.rows = rows;
            kernels::conv_f32(&layer, memory);
        },
        &|stride, memory| {
            let mut layer = CONV;
            layer.input.strides.pixel = stride;
            kernels::conv_f32(&layer, memory);
        },
        &|height, memory| {
            let axis = |input_len| PoolAxis {
                input_len,
                output_len: 1,
                window: 2,
                stride: 1,
                padding: 0,
            };
            let layer = kernels::Pool {
                input: Arena(0),
                pitches: None,
                output: 1024,
                images: 1,
                vertical: axis(height),
                horizontal: axis(2),
                channels: 4,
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

fn trees_and_transforms() -> Vec<Program> {
    let mut rng = fastrand::Rng::with_seed(0);
    let voting = Ensemble {
        targets: 3,
        trees: 9,
        has_vote_lists: true,
        ..Ensemble::BOOSTED
    };
    let doubles = Ensemble {
        element: ElementType::F64,
        ..voting
    };
    let ensembles = [Ensemble::BOOSTED, voting, doubles];
    let mut graphs = Vec::from(ensembles.map(|ensemble| ensemble.graph(&mut rng)));
    for (rows, len) in [(1, 12), (9, 7), (3, 74)] {
        graphs.extend(fourier::KINDS.map(|kind| fourier::transform(kind, rows, len)));
    }
    let program = |graph| Program::new(graph, &Options::default()).unwrap();
    graphs.into_iter().map(program).collect()
}

#[test]
fn so_do_trees_and_transforms() {
    for program in trees_and_transforms() {
        let arena = vec![0x3C; program.arena_bytes];
        for (_, call) in super::calls(&program) {
            on_every_level(|_| check_least_memory(call, &arena, &program.constants));
        }
    }
}

#[test]
fn damaged_trees_neither_hang_nor_leave_their_memory() {
    let mut rng = fastrand::Rng::with_seed(1);
    for program in &trees_and_transforms()[..3] {
        let (_, call) = super::calls(program)[0];
        let kernel = |memory: &mut Memory<'_>| super::calls::run(call, memory);
        let arena = vec![0x3C; program.arena_bytes];
        for _ in 0..50 {
            let mut constants = program.constants.clone();
            for _ in 0..20 {
                constants[rng.usize(..program.constants.len())] = rng.u8(..);
            }
            let [arena, constants] = [&arena, &constants].map(|bytes| Prefix {
                bytes,
                len: bytes.len(),
            });
            let [first, second] =
                [0, 0x7F].map(|outside| run_guarded(&kernel, arena, constants, outside));
            assert!(first == second, "{} reads past its memory", call.function);
        }
    }
}
