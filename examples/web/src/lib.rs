//! The model as WebAssembly. Numbers are its whole interface, so the page needs no generated glue.

use std::sync::Mutex;

nnbake::include_model!(mod digits = "../../fixtures/models/digits/model.tflite");

struct Reader {
    model: digits::Model,
    pixels: [f32; 64],
    chances: [f32; 10],
}

static READER: Mutex<Reader> =
    Mutex::new(Reader { model: digits::Model::new(), pixels: [0.0; 64], chances: [0.0; 10] });

/// Sets one of the 8 by 8 pixels, from 0 for paper to 1 for ink.
// SAFETY: nothing else in the module has this name.
#[unsafe(no_mangle)]
pub extern "C" fn set_pixel(index: usize, ink: f32) {
    READER.lock().unwrap().pixels[index] = ink;
}

/// Runs the model on the pixels.
// SAFETY: nothing else in the module has this name.
#[unsafe(no_mangle)]
pub extern "C" fn classify() {
    let Reader { model, pixels, chances } = &mut *READER.lock().unwrap();
    digits::INPUTS[0].quantize(pixels, model.input_mut()).expect("both have 64 pixels");
    digits::OUTPUTS[0].dequantize(model.run_in_place(), chances).expect("both have 10 digits");
}

/// How likely the last run found a digit.
// SAFETY: nothing else in the module has this name.
#[unsafe(no_mangle)]
pub extern "C" fn chance(digit: usize) -> f32 {
    READER.lock().unwrap().chances[digit]
}
