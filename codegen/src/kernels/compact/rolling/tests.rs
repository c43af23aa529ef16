//! Chains against the evaluator. The compiler's own calls are run directly, so a shape costs no build.

mod net;

use fastrand::Rng;
use nnbake_compiler::eval::evaluate;
use nnbake_compiler::ir::ElementType::{F32, I8, I16, U8};
use nnbake_compiler::{Optimize, Options};
use nnbake_runtime::kernels::compact::{self, mixed};
use nnbake_runtime::kernels::{self, Band, InBands, Memory, Place};

use self::net::{Net, POINTWISE, Window, random_input, same};
use super::{BandCode, Rolling};
use crate::descriptor::{Call, Descriptor};
use crate::program::{Action, Program};

impl Net {
    fn compile(&self, optimize: Optimize) -> Program {
        let mut options = Options::default();
        options.target = Some("thumbv7m-none-eabi".to_owned());
        options.optimize = Some(optimize);
        Program::new(self.graph(), &options).unwrap()
    }

    /// Compiles it for size, and checks its output.
    fn check(&self) -> Program {
        let program = self.compile(Optimize::Size);
        let graph = self.graph();
        let input = random_input(&graph);
        let expected = evaluate(&graph, &[&input]).unwrap();
        let expected = expected[0].bytes();

        let mut words = vec![0xA5A5_A5A5_u32; program.arena_bytes / 4];
        let arena: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        arena[offset(&program.input_places)..][..input.len()].copy_from_slice(&input);
        let mut memory = Memory::new(arena, &program.constants, &[]);
        for step in &program.steps {
            match &step.action {
                Action::Kernel(call) => run(call, None, &mut memory),
                Action::Copies(copies) => {
                    copies.iter().for_each(|copy| run(copy, None, &mut memory))
                }
                other => panic!("a {} needs generated code", other.name()),
            }
        }
        let found = &arena[offset(&program.output_places)..][..expected.len()];
        assert!(found == expected, "{:?}", self.shapes);
        program
    }
}

fn offset(places: &[Place]) -> usize {
    let [Place::Arena(offset)] = *places else {
        panic!("{places:?} is not one place in the arena")
    };
    offset
}

/// Does what the printed call does, for a band or for the whole layer.
fn run(call: &Call, band: Option<&Band>, memory: &mut Memory<'_>) {
    fn layer<L: InBands + Descriptor>(call: &Call, band: Option<&Band>) -> L {
        let whole: &L = call.descriptor().unwrap();
        band.map_or(*whole, |band| whole.for_band(band))
    }
    match call.function {
        "compact::conv_i8" => compact::conv_i8(&layer(call, band), memory),
        "compact::depthwise_i8" => compact::depthwise_i8(&layer(call, band), memory),
        "compact::mixed::conv_8bit" => mixed::conv_8bit(&layer(call, band), memory),
        "compact::mixed::conv_i16" => mixed::conv_i16(&layer(call, band), memory),
        "compact::mixed::depthwise_u8" => mixed::depthwise_u8(&layer(call, band), memory),
        "compact::mixed::depthwise_i16" => mixed::depthwise_i16(&layer(call, band), memory),
        "compact::conv_f32" => compact::conv_f32(&layer(call, band), memory),
        "compact::depthwise_f32" => compact::depthwise_f32(&layer(call, band), memory),
        "compact::max_pool_i8" => compact::max_pool_i8(&layer(call, band), memory),
        "compact::add_8bit" => compact::add_8bit(&layer(call, band), memory),
        "copy_rows" => kernels::copy_rows(call.descriptor().unwrap(), memory),
        "flip_8bit" => kernels::flip_8bit(&layer(call, band), memory),
        "lookup_8bit" => kernels::lookup_8bit(&layer(call, band), memory),
        "roll_rows" => {
            let chain: &Rolling = call.descriptor().unwrap();
            let chain = kernels::Rolling {
                order: chain.order.borrowed(),
                line_buffers: &chain.line_buffers,
                compute: &|band, memory| match &chain.bands[band.link] {
                    BandCode::Call(call) => run(call, Some(band), memory),
                    BandCode::Loops(_) => panic!("a link needs generated code"),
                },
            };
            kernels::roll_rows(&chain, memory);
        }
        other => panic!("`{other}` is missing from this list"),
    }
}

/// The number of layers of each step.
fn step_lens(program: &Program) -> Vec<usize> {
    program
        .steps
        .iter()
        .map(|step| step.nodes().count())
        .collect()
}

#[test]
fn a_bottleneck_holds_neither_its_expansion_nor_a_copy_of_its_residual() {
    let mut net = Net::new(I8, [1, 48, 36, 8], 0);
    let program = net.bottleneck(32, same(3), true).check();
    assert_eq!(step_lens(&program), [3]);
    assert!(
        program.arena_bytes < 2 * 48 * 36 * 8,
        "{}",
        program.arena_bytes
    );
}

