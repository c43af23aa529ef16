//! The custom options of a signal operator.

use std::ops::RangeInclusive;

use crate::error::{ensure, ensure_supported};
use crate::extension::{Constant, Setting};
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::flexbuffer;
use crate::{Error, Result};

/// The option in which the converter repeats the type of the first input.
pub(super) const TYPE: &str = "T";

/// Of values and bytes of names. It is low because all operators of a file may share their options.
const MAX_ITEMS: usize = 256;

pub(super) struct Settings(Vec<Setting>);

impl Settings {
    /// Refuses an option that is not among the `known`.
    pub fn read(cx: &OperatorContext<'_, '_>, known: &[&str]) -> Result<Self> {
        let settings = Self(flexbuffer::settings_within(
            cx.operator.custom_options,
            MAX_ITEMS,
        )?);
        for (name, _) in &settings.0 {
            ensure_supported!(
                known.contains(&name.as_str()),
                "its option {name:?} is not implemented"
            );
        }
        if let (Some(stated), Some(input)) = (settings.get(TYPE), cx.input_info(0)?) {
            ensure!(
                *stated == Constant::Int(input.type_code.into()),
                "its option {TYPE:?} is {stated}, which is not the code of {}",
                input.type_name()
            );
        }
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> Option<&Constant> {
        let (_, value) = self.0.iter().find(|(own, _)| own == name)?;
        Some(value)
    }

    pub fn integer(&self, name: &str, range: RangeInclusive<i32>) -> Result<i32> {
        let Some(value) = self.get(name) else {
            return Err(Error::new(format!("its option {name:?} is missing")));
        };
        let integer = match *value {
            Constant::Int(integer) => i32::try_from(integer).ok(),
            Constant::Bool(flag) => Some(flag.into()),
            _ => None,
        };
        integer.filter(|it| range.contains(it)).ok_or_else(|| {
            let (least, greatest) = range.into_inner();
            Error::new(format!(
                "its option {name:?} must be an integer from {least} to {greatest}, not {value}"
            ))
        })
    }

    /// No count is above the number of elements that a tensor can have.
    pub fn count(&self, name: &str, range: RangeInclusive<usize>) -> Result<usize> {
        let [least, greatest] = [range.start(), range.end()].map(|&end| end.min(1 << 30) as i32);
        Ok(self.integer(name, least..=greatest)? as usize)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.integer(name, 0..=1)? != 0)
    }
}
