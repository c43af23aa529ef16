//! The model as WebAssembly, and its `GpuModel` on the browser's WebGPU.

use std::sync::Mutex;

use nnbake::WaitType;
use wasm_bindgen::prelude::*;

nnbake::include_model!(mod digits = "../../fixtures/models/digits/model.tflite", gpu = true);

static MODEL: Mutex<digits::Model> = Mutex::new(digits::Model::new());

/// From 8 by 8 pixels, 0 for paper and 1 for ink, to how likely each digit is.
#[wasm_bindgen]
pub fn classify(pixels: &[f32]) -> Result<Vec<f32>, JsError> {
    chances(MODEL.lock()?.run(&quantized(pixels)?))
}

#[wasm_bindgen]
pub struct GpuReader(digits::GpuModel);

#[wasm_bindgen]
impl GpuReader {
    /// A browser cannot block, so every wait is an `await`.
    pub async fn open() -> Result<GpuReader, JsError> {
        let mut model = digits::GpuModel::new_async().await?;
        // A first run waits for the shaders to be compiled, and nobody needs its outputs.
        model.set_wait_type(WaitType::DoNotWait)?;
        model.submit(&[0; 64])?.await?;
        Ok(Self(model))
    }

    /// As `classify`, on the GPU.
    pub async fn classify(&mut self, pixels: &[f32]) -> Result<Vec<f32>, JsError> {
        chances(self.0.run_async(&quantized(pixels)?).await?)
    }
}

fn quantized(pixels: &[f32]) -> Result<[i8; 64], JsError> {
    let mut input = [0; 64];
    digits::INPUTS[0].quantize(pixels, &mut input)?;
    Ok(input)
}

fn chances(scores: &[i8; 10]) -> Result<Vec<f32>, JsError> {
    let mut chances = vec![0.0; 10];
    digits::OUTPUTS[0].dequantize(scores, &mut chances)?;
    Ok(chances)
}
