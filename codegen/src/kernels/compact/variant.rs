//! A tuned integer kernel has a variant for each core and each width of weights.

use crate::kernels::kernel::Site;
use crate::target::KernelFamily;

#[derive(Clone, Copy)]
pub struct Variant {
    pub has_dsp: bool,
    pub has_nibbles: bool,
}

impl Variant {
    pub fn new(site: &Site<'_, '_>, has_nibbles: bool) -> Self {
        Self {
            has_dsp: site.target.kernels == KernelFamily::Compact { has_dsp: true },
            has_nibbles,
        }
    }
}

/// Calls a variant of a kernel of some module. Those with the DSP instructions are compiled only for a
/// Cortex-M, so `call!` checks just the plain one.
macro_rules! call_variant {
    ($variant:expr, $($module:ident)::+, $kernel:ident($descriptor:expr)) => {{
        let mut call = $crate::descriptor::call!($($module)::+::$kernel($descriptor));
        call.function = match ($variant.has_dsp, $variant.has_nibbles) {
            (false, false) => call.function,
            (false, true) => concat!($(stringify!($module), "::",)+ "nibbles::", stringify!($kernel)),
            (true, false) => concat!($(stringify!($module), "::",)+ "dsp::", stringify!($kernel)),
            (true, true) => concat!($(stringify!($module), "::",)+ "dsp::nibbles::", stringify!($kernel)),
        };
        call
    }};
}

pub(super) use call_variant;