#[test]
fn only_the_steps_at_the_peak_are_chained() {
    let halving = Window {
        stride: 2,
        ..same(3)
    };
    let mut net = Net::new(I8, [1, 48, 48, 8], 0);
    net.bottleneck(32, halving, false)
        .bottleneck(12, same(3), true);
    assert!(step_lens(&net.check()).ends_with(&[1, 1, 1]));
    assert!(step_lens(&net.compile(Optimize::Size))[0] > 1);
    assert_eq!(step_lens(&net.compile(Optimize::Speed)), [1; 6]);
}

#[test]
fn weights_that_arrive_at_run_time_are_not_taken_for_an_image() {
    let [image, ones] = [8 * 3 * 600, 8].map(|len| vec![1; len]);
    let text = format!(
        "%weights: f32[8,3,3,1] = input
        %image: f32[8,3,600,1] = const values={image:?}
        %biases: f32[8] = const values={ones:?}
        %wide: f32[8,3,600,8] = conv %image, %weights, %biases pad=[[1,1],[1,1]] clamp=[0,inf]
        %ones: f32[1,1,1,8] = const values={ones:?}
        %bias: f32[1] = const values=[0]
        %y: f32[8,3,600,1] = conv %wide, %ones, %bias
        output %y"
    );
    let mut options = Options::default();
    options.target = Some("thumbv7m-none-eabi".to_owned());
    let program = Program::new(nnbake_compiler::ir::parse(&text).unwrap(), &options).unwrap();
    assert_eq!(step_lens(&program), [1; 2]);
}

#[test]
fn a_small_arena_is_left_as_it_is() {
    let mut net = Net::new(I8, [1, 24, 24, 8], 0);
    net.bottleneck(48, same(3), true);
    assert_eq!(step_lens(&net.compile(Optimize::Size)), [1; 3]);
}

#[test]
fn a_residual_may_join_in_the_middle_of_a_chain() {
    let mut net = Net::new(I8, [2, 40, 33, 13], 0);
    net.conv(None, same(3), Some(0))
        .conv(Some(4), same(3), None);
    assert_eq!(step_lens(&net.check()), [2]);
}

#[test]
fn a_sum_after_a_table_rolls_with_its_terms_in_either_order() {
    for terms in [[4, 0], [0, 4]] {
        let mut net = Net::new(I8, [2, 40, 33, 13], 0);
        net.bottleneck(24, same(3), false)
            .map(I8, "max(x0, x0 / 4)")
            .add(terms);
        let program = net.check();
        assert_eq!(step_lens(&program), [5]);
        assert!(program.arena_bytes < 3 * 40 * 33 * 13);
    }
}

#[test]
fn a_concatenation_lies_over_its_first_part() {
    for (first, channels) in [(1, 21 + 5), (0, 5 + 5)] {
        let mut net = Net::new(I8, [1, 20, 20, 5], 0);
        net.conv(Some(21), same(3), None).concat([first, 0]);
        let arena_bytes = net.check().arena_bytes;
        assert!(arena_bytes < 400 * (channels + 5) + 200, "{arena_bytes}");
    }
}

#[test]
fn an_input_of_u8_is_converted_in_place() {
    for formula in ["x0 - 128", "max(x0, 9) - 130"] {
        let mut net = Net::new(U8, [1, 20, 20, 3], 0);
        assert!(net.map(I8, formula).check().arena_bytes < 1300, "{formula}");
    }
}

#[test]
fn layers_of_other_types_roll_too() {
    for (element, rows) in [(U8, 72), (I16, 36), (F32, 18)] {
        let mut net = Net::new(element, [1, rows, 33, 4], 0);
        let program = net.bottleneck(24, same(3), element != I16).check();
        assert_eq!(program.steps.len(), 1, "{element:?}");
    }
}

#[test]
fn a_pool_follows_its_layer_row_by_row() {
    let mut net = Net::new(I8, [1, 61, 47, 3], 0);
    net.conv(Some(20), same(3), None).max_pool(3, 2);
    assert_eq!(step_lens(&net.check()), [2]);
}

#[test]
fn random_chains_match_the_evaluator() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let images = random.usize(1..=2);
        let channels = random.usize(1..=5);
        let shape = [
            images,
            random.usize(40..=60),
            random.usize(64..=80) / images,
            channels,
        ];
        let mut net = Net::new(I8, shape, seed);
        let expansion = random.usize(20..=27);
        if seed % 4 == 0 {
            net.bottleneck(expansion, same(3), true);
        } else {
            let window = Window {
                size: 2,
                padding: [random.usize(..2), 1],
                ..POINTWISE
            };
            net.conv(Some(expansion), window, None);
            if random.bool() {
                net.map(I8, "clamp(max(x0, x0 * 2) - 7, -128, 127)");
            }
            net.conv(None, Window::random(&mut random), None).conv(
                Some(random.usize(2..=7)),
                Window::random(&mut random),
                None,
            );
        }
        let program = net.check();
        assert!(step_lens(&program)[0] > 1, "seed {seed}: {:?}", net.shapes);
    }
}
