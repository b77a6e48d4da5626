//! What all commands have in common.

use crate::{DIGITS, SCALE, Scratch, command, json, outcome, tfgraph};

const COMMANDS: [&str; 10] =
    ["run", "optimize", "inspect", "freeze", "extract", "convert", "diff", "draw", "bench", "completions"];

#[test]
fn every_command_has_examples_and_completions() {
    let script = tfgraph(&["completions", "bash"]).unwrap();
    for name in COMMANDS {
        assert!(tfgraph(&[name, "--help"]).unwrap().contains(&format!("Examples:\n  tfgraph {name} ")), "{name}");
        assert!(script.contains(&format!("tfgraph,{name})")), "{name}");
    }
    assert_eq!(outcome(&["run"]).0, 2);
}

#[test]
fn a_near_name_is_suggested() {
    let scratch = Scratch::new();
    let out = scratch.path("out.pb");
    for (arguments, meant) in [
        (&["run", DIGITS, "--fetch", "digti"][..], "digit"),
        (&["run", DIGITS, "--feed", "imgae=1"], "image"),
        (&["run", SCALE, "--feed", "X=1"], "x"),
        (&["run", SCALE, "--signature", "serving-default"], "serving_default"),
        (&["inspect", "crates/tests/models/scale/variables"], SCALE),
        (&["inspect", SCALE, "--tag", "serv"], "serve"),
        (&["optimize", DIGITS, "-o", &out, "--passes", "arithmetics"], "arithmetic"),
    ] {
        let message = tfgraph(arguments).unwrap_err();
        assert!(message.contains(&format!("did you mean {meant:?}?")), "{message}");
    }
}

#[test]
fn another_kind_of_file_is_named_with_the_next_step() {
    let scratch = Scratch::new();
    let keras = [&b"PK\x03\x04"[..], &[0; 26], b"metadata.json"].concat();
    for (content, kind, step) in [
        (&keras[..], "a Keras model", "model.export"),
        (b"\x89HDF\r\n\x1a\n", "Keras HDF5", "model.export"),
        (b"\x1c\0\0\0TFL3", "TFLite", "SavedModel"),
        (b"\x08\x07\x3a\x00", "ONNX", "TensorFlow model"),
        (b"\x1f\x8b\x08", "gzip", "unpack"),
        (b"BZh91AY&SY", "bzip2", "unpack"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS", "git lfs pull"),
    ] {
        let message = tfgraph(&["inspect", &scratch.file("model.pb", content)]).unwrap_err();
        assert!(message.contains(kind) && message.contains(step), "{message}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for arguments in [&["convert", DIGITS, "--to", "text"][..], &["inspect", DIGITS], &["completions", "zsh"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
    }
}

#[test]
fn names_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    let name = "a\x1b[2J\u{9b}\u{202e}\nb";
    let graph = scratch.file("graph", format!("`{}` = Neg(1.0)", name.as_bytes().escape_ascii()));
    for arguments in [&["inspect", &graph][..], &["run", &graph, "-vv"], &["diff", &graph, DIGITS], &["draw", &graph]] {
        let (_, printed, reported) = outcome(arguments);
        assert!(printed.contains("[2J") && !printed.contains("\nb"), "{printed}");
        assert!(!(printed + &reported).contains(['\x1b', '\u{9b}', '\u{202e}']), "{arguments:?}");
    }
    assert_eq!(json(&tfgraph(&["run", &graph, "--json"]).unwrap())["results"][0]["name"], name);
}

#[test]
fn only_verbose_logs_the_passes() {
    let arguments = ["run", SCALE, "--feed", "x=f32[1,2]{10,100}", "-v"];
    assert_eq!(outcome(&arguments[..4]).2, "");
    assert!(outcome(&arguments).2.contains("constant-folding"));
}

#[test]
fn a_misleading_ending_is_warned_of() {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", "y = Neg(1.0)");
    for (arguments, fitting, misleading) in [
        (&["run", &graph, "-o"][..], "out.NPZ", "out.csv"),
        (&["convert", &graph, "-o"], "out.pb", "out.onnx"),
        (&["convert", &graph, "--to", "text", "-o"], "out.txt", "out.json"),
        (&["convert", SCALE, "-o"], "folder.v2", "folder.keras"),
        (&["optimize", &graph, "-o"], "out", "out.tflite"),
        (&["freeze", SCALE, "-o"], "out.pb", "out.h5"),
        (&["draw", &graph, "-o"], "out.dot", "out.json"),
        (&["bench", &graph, "--duration", "0", "--trace"], "out.json", "out.csv"),
    ] {
        for name in [fitting, misleading] {
            let (status, _, reported) = outcome(&[arguments, &[&scratch.path(name)]].concat());
            assert_eq!((status, reported.contains("whatever its ending says")), (0, name == misleading), "{name}");
        }
    }
}

#[test]
fn a_refused_file_names_the_flag_that_allows_it() {
    let (scratch, elsewhere) = (Scratch::new(), Scratch::new());
    let (folder, note) = (elsewhere.path(""), elsewhere.file("note", "text"));
    for (node, flag) in
        [(format!("ReadFile({note:?})"), "--allow-read"), (format!("WriteFile({note:?}, \"a\")"), "--allow-write")]
    {
        let graph = scratch.file("graph", format!("y = {node}"));
        let message = tfgraph(&["run", &graph, "--fetch", "y"]).unwrap_err();
        assert!(message.contains("PERMISSION_DENIED") && message.contains(flag), "{message}");
        tfgraph(&["run", &graph, "--fetch", "y", flag, &folder]).unwrap();
    }
    let (graph, out) = (scratch.file("graph", format!("y = ReadFile({note:?})")), scratch.path("out.pb"));
    assert!(tfgraph(&["optimize", &graph, "-o", &out, "--verify"]).unwrap_err().contains("--allow-read"));
    tfgraph(&["optimize", &graph, "-o", &out, "--verify", "--allow-read", &folder]).unwrap();
    tfgraph(&["freeze", &graph, "-o", &out, "--allow-read", &folder]).unwrap();
}

#[test]
fn an_unknown_op_in_a_function_is_blamed_on_its_own_node() {
    let scratch = Scratch::new();
    for result in ["reader:y:0", "culprit:out:0"] {
        let text = format!(
            r#"node {{ name: "call" op: "F" }}
            library {{ function {{
              signature {{ name: "F" output_arg {{ name: "r" type: DT_FLOAT }} }}
              node_def {{ name: "culprit" op: "Mystery" }}
              node_def {{ name: "other" op: "NoOp" }}
              {}
              ret {{ key: "r" value: "{result}" }}
            }} }}"#,
            if result.starts_with("reader") {
                r#"node_def { name: "reader" op: "Neg" input: "culprit:out:0" attr { key: "T" value { type: DT_FLOAT } } }"#
            } else {
                ""
            }
        );
        let graph = scratch.file("graph", text);
        for arguments in [&["run", &graph, "--fetch", "call"][..], &["run", &graph, "--fetch", "call", "--no-optimize"]]
        {
            let message = tfgraph(arguments).unwrap_err();
            assert!(message.contains(r#""culprit" (Mystery)"#) && message.contains(r#"function "F""#), "{message}");
            assert!(!message.contains("reader"), "{message}");
        }
    }
}
