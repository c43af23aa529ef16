use core::fmt;

/// Why a call failed. It has written no output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum Error {
    /// The model takes `expected` inputs.
    #[non_exhaustive]
    InputCount { expected: usize, found: usize },
    /// The model gives `expected` outputs.
    #[non_exhaustive]
    OutputCount { expected: usize, found: usize },
    /// Input `index` has `expected` bytes.
    #[non_exhaustive]
    InputLength {
        index: usize,
        expected: usize,
        found: usize,
    },
    /// Output `index` has `expected` bytes.
    #[non_exhaustive]
    OutputLength {
        index: usize,
        expected: usize,
        found: usize,
    },
    /// The tensor has `expected` elements.
    #[non_exhaustive]
    ElementCount { expected: usize, found: usize },
    /// The tensor does not hold that integer type with one scale and zero point.
    NotQuantizedAs(crate::ElementType),
    /// The `operator` of the named `layer` could not work with the values that it was given.
    #[non_exhaustive]
    Operator {
        operator: &'static str,
        layer: &'static str,
        reason: &'static str,
    },
    /// The dimension `name` takes every `step`th size from `least` to `greatest`.
    #[non_exhaustive]
    Dimension {
        name: &'static str,
        found: usize,
        least: usize,
        greatest: usize,
        step: usize,
    },
    /// The model's state has the size `expected` for the dimension `name`, until a reset.
    #[non_exhaustive]
    StateSize {
        name: &'static str,
        expected: usize,
        found: usize,
    },
    /// The model's weights have `expected` bytes.
    #[non_exhaustive]
    WeightsLength { expected: usize, found: usize },
    /// The weights do not start at a multiple of 8 bytes.
    MisalignedWeights,
    /// The weights are damaged, or come from another model, target, option or version of nnbake.
    WrongWeights,
    /// The model needs `expected` bytes of scratch.
    #[non_exhaustive]
    ScratchLength { expected: usize, found: usize },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::InputCount { expected, found } => {
                write!(f, "expected {expected} inputs, found {found}")
            }
            Self::OutputCount { expected, found } => {
                write!(f, "expected {expected} outputs, found {found}")
            }
            Self::InputLength {
                index,
                expected,
                found,
            } => {
                write!(f, "input {index} has {found} bytes, expected {expected}")
            }
            Self::OutputLength {
                index,
                expected,
                found,
            } => {
                write!(f, "output {index} has {found} bytes, expected {expected}")
            }
            Self::ElementCount { expected, found } => {
                write!(f, "expected {expected} elements, found {found}")
            }
            Self::NotQuantizedAs(element) => {
                write!(
                    f,
                    "the tensor does not hold {element} with one scale and zero point"
                )
            }
            Self::Operator {
                operator,
                layer,
                reason,
            } => write!(f, "{operator} {layer:?}: {reason}"),
            Self::Dimension {
                name,
                found,
                least,
                greatest,
                step,
            } => {
                write!(
                    f,
                    "the dimension {name:?} is {found}, expected {least} to {greatest}"
                )?;
                if step > 1 {
                    write!(f, " in steps of {step}")?;
                }
                Ok(())
            }
            Self::StateSize {
                name,
                expected,
                found,
            } => {
                write!(
                    f,
                    "the dimension {name:?} is {found}, but {expected} in the state; reset the model first"
                )
            }
            Self::WeightsLength { expected, found } => {
                write!(f, "the weights have {found} bytes, expected {expected}")
            }
            Self::ScratchLength { expected, found } => {
                write!(
                    f,
                    "the scratch has {found} bytes, expected at least {expected}"
                )
            }
            Self::MisalignedWeights => f.write_str("the weights are not aligned to 8 bytes"),
            Self::WrongWeights => {
                f.write_str("the weights are not those that this code was compiled with")
            }
        }
    }
}

impl core::error::Error for Error {}
