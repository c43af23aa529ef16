//! Attention, normalizations, and the `i64` of tokens and masks.

use nnbake_compiler::ir::parse;
use nnbake_gpu_tests::device;
use nnbake_shaders::GpuProgram;

use crate::{check, check_text, noise};

fn kernels(program: &GpuProgram) -> Vec<&str> {
    let names = program
        .shaders
        .iter()
        .map(|info| info.name.rsplit_once('_').unwrap().0);
    names.collect()
}

fn normalization(rows: usize, len: usize, attributes: &str) -> String {
    format!(
        "%x: f32[{rows},{len}] = input
        %factors: f32[{len}] = input
        %offsets: f32[{len}] = input
        %y: f32[{rows},{len}] = norm %x, %factors, %offsets epsilon=1e-12 {attributes}
        %z: f32[{rows},{len}] = map %y {{ x0 * 3.0 }}
        output %z"
    )
}

#[test]
fn a_normalization_is_one_dispatch() {
    let Some(device) = device() else { return };
    for (rows, len) in [(1, 3), (5, 64), (3, 130), (2, 40_000)] {
        for attributes in ["", "centred=false"] {
            let program = check_text(&device, &normalization(rows, len, attributes));
            assert_eq!(kernels(&program), ["norm"]);
        }
    }
}

#[test]
fn a_row_that_varies_little_is_normalized_accurately() {
    let Some(device) = device() else { return };
    let graph = parse(&normalization(4, 300, "")).unwrap();
    let mut inputs = noise(&graph);
    let rows = inputs[0]
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes);
    inputs[0] = rows
        .flat_map(|x| (x * 0.01 + 1000.0).to_le_bytes())
        .collect();
    check(&device, &graph, &inputs, "a large mean");
}

/// Two heads that share their keys, with a mask.
fn attention([queries, keys, depth, value_depth]: [usize; 4], attributes: &str) -> String {
    let [query_head, value_head] = [queries * depth, keys * value_depth];
    let strides = format!(
        "[[{query_head},{depth},1],[0,{depth},1],[{value_head},{value_depth},1],[0,{keys},1]]"
    );
    format!(
        "%q: f32[2,{queries},{depth}] = input
        %k: f32[{keys},{depth}] = input
        %v: f32[2,{keys},{value_depth}] = input
        %m: f32[{queries},{keys}] = input
        %y: f32[{queries},2,{value_depth}] = attention %q, %k, %v, %m keys={keys} depth={depth} query_axis=0 \
            strides={strides} scale=0.25 {attributes}
        output %y"
    )
}

#[test]
fn attention_is_one_dispatch_around_the_edges_of_its_tiles() {
    let Some(device) = device() else { return };
    for (shape, attributes) in [
        ([1, 1, 1, 1], ""),
        ([17, 33, 8, 12], "saturates=true"),
        ([5, 100, 7, 5], "causal=40"),
        ([40, 40, 32, 32], "causal=0"),
        ([9, 31, 128, 132], "causal=-3 guard=Hidden"),
        ([2, 20, 256, 256], ""),
    ] {
        let program = check_text(&device, &attention(shape, attributes));
        assert_eq!(kernels(&program), ["attention"]);
    }
}

#[test]
fn attention_takes_masks_that_hide_keys_or_whole_queries() {
    let Some(device) = device() else { return };
    for (hidden, attributes) in [
        (f32::MIN, ""),
        (f32::NEG_INFINITY, "saturates=true"),
        (f32::NEG_INFINITY, "guard=Hidden"),
        (f32::NAN, "guard=Nan"),
    ] {
        let graph = parse(&attention([4, 70, 8, 8], attributes)).unwrap();
        let mut inputs = noise(&graph);
        // All of the first query's keys, and more than a block of the second's.
        inputs[3][..4 * 110].copy_from_slice(&hidden.to_le_bytes().repeat(110));
        check(&device, &graph, &inputs, &format!("{hidden} {attributes}"));
    }
}

#[test]
fn maps_of_i64_are_exact() {
    let Some(device) = device() else { return };
    let text = "%a: i64[13,1] = input
        %b: i64[13] = input
        %sum: i64[13,13] = map %a, %b { x0 + x1 }
        %difference: i64[13,13] = map %a, %b { select(less(x0, x1), x0 - x1, x0 * x1) }
        %extremes: i64[13,13] = map %a, %b { min(x0, x1) - max(clamp(x0, -5000000000, 7), x1) }
        %flags: i32[13,13] = map %a, %b { equal(x0, x1) + 2 * less_equal(x0, x1) }
        %narrow: i32[13] = map %b { int(x0) }
        %wide: i64[13] = map %narrow { wide(x0) }
        %real: f32[13] = map %b { log(abs(float(x0)) + 1.0) }
        %reversed: i64[13] = view %b offset=12 strides=[-1]
        output %sum
        output %difference
        output %extremes
        output %flags
        output %narrow
        output %wide
        output %real
        output %reversed";
    let (word, sign) = (1_i64 << 32, 1_i64 << 31);
    let magnitudes = [
        1,
        sign,
        sign + 1,
        word - 1,
        word * 77 + 12_345,
        i64::MAX - 1,
    ];
    let mut numbers = Vec::from_iter(magnitudes.into_iter().flat_map(|number| [number, -number]));
    numbers.push(0);
    let bytes = bytemuck::cast_slice(&numbers).to_vec();
    check(&device, &parse(text).unwrap(), &vec![bytes; 2], "i64");
}
