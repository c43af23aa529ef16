//! Attention, with its strides, masks and guards.

use std::cell::Cell;

use super::shapes::sample_interval;
use super::{check_floats, random_floats};

const HIDDEN: f32 = f32::NEG_INFINITY;

/// Counts of queries that go one by one, in a panel, and in both ways.
const QUERY_COUNTS: [usize; 3] = [2, 9, 19];

/// How the elements of each operand lie in memory.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Rows,
    Columns,
    /// The heads are the innermost axis, so neither stride of a matrix is 1.
    Interleaved,
}

/// Four heads, in two pairs that each share their keys and values.
struct Case {
    queries: usize,
    keys: usize,
    depth: usize,
    value_depth: usize,
    layout: Layout,
    query_axis: usize,
    /// The queries, keys and values, and perhaps a mask with one row, or one for each query.
    inputs: Vec<Vec<f32>>,
}

impl Case {
    fn new([queries, keys, depth, value_depth]: [usize; 4]) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let lens = [
            4 * queries * depth,
            2 * keys * depth,
            2 * keys * value_depth,
        ];
        Self {
            queries,
            keys,
            depth,
            value_depth,
            layout: Layout::Rows,
            query_axis: 2,
            inputs: lens.map(|len| random_floats(&mut random, len)).to_vec(),
        }
    }

    /// `element` takes a query and a key.
    fn masked(mut self, rows: usize, element: impl Fn(usize, usize) -> f32) -> Self {
        let mask = (0..rows * self.keys).map(|at| element(at / self.keys, at % self.keys));
        self.inputs.push(mask.collect());
        self
    }

    /// The strides along the pairs, within a pair, and along the rows and the columns.
    fn strides(&self, heads: usize, rows: usize, columns: usize) -> [usize; 4] {
        let [head, row, column] = match self.layout {
            Layout::Rows => [rows * columns, columns, 1],
            Layout::Columns => [rows * columns, 1, rows],
            Layout::Interleaved => [1, columns * heads, heads],
        };
        let within_pair = if heads == 4 { head } else { 0 };
        [heads / 2 * head, within_pair, row, column]
    }

    /// For the sweeps of masks and guards, of which a slow run takes a sample.
    #[track_caller]
    fn check(&self, attributes: &str) {
        thread_local!(static CASES: Cell<usize> = const { Cell::new(0) });

        if CASES
            .replace(CASES.get() + 1)
            .is_multiple_of(sample_interval())
        {
            self.check_always(attributes);
        }
    }

    #[track_caller]
    fn check_always(&self, attributes: &str) {
        let Self {
            queries,
            keys,
            depth,
            value_depth,
            query_axis,
            ..
        } = *self;
        let mut strides = vec![
            self.strides(4, queries, depth),
            self.strides(2, keys, depth),
            self.strides(2, keys, value_depth),
        ];
        if let Some(mask) = self.inputs.get(3) {
            strides.push([0, 0, if mask.len() == keys { 0 } else { keys }, 1]);
        }
        let mut shape = vec![2, 2, value_depth];
        shape.insert(query_axis, queries);

        let mut text = String::new();
        let names = &["%q", "%k", "%v", "%mask"][..self.inputs.len()];
        for (name, input) in names.iter().zip(&self.inputs) {
            text += &format!("{name}: f32[{}] = input\n", input.len());
        }
        text += &format!(
            "%y: f32{shape:?} = attention {} keys={keys} depth={depth} query_axis={query_axis} \
            strides={strides:?} scale=0.75 {attributes}\noutput %y",
            names.join(", ")
        );
        assert!(check_floats(&text, &self.inputs).starts_with("attention_f32"));
    }
}

