//! Rows that cannot be scored.

use crate::Folder;

const MIXED: &str = "id,x\r\n\"a\r\nb\",1\r\n\r\nc,abc\r\nd,2,3\r\ne,4\r\n";

#[test]
fn a_bad_cell_is_named_and_the_old_output_stays() {
    let folder = Folder::new().with("in.csv", MIXED.replace("2,3", "2")).with("out.csv", "old");
    folder.refuses(
        "model in.csv -o out.csv",
        &["in.csv: row 2 (line 5): column \"x\": \"abc\" is not a number", "--bad-rows"],
    );
    assert_eq!(folder.read("out.csv"), "old");

    let late = Folder::new().with("in.jsonl", "{\"x\":1}\n".repeat(3000) + "{\"x\":[true]");
    late.refuses("model in.jsonl -o out.parquet", &["row 3001 (line 3001): it is not one whole JSON object"]);
}

#[test]
fn bad_rows_are_set_aside_whole() {
    let folder = Folder::new().with("in.csv", MIXED);
    let summary: serde_json::Value =
        folder.score("model in.csv -o out.csv --bad-rows bad.jsonl --json").parse().unwrap();
    assert_eq!([&summary["rows"], &summary["bad_rows"]], [2, 2]);
    assert_eq!(folder.read("out.csv"), "id,x,y\n\"a\r\nb\",1,2.0\ne,4,8.0\n");

    let bad: Vec<serde_json::Value> = folder.read("bad.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    let error = "column \"x\": \"abc\" is not a number";
    assert_eq!(bad[0], serde_json::json!({"id": "c", "x": "abc", "row": 2, "error": error, "unparsed": null}));
    assert!(bad.len() == 2 && bad[1]["row"] == 3 && bad[1]["unparsed"] == "d,2,3", "{bad:?}");
}

#[test]
fn setting_rows_aside_hides_no_total_failure_and_replaces_no_input() {
    let folder = Folder::new().with("in.csv", "x\na\nb\n");
    folder.refuses("model in.csv -o out.csv --bad-rows bad.csv", &["none of its 2 rows"]);
    folder.refuses("model in.csv -o out.csv --bad-rows ./in.csv", &["is the input"]);
}
