//! The descriptors of the kernels over panels.

use nnbake_compiler::ir::Epilogue;
use nnbake_runtime::kernels::{Activation, FloatEpilogue, Grid, SumEpilogue};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, descriptor};
use crate::kernels::numbers::{float_clamp, residual_sum};

pub fn float_epilogue(
    epilogue: &Epilogue,
    residual: Option<Grid>,
    activation: Option<Activation>,
) -> FloatEpilogue {
    let residual_clamp = residual_sum(epilogue).map(|sum| float_clamp(sum.clamp));
    FloatEpilogue {
        clamp: float_clamp(epilogue.clamp),
        residual: residual.zip(residual_clamp),
        activation,
    }
}

descriptor!(Conv<E> { pixels, channels, input, output, taps, headers, panels, epilogue });
descriptor!(FloatEpilogue {
    clamp,
    residual,
    activation
});
descriptor!(ByteEpilogue {
    output,
    zero_point_panel,
    wide,
    residual
});

impl Descriptor for SumEpilogue {
    fn tokens(&self) -> TokenStream {
        quote!(SumEpilogue)
    }
}
