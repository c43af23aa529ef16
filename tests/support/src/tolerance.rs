use nnbake_compiler::ir::{Data, ElementType, Graph};

use crate::Tensors;

/// How far outputs may be from the expected ones.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// For integers.
    pub steps: f64,
    /// For floats, as a share of the tensor's largest magnitude.
    pub relative: f64,
}

impl Tolerance {
    /// The numerical contract.
    pub const CONTRACT: Self = Self {
        steps: 0.0,
        relative: 1e-4,
    };

    /// Equal values, where any NaN equals any other.
    pub const EXACT: Self = Self {
        steps: 0.0,
        relative: 0.0,
    };

    /// Panics, naming `what`, unless each of the graph's outputs is close enough.
    #[track_caller]
    pub fn check(self, graph: &Graph, found: &Tensors, expected: &Tensors, what: &str) {
        assert_eq!(found.len(), graph.outputs().len(), "{what}");
        let mut faults = Vec::new();
        for (index, (name, value)) in graph.outputs().into_iter().enumerate() {
            let element = graph.ty(value).element;
            if let Err(fault) = self.compare(element, &found[index], &expected[index]) {
                faults.push(format!("output {index} {name:?}: {fault}"));
            }
        }
        assert!(faults.is_empty(), "{what}: {}", faults.join("\n"));
    }

    /// The error describes the first element that is too far off.
    fn compare(self, element: ElementType, found: &[u8], expected: &[u8]) -> Result<(), String> {
        if found.len() != expected.len() {
            return Err(format!(
                "{} bytes, expected {}",
                found.len(),
                expected.len()
            ));
        }
        // An `f64` would hide the last bits.
        if element.signed() == ElementType::I64 && found != expected {
            return Err("the integers differ".to_owned());
        }
        let found = numbers(element, found);
        let expected = numbers(element, expected);
        let limit = if element == ElementType::F32 {
            self.relative * largest_unsaturated(&expected)
        } else {
            self.steps
        };
        for (index, (found, expected)) in found.into_iter().zip(expected).enumerate() {
            let is_same = found == expected || (found.is_nan() && expected.is_nan());
            let is_close = (found - expected).abs() <= limit;
            if !is_same && !is_close {
                return Err(format!("element {index} is {found}, expected {expected}"));
            }
        }
        Ok(())
    }
}

fn numbers(element: ElementType, bytes: &[u8]) -> Vec<f64> {
    let data = Data::new(bytes);
    if element == ElementType::U32 {
        return data.elements::<u32>().iter().map(|&n| n.into()).collect();
    }
    let scalars = data.scalars(element.signed());
    scalars.into_iter().map(f64::from).collect()
}

/// The largest magnitude below `f32::MAX`. A limit relative to a saturated value would allow
/// anything.
fn largest_unsaturated(values: &[f64]) -> f64 {
    let magnitudes = values.iter().map(|value| value.abs());
    magnitudes
        .filter(|&magnitude| magnitude < f32::MAX.into())
        .fold(0.0, f64::max)
}