#[test]
fn awkward_sizes_in_each_layout() {
    let sizes = [
        [1, 1, 1, 1],
        [1, 131, 64, 64],
        [3, 9, 37, 83],
        [16, 8, 16, 9],
        [21, 197, 17, 14],
        [135, 7, 3, 5],
        // A group has only one panel.
        [23, 3, 250, 262],
    ];
    let layouts = [Layout::Rows, Layout::Columns, Layout::Interleaved];
    // A sample has each size once, and all layouts between them.
    let layouts_per_size = layouts.len().div_ceil(sample_interval());
    for (index, size) in sizes.into_iter().enumerate() {
        for turn in index..index + layouts_per_size {
            let query_axis = turn % layouts.len();
            let case = Case {
                layout: layouts[query_axis],
                query_axis,
                ..Case::new(size)
            };
            case.check_always("");
        }
    }
}

#[test]
fn one_tensor_holds_all_three_operands() {
    let text = "%x: f32[18,96] = input
        %y: f32[18,2,16] = attention %x, %x, %x keys=18 depth=16 query_axis=0 \
        strides=[[16,96,1],[16,96,1],[16,96,1]] offsets=[0,32,64]
        output %y";
    check_floats(
        text,
        &[random_floats(&mut fastrand::Rng::with_seed(0), 18 * 96)],
    );
}

#[test]
fn a_causal_limit_at_any_shift() {
    for queries in QUERY_COUNTS {
        let case = Case::new([queries, 201, 16, 4]);
        for shift in [0, 186, 300] {
            case.check(&format!("causal={shift}"));
        }
        // The first query sees no key.
        for guard in ["None", "Hidden"] {
            case.check(&format!("causal=-1 guard={guard}"));
        }
    }
    Case::new([140, 140, 2, 2]).check("causal=0");
}

#[test]
fn later_blocks_have_far_greater_or_far_smaller_scores() {
    for queries in QUERY_COUNTS {
        for slope in [1.5, -1.5, 0.02] {
            Case::new([queries, 230, 16, 4])
                .masked(1, |_, key| slope * key as f32)
                .check("");
        }
    }
}

#[test]
fn a_mask_hides_leading_trailing_or_scattered_keys() {
    let patterns: [fn(usize, usize) -> bool; 4] = [
        |_, key| key >= 5,
        |_, key| key < 194,
        |query, key| key > 185 + query,
        |query, key| (query + key) % 3 == 0,
    ];
    for queries in QUERY_COUNTS {
        for is_hidden in patterns {
            for (rows, hidden) in [(1, f32::MIN), (queries, HIDDEN)] {
                let element = |query, key| if is_hidden(query, key) { hidden } else { 0.0 };
                Case::new([queries, 206, 16, 3])
                    .masked(rows, element)
                    .check("");
            }
        }
    }
}

#[test]
fn a_query_with_every_key_hidden() {
    for queries in QUERY_COUNTS {
        for hidden in [f32::MIN, HIDDEN] {
            let element = |query, key| {
                if query % 2 == 0 || key > 3 {
                    hidden
                } else {
                    0.0
                }
            };
            let case = Case::new([queries, 70, 16, 3]).masked(queries, element);
            for attributes in [
                "",
                "guard=Hidden",
                "guard=Nan",
                "saturates=true",
                "saturates=true causal=2",
            ] {
                case.check(attributes);
            }
        }
    }
}

#[test]
fn a_score_that_is_nan_or_infinite() {
    for queries in QUERY_COUNTS {
        for odd in [f32::NAN, f32::INFINITY] {
            let element = |query, key| if query % 2 == 0 && key == 4 { odd } else { 0.0 };
            let case = Case::new([queries, 7, 16, 3]).masked(queries, element);
            for attributes in [
                "",
                "guard=Hidden",
                "guard=Nan",
                "saturates=true",
                "causal=0",
            ] {
                case.check(attributes);
            }
        }
    }
}

#[test]
fn a_nan_reaches_only_the_results_that_depend_on_it() {
    for queries in QUERY_COUNTS {
        for operand in 0..3 {
            let mut case = Case::new([queries, 7, 17, 17]);
            case.inputs[operand][16] = f32::NAN;
            case.check("");
        }
    }
}
