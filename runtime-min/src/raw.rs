use crate::{Error, TensorInfo};

/// Any compiled model, seen as bytes in and bytes out: for test harnesses, FFI and choosing a
/// model at run time.
///
/// ```
/// # use nnbake_runtime::{Error, RawModel};
/// fn first_output(model: &mut dyn RawModel, input: &[u8]) -> Result<Vec<u8>, Error> {
///     let mut output = vec![0; model.outputs()[0].byte_len()];
///     model.run_raw(&[input], &mut [&mut output])?;
///     Ok(output)
/// }
/// ```
pub trait RawModel {
    /// The model's inputs, in the order of its graph.
    fn inputs(&self) -> &'static [TensorInfo];

    /// The model's outputs, in the order of its graph.
    fn outputs(&self) -> &'static [TensorInfo];

    /// Runs the model. Tensors are little-endian and row-major, and need no alignment.
    ///
    /// # Errors
    ///
    /// If the number of inputs or outputs, or the length of one, is not the model's.
    fn run_raw(&mut self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<(), Error>;

    /// Returns whatever the model carries from run to run to its initial value.
    fn reset(&mut self);
}
