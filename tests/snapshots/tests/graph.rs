//! The graph after each kind of pass.

use nnbake_codegen::legalize::{MAP_LIMITS, legalize};
use nnbake_codegen::target::KernelFamily;
use nnbake_compiler::ir::{Detail, ElementType, Graph, parse, print};
use nnbake_compiler::{Options, import, passes};
use nnbake_snapshot_tests::snapshot;

fn optimized(mut graph: Graph) -> Graph {
    passes::optimize(&mut graph, MAP_LIMITS).unwrap();
    graph
}

fn after_passes(text: &str) -> String {
    print(&optimized(parse(text).unwrap()), Detail::Full)
}

fn lowered(folder: &str) -> String {
    let path = format!("../../fixtures/{folder}/model.tflite");
    let mut graph = optimized(import::read(path.as_ref(), &Options::default()).unwrap());
    legalize(
        &mut graph,
        KernelFamily::Vector {
            bytes: ElementType::U8,
        },
    )
    .unwrap();
    // The converter's names run to hundreds of characters.
    print(&graph, Detail::Outline)
        .lines()
        .map(|line| line.split(" name=").next().unwrap().to_owned() + "\n")
        .collect()
}

#[test]
fn constants_fold_and_dead_code_goes() {
    snapshot!(after_passes(
        "%x: f32[2] = input
        %unused: f32[2] = input
        %stored: i8[2] q(0.5, 1) = const values=[3, -5]
        %real: f32[2] = map %stored { float(x0 - 1) * 0.5 }
        %dead: f32[2] = softmax %x
        %y: f32[2] = map %x, %real { x0 + x1 }
        output %y"
    ));
}

const LAYER: &str = "%x: f32[1,2] = input
    %w: f32[2,2] = const values=[1, 2, 3, 4]
    %b: f32[2] = const values=[0, 0]
    %layer: f32[1,2] = matmul %x, %w, %b
    %relu: f32[1,2] = map %layer { clamp(x0, 0, inf) }
    %sum: f32[1,2] = map %relu, %x { x0 + x1 }
    %relu6: f32[1,2] = map %sum { clamp(x0, 0, 6) }
    output %relu6";

#[test]
fn activations_and_a_residual_fuse() {
    snapshot!(after_passes(LAYER));
}

#[test]
fn a_value_that_is_read_again_does_not_fuse() {
    snapshot!(after_passes(&format!("{LAYER}\noutput %layer")));
}

#[test]
fn padding_folds_into_a_convolution() {
    snapshot!(after_passes(
        "%x: f32[1,2,2,1] = input
        %w: f32[1,2,2,1] = const values=[1, 2, 3, 4]
        %b: f32[1] = const values=[0]
        %padded: f32[1,3,4,1] = border %x pad=[[1,0],[1,1]]
        %y: f32[1,3,3,1] = conv %padded, %w, %b pad=[[0,1],[0,0]]
        output %y"
    ));
}

#[test]
fn duplicates_merge_and_then_maps_fuse() {
    snapshot!(after_passes(
        "%x: f32[2] = input
        %half: f32[] = const values=[0.5]
        %first: f32[2] = softmax %x
        %second: f32[2] = softmax %x
        %scaled: f32[2] = map %first, %half { x0 * x1 }
        %squashed: f32[2] = map %scaled { tanh(x0) }
        %y: f32[2] = map %squashed, %second { x0 - x1 }
        output %y"
    ));
}

fn for_vectors(text: &str) -> String {
    let mut graph = parse(text).unwrap();
    legalize(
        &mut graph,
        KernelFamily::Vector {
            bytes: ElementType::U8,
        },
    )
    .unwrap();
    print(&graph, Detail::Full)
}

#[test]
fn denormal_weights_go_unless_there_are_no_others() {
    let layer = |weights| {
        LAYER
            .replace("1, 2, 3, 4", weights)
            .split("%relu")
            .next()
            .unwrap()
            .to_owned()
            + "output %layer"
    };
    let kept = ["1, 1e-40, 0, -1e-44", "1e-38, 1e-40, 0, 0"]
        .map(|weights| for_vectors(&layer(weights)).contains("e-40"));
    assert_eq!(kept, [false, true]);
}

#[test]
fn sums_are_narrowed_only_if_they_cannot_overflow() {
    let is_narrowed = |depth: usize| {
        let weights = vec![-128; depth];
        let layer = format!(
            "%x: i16[1,{depth}] = input
            %w: i8[1,{depth}] = const values={weights:?}
            %b: i64[1] = const values=[7]
            %y: i64[1,1] = matmul %x, %w, %b
            output %y"
        );
        for_vectors(&layer).contains("i32[1,1] = matmul")
    };
    assert_eq!([511, 512].map(is_narrowed), [true, false]);
}

#[test]
fn space_to_batch_becomes_dilation() {
    snapshot!(
        lowered("models/space_to_batch_int8") + "\n" + &lowered("zoo/dilated_sequence_litert")
    );
}

#[test]
fn residual_int8_for_the_cpu() {
    snapshot!(lowered("models/residual_int8"));
}

#[test]
fn separable_f32_for_the_cpu() {
    snapshot!(lowered("models/separable_f32"));
}
