nnbake::include_model!(mod a = "truncated.tflite");
nnbake::include_model!(mod b = ".");
nnbake::include_model!(mod c = "digits.tflite", signature = "train");

fn main() {}
