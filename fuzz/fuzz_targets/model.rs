#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| drop(nnbake_fuzz::model(file)));
