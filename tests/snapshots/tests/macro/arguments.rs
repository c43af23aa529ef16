nnbake::include_model!("digits.tflite");
nnbake::include_model!(mod a = "digits.tflite", speed = 11);
nnbake::include_model!(mod b = "digits.tflite", signature = "x", signature = "y");
nnbake::include_model!(mod c = "digits.tflite", input_shapes = [[-1, 8, 8, 1]]);

fn main() {}
