//! The epilogues of the kernels over panels.

use nnbake_compiler::ir::Epilogue;
use nnbake_runtime::kernels::{Activation, FloatEpilogue, FloatResidual, Grid, SumEpilogue};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, descriptor};
use crate::kernels::numbers::{float_clamp, residual_sum};

/// A `residual` comes with the elements of each of its pixels.
pub fn float_epilogue(
    epilogue: &Epilogue,
    residual: Option<(Grid, usize)>,
    activation: Option<Activation>,
) -> FloatEpilogue {
    let residual = residual.zip(residual_sum(epilogue));
    FloatEpilogue {
        clamp: float_clamp(epilogue.clamp),
        residual: residual.map(|((grid, channels), sum)| FloatResidual {
            grid,
            channels,
            clamp: float_clamp(sum.clamp),
        }),
        activation,
    }
}

descriptor!(FloatEpilogue {
    clamp,
    residual,
    activation
});
descriptor!(FloatResidual {
    grid,
    channels,
    clamp
});
descriptor!(ByteEpilogue {
    output,
    has_zero_point_panel,
    sums_are_wide,
    residual
});
descriptor!(ByteResidual { grid, sum });

impl Descriptor for SumEpilogue {
    fn tokens(&self) -> TokenStream {
        quote!(SumEpilogue)
    }
}
