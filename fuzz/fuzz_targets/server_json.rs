#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tfgraph_fuzz::attempt(input, tfgraph_fuzz::requests::check));
