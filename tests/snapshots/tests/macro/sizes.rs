nnbake::include_model!(mod digits = "digits.tflite");

fn main() {
    let mut model = digits::Model::new();
    let _: &[i8; 12] = model.run(&[0; 64]);
}
