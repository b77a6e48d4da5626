//! Image files, sample for sample as TensorFlow reads and writes them. `images/record.py` made the files and results.

use std::path::Path;

use tfgraph_graph_ir::{Bytes, Code, DType, Node, Result, Tensor};

use crate::harness::{graph, run};

fn file(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/families/images").join(name)).unwrap()
}

/// Runs statements in which `file` has this content.
fn apply(source: &str, content: Vec<u8>) -> Result<Tensor> {
    let mut graph = graph(&format!(r#"file = Identity(""); {source}"#));
    let constant = graph[graph.find("file").unwrap()].inputs()[0].node;
    graph.redefine(constant, Node::constant("", Tensor::scalar(Bytes::from(content))));
    Ok(run(&graph)?.remove(0))
}

/// The shape, and a sum that weighs each sample by its place.
fn digest(mut output: Tensor) -> String {
    if output.dtype() == DType::String {
        output = Tensor::vector(output.item::<Bytes>().unwrap().to_vec());
    }
    let sum: i64 = output.to_i64s().unwrap().iter().zip(1..).map(|(sample, place)| sample * place).sum();
    format!("{:?} {sum}", output.shape())
}

#[test]
fn files_give_the_samples_that_tensorflow_gives() {
    let mut faults = Vec::new();
    for line in include_str!("images/recorded.txt").lines() {
        let (name, rest) = line.split_once(": ").unwrap();
        let (source, expected) = rest.split_once(" => ").unwrap();
        let got = apply(source, file(name));
        if got.clone().map_or_else(|error| error.code().to_string(), digest) != expected {
            faults.push(format!("{line}\n    got {:?}", got.map(digest)));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_recovered_jpeg_file_is_grey_where_it_is_cut_off() {
    let recovered = apply("DecodeJpeg(file) try_recover_truncated=true", file("cut.jpg")).unwrap();
    let whole = apply("DecodeJpeg(file)", file("420.jpg")).unwrap();
    assert_eq!(recovered.rows(0..14).unwrap(), whole.rows(0..14).unwrap());
    assert!(recovered.rows(33..37).unwrap().bytes().iter().all(|&sample| sample == 128));
}

#[test]
fn sampling_factors_that_the_library_misreads_are_refused() {
    for (name, component) in [("444.jpg", 1), ("cmyk.jpg", 0)] {
        let mut content = file(name);
        let frame = content.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
        content[frame + 11 + 3 * component] = 0x22;
        assert_eq!(apply("DecodeJpeg(file)", content).unwrap_err().code(), Code::Unimplemented, "{name}");
    }
}

#[test]
fn a_jpeg_header_cannot_ask_for_more_than_the_limits() {
    for (side, code) in [(60_000u16, Code::InvalidArgument), (4_000, Code::ResourceExhausted)] {
        let mut content = file("progressive.jpg");
        let frame = content.windows(2).position(|marker| marker == [0xff, 0xc2]).unwrap();
        content[frame + 5..][..4].copy_from_slice(side.to_be_bytes().repeat(2).as_slice());
        assert_eq!(apply("DecodeJpeg(file) ratio=8", content).unwrap_err().code(), code);
    }
}

#[test]
fn a_damaged_file_gives_pixels_or_an_error() {
    for name in ["420.jpg", "progressive.jpg", "cmyk.jpg", "lossy_alpha.webp", "animated.webp"] {
        let clean = file(name);
        for at in (0..clean.len().min(700)).step_by(3) {
            let mut flipped = clean.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [flipped, clean[..at].to_vec()] {
                match apply("DecodeImage(file) expand_animations=false", damaged) {
                    Ok(pixels) => assert_eq!(pixels.rank(), 3),
                    Err(error) => assert_ne!(error.code(), Code::Internal, "{name} at {at}: {error}"),
                }
            }
        }
    }
}
