use std::fs::read;

use crate::{DIGITS, SCALE, Scratch, outcome, root, tfgraph};

#[test]
fn a_graph_comes_back_from_each_form() {
    let scratch = Scratch::new();
    let [binary, text, compact, back] = ["a.pb", "a.pbtxt", "a.tfgraph", "back.pb"].map(|name| scratch.path(name));
    for path in [&binary, &text, &compact] {
        tfgraph(&["convert", DIGITS, "-o", path]).unwrap();
        assert_eq!(outcome(&["diff", DIGITS, path]).0, 0);
    }
    tfgraph(&["convert", &text, "-o", &back]).unwrap();
    assert!(read(back).unwrap() == read(binary).unwrap());
    assert!(read(text).unwrap().starts_with(b"node {"));
    assert!(tfgraph(&["convert", DIGITS]).unwrap().as_bytes() == read(compact).unwrap());
}

#[test]
fn a_saved_model_runs_from_its_text() {
    let scratch = Scratch::new();
    let text = scratch.path("text");
    assert_eq!(outcome(&["convert", SCALE, "-o", &text, "--to", "text"]), (0, String::new(), String::new()));
    assert!(read(scratch.path("text/saved_model.pbtxt")).unwrap().starts_with(b"saved_model_schema_version"));
    assert_eq!(tfgraph(&["run", &text, "--feed", "x=f32[1,2]{10,100}"]).unwrap(), "y = f32[1,2]{21.0, 301.0}\n");
}

#[test]
fn a_meta_graph_stays_one() {
    let scratch = Scratch::new();
    let text = "meta_info_def { tags: 'a' } graph_def { node { name: 'n' op: 'NoOp' } } saver_def { max_to_keep: 1 }";
    let meta = scratch.path("a.meta");
    tfgraph(&["convert", &scratch.file("a.pbtxt", text), "-o", &meta]).unwrap();
    assert!(tfgraph(&["convert", &meta, "--to", "text"]).unwrap().contains("max_to_keep: 1"));
}

#[test]
fn what_a_form_cannot_hold_is_named() {
    let scratch = Scratch::new();
    let warnings = |model: &str, form: &str| {
        let (status, _, reported) = outcome(&["convert", model, "--to", form, "-o", &scratch.path("out.pb")]);
        assert_eq!(status, 0, "{reported}");
        reported
    };
    assert!(warnings(SCALE, "compact").contains("without signatures"));
    assert!(warnings(SCALE, "binary").contains("without the SavedModel's variables"));

    let annotated = "node { name: 'n' op: 'NoOp' experimental_debug_info { original_node_names: 'm' } }";
    let annotated = scratch.file("annotated", annotated);
    assert!(warnings(&annotated, "compact").contains("debug information"));
    assert_eq!(warnings(&annotated, "text"), "");

    let misspelt = scratch.file("misspelt", "node { name: 'n' op: 'NoOp'\n devcie: '/cpu:0' }");
    assert!(warnings(&misspelt, "binary").contains("line 2, column 2: NodeDef has no field \"devcie\""));

    let field_99 = [0x98, 0x06, 0x01];
    let newer = scratch.file("newer", [&read(root().join(DIGITS)).unwrap()[..], &field_99].concat());
    assert!(warnings(&newer, "text").contains("field 99 of GraphDef"));
    assert_eq!(warnings(&newer, "binary"), "");
    assert!(read(scratch.path("out.pb")).unwrap().ends_with(&field_99));

    let payload = r"tensor { dtype: DT_FLOAT tensor_content: '\001\000\300\177' }";
    let payload = scratch
        .file("payload", format!("node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ {payload} }} }} }}"));
    assert!(warnings(&payload, "compact").contains("does not read back the same"));
}

#[test]
fn the_model_is_not_overwritten() {
    let scratch = Scratch::new();
    let model = scratch.file("model", "a = NoOp()");
    assert!(tfgraph(&["convert", &model, "-o", &model]).unwrap_err().contains("the model itself"));
    assert_eq!(read(model).unwrap(), b"a = NoOp()");
}
