//! The inputs that `bench` and `optimize --verify` make up.

use serde_json::json;

use crate::{COLOURS, Scratch, json, outcome};

/// The exit status and the report on standard error, which both commands must agree on but for the sizes.
fn bench(graph: &str) -> (i32, String) {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", graph);
    let (status, _, reported) = outcome(&["bench", &graph, "--duration", "0"]);
    let (verified, _, also_reported) = outcome(&["optimize", &graph, "-o", &scratch.path("out.pb"), "--verify"]);
    for part in ["made up", "--feed"] {
        assert_eq!((verified, also_reported.contains(part)), (status, reported.contains(part)), "{also_reported}");
    }
    (status, reported)
}

#[test]
fn a_text_model_gets_words() {
    let graph = r#"input text: str[?]; words = StringSplitV2(text, " "); y = GatherV2(words:1, 9, 0)"#;
    assert_eq!(bench(graph), (0, "made up text: str[1], English sentences\n".into()));

    let (_, printed, _) = outcome(&["bench", COLOURS, "--duration", "0", "--batch", "3", "--json"]);
    let expected = json!([{"name": "word", "dtype": "str", "shape": [3], "content": "English sentences"}]);
    assert_eq!(json(&printed)["made_up"], expected);
}

#[test]
fn a_string_gets_what_its_decoder_reads() {
    let example = r#"y = ParseExampleV2(bytes, str[0]{}, str[0]{}, ["age", "scores", "photo"], str[0]{}, i64[0]{}, f32[0]{}, str[0]{})
        num_sparse=0 sparse_types=[] ragged_value_types=[] ragged_split_types=[] dense_shapes=[shape[1], shape[2,3], shape[]]"#;
    let example = format!("{}; pixels = DecodePng(y:2)", example.replace('\n', ""));
    for (decoder, content) in [
        ("y = StringToNumber(bytes)", "digits"),
        ("y = DecodeJpeg(bytes)", "JPEG"),
        ("plain = DecodeBase64(bytes); y = DecodeJpeg(plain)", "Base64"),
        ("y = DecodeWav(bytes)", "WAV"),
        (r#"y = DecodeCSV(bytes, f32[0]{}, i32[0]{}) field_delim=";""#, "CSV"),
        (&example, "Example"),
        ("function F(a: str) -> (b: u8) { p = DecodePng(a); return b = p }\n y = F(bytes)", "PNG"),
    ] {
        let (status, reported) = bench(&format!("input bytes: str\n {decoder}"));
        assert!(status == 0 && reported.contains(content), "{decoder}: {reported}");
    }
}

#[test]
fn other_sizes_are_tried_until_the_model_takes_them() {
    assert_eq!(bench("input ids: i32[?,?]; y = Neg(ids)"), (0, "made up ids: i32[1,32]\n".into()));
    assert_eq!(bench("input x: f32[?,?]; y = GatherV2(x, 100, 1)"), (0, "made up x: f32[1,224]\n".into()));
}

#[test]
fn a_feed_is_asked_for_if_nothing_fits() {
    let (status, reported) = bench("input x: f32[?]; y = Reshape(x, [7, 3])");
    assert!(status == 1 && reported.contains("--feed x=VALUE") && reported.contains("made up x: f32[1]"), "{reported}");
    let (status, reported) = bench("input x: f32; y = Neg(x)");
    assert!(status == 1 && reported.contains("its rank is unknown; give one with --feed x=VALUE"), "{reported}");
}
