//! Transposes, and concatenations along an inner axis.

use fastrand::Rng;
use nnbake_compiler::ir::dense_strides;

use super::{check_steps, random_tensor};

/// `statements` make `%y`, whose shape is `images`. The result is those inside a border.
fn in_border(statements: &str, element: &str, images: [usize; 4]) -> String {
    let [count, rows, columns, channels] = images;
    let bordered = [count, rows + 1, columns + 3, channels];
    format!("{statements}\n%z: {element}{bordered:?} = border %y pad=[[1,0],[1,2]]\noutput %z")
}

#[test]
fn transposes_around_the_edges_of_tiles_and_blocks() {
    let mut random = Rng::with_seed(0);
    for (element, kernel, shape, axes) in [
        ("f32", "transpose_32bit", [1, 1, 8, 8], [0, 1, 3, 2]),
        ("f32", "transpose_32bit", [2, 17, 2, 9], [0, 2, 3, 1]),
        ("f32", "transpose_32bit", [2, 11, 3, 35], [2, 3, 0, 1]),
        ("f32", "transpose_32bit", [9, 2, 3, 10], [3, 2, 1, 0]),
        ("i8", "transpose_8bit", [1, 1, 16, 16], [0, 1, 3, 2]),
        ("u8", "transpose_8bit", [2, 19, 2, 33], [0, 2, 3, 1]),
        ("i8", "transpose_8bit", [1, 65, 1, 70], [0, 2, 3, 1]),
    ] {
        let result = axes.map(|axis| shape[axis]);
        let strides = axes.map(|axis| dense_strides(&shape)[axis]);
        let len = shape.iter().product::<usize>() + 5;
        let view = format!(
            "%x: {element}[{len}] = input
            %y: {element}{result:?} = view %x strides={strides:?} offset=5"
        );
        let inputs = vec![random_tensor(&mut random, element, len)];
        assert_eq!(
            check_steps(&format!("{view}\noutput %y"), &inputs),
            [kernel]
        );
        let bordered = in_border(&view, element, result);
        assert_eq!(check_steps(&bordered, &inputs), [kernel, "border"]);
    }
}

#[test]
fn concatenations_of_runs_of_every_kind_of_length() {
    let mut random = Rng::with_seed(0);
    let lengths = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 33, 64, 65, 128, 129];
    let mut text = String::new();
    let mut parts = Vec::new();
    let mut inputs = Vec::new();
    for len in lengths {
        text += &format!("%x{len}: u8[2,2,13,{len}] = input\n");
        parts.push(format!("%x{len}"));
        inputs.push(random_tensor(&mut random, "u8", 2 * 2 * 13 * len));
    }
    let shape = [2, 2, 13, lengths.iter().sum::<usize>() + 3];
    text += &format!(
        "%repeated: u8[1,1,1,3] = const values=[4,5,6]
        %y: u8{shape:?} = concat {}, %repeated axis=3",
        parts.join(", ")
    );
    let dense = format!("{text}\noutput %y");
    assert_eq!(check_steps(&dense, &inputs), ["concat"]);
    let bordered = in_border(&text, "u8", shape);
    assert_eq!(check_steps(&bordered, &inputs), ["concat", "border"]);
}

#[test]
fn a_part_may_lie_inside_a_border_or_span_several_axes() {
    let mut random = Rng::with_seed(0);
    let inputs = vec![random_tensor(&mut random, "f32", 2 * 3 * 8 * 8)];
    let from_border = "%x: f32[2,3,8,8] = input
        %t: f32[2,3,8,8] = view %x strides=[192,64,1,8]
        %b: f32[2,3,10,8] = border %t pad=[[0,0],[1,1]]
        %c: f32[2,3,8,16] = concat %t, %x axis=3
        %r: f32[2,3,16,8] = reshape %c
        %y: f32[2,3,26,8] = concat %r, %b axis=2
        output %y";
    assert_eq!(
        check_steps(from_border, &inputs),
        ["transpose_32bit", "border", "concat", "concat"]
    );
}
