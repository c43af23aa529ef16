//! Lookup tables and flips, dense and inside a border.

use fastrand::Rng;

use super::check_steps;

#[test]
fn every_byte_finds_its_entry() {
    let mut random = Rng::with_seed(0);
    let mut entries = Vec::from_iter(0..=255);
    random.shuffle(&mut entries);
    let functions = [
        ("pick(x1, 0, x0 + 128)", "%x, %t", "lookup_8bit"),
        ("x0 + 128", "%x", "flip_8bit"),
    ];
    for (formula, operands, dense_kernel) in functions {
        for (columns, channels) in [(21, 3), (32, 2), (43, 3)] {
            let map = format!(
                "%x: i8[2,3,{columns},{channels}] = input
                %t: u8[256] = const values={entries:?}
                %y: u8[2,3,{columns},{channels}] = map {operands} {{ {formula} }}"
            );
            let bytes = (0..6 * columns * channels).map(|index| (7 * index) as u8);
            let inputs = vec![bytes.collect()];
            let dense = format!("{map}\noutput %y");
            assert_eq!(check_steps(&dense, &inputs), [dense_kernel]);

            let bordered = format!(
                "{map}
                %z: u8[2,5,{},{channels}] = border %y pad=[[1,1],[2,1]] zero=9
                output %z",
                columns + 3
            );
            let kernel = match columns * channels {
                64.. => "lookup_images_8bit",
                _ => dense_kernel,
            };
            assert_eq!(check_steps(&bordered, &inputs), [kernel, "border"]);
        }
    }
}
