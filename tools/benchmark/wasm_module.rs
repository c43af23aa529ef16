// The module that benchmark_wasm.py times. That script defines `network` and `INPUTS` before it.

use nnbake::RawModel;

/// A model, and room for its outputs.
pub struct Instance {
    model: Box<network::Model>,
    outputs: Vec<&'static mut [u8]>,
}

#[unsafe(no_mangle)]
pub extern "C" fn create() -> Box<Instance> {
    let buffer = |output: &nnbake::TensorInfo| vec![0; output.byte_len()].leak();
    Box::new(Instance {
        model: network::Model::boxed(),
        outputs: network::OUTPUTS.iter().map(buffer).collect(),
    })
}

/// Copies the inputs in and the outputs out, as the peer does.
#[unsafe(no_mangle)]
pub extern "C" fn run(instance: &mut Instance) {
    let Instance { model, outputs } = instance;
    model.run_raw(INPUTS, outputs).unwrap();
}
