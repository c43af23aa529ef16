//! The epilogues of the kernels over panels.

use nnbake_compiler::ir::Epilogue;
use nnbake_runtime::kernels::{Activation, FloatEpilogue, FloatResidual, Grid, SumEpilogue};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, descriptor};
use crate::kernels::numbers::{float_clamp, residual_sum};

pub fn float_epilogue(
    epilogue: &Epilogue,
    residual: Option<Grid>,
    activation: Option<Activation>,
) -> FloatEpilogue {
    let residual = residual.zip(residual_sum(epilogue));
    FloatEpilogue {
        clamp: float_clamp(epilogue.clamp),
        residual: residual.map(|(grid, sum)| FloatResidual {
            grid,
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
descriptor!(FloatResidual { grid, clamp });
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
