//! Fourier transforms of each kind, over lengths around every radix.

use fastrand::Rng;
use nnbake_compiler::ir::{Data, Fourier, Graph, parse};
use nnbake_test_support::evaluate;

use super::{check, random_floats};

pub const KINDS: [Fourier; 4] = [
    kind(false, false),
    kind(false, true),
    kind(true, false),
    kind(true, true),
];

const fn kind(is_inverse: bool, is_real: bool) -> Fourier {
    Fourier {
        is_inverse,
        is_real,
    }
}

pub fn transform(kind: Fourier, rows: usize, len: usize) -> Graph {
    let [read, written] = kind.row_shapes(len).map(|row| [vec![rows], row].concat());
    let Fourier {
        is_inverse,
        is_real,
    } = kind;
    let text = format!(
        "%x: f32{read:?} = input
        %y: f32{written:?} = fourier %x inverse={is_inverse} real={is_real}
        output %y"
    );
    parse(&text).unwrap()
}

fn random_input(rng: &mut Rng, graph: &Graph) -> Vec<f32> {
    random_floats(rng, graph.ty(graph.input_values()[0]).count())
}

#[test]
fn every_kind_and_length_matches_the_evaluator() {
    let mut rng = Rng::with_seed(0);
    let lengths = (1..=40).chain([49, 62, 64, 74, 105, 111, 128, 148, 257, 400, 512]);
    for len in lengths.step_by(super::shapes::sample_interval()) {
        for kind in KINDS {
            // One row, and some on both sides of a vector's worth.
            let rows = [1, 3, 8, 9][rng.usize(..4)];
            let graph = transform(kind, rows, len);
            let input = Data::new(&random_input(&mut rng, &graph)).bytes().to_vec();
            let call = check(&graph, &vec![input], &format!("{rows} of {len}, {kind:?}"));
            assert_eq!(call.starts_with("fourier_lanes_f32"), rows > 1, "{call}");
        }
    }
}

#[test]
fn a_nan_spreads_over_its_own_row_and_no_other() {
    let mut rng = Rng::with_seed(1);
    for len in [7, 12, 37] {
        let graph = transform(kind(false, false), 5, len);
        let mut input = random_input(&mut rng, &graph);
        input[4 * len + 2..][..2].fill(f32::NAN);
        let inputs = vec![Data::new(&input).bytes().to_vec()];
        let expected = Data::new(&evaluate(&graph, &inputs)[0]);
        let nans = expected.elements::<f32>().iter().filter(|x| x.is_nan());
        assert_eq!(nans.count(), 2 * len);
        check(&graph, &inputs, &format!("a NaN among {len}"));
    }
}
