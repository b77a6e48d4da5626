//! Scoring batches with small graphs.

use std::sync::Arc;

use arrow_array::types::{Float32Type, Int32Type};
use arrow_array::{
    ArrayRef, BinaryArray, Decimal128Array, DictionaryArray, Float32Array, Float64Array, Int64Array, ListArray,
    RecordBatch, StringArray,
};
use arrow_cast::display::array_value_to_string;
use tfgraph_session::{Graph, RunOptions, SavedModel, SessionOptions};
use tfgraph_tables::{Failure, Options, Remedy, Scorer};

fn texts(cells: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(cells.to_vec()))
}

fn integers(cells: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(cells.to_vec()))
}

fn lists(cells: &[&[f32]]) -> ArrayRef {
    let rows = cells.iter().map(|cell| Some(cell.iter().copied().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(rows))
}

fn owned(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.into()).collect()
}

/// The header and the rows, with `|` between cells, and then the reasons for bad rows.
fn score_with(
    graph: &str,
    columns: &[(&str, ArrayRef)],
    set: impl FnOnce(&mut Options),
) -> Result<Vec<String>, Failure> {
    let model = SavedModel::start(graph.parse::<Graph>()?.into(), SessionOptions::default())?;
    let batch = RecordBatch::try_from_iter(columns.iter().cloned())?;
    let mut options = Options::default();
    set(&mut options);
    let scorer = Scorer::new(Arc::new(model), batch.schema(), &options)?;
    let scored = scorer.run(&batch, &RunOptions::default())?;
    let result = scorer.join(&batch, &scored.outputs)?;

    let mut lines = vec![result.schema().fields().iter().map(|field| &**field.name()).collect::<Vec<_>>().join("|")];
    for row in 0..result.num_rows() {
        let cells = result.columns().iter().map(|column| array_value_to_string(column, row).unwrap());
        lines.push(cells.collect::<Vec<_>>().join("|"));
    }
    lines.extend(scored.bad_rows.iter().map(|bad| format!("{}: {}", bad.row.unwrap(), bad.error.message())));
    Ok(lines)
}

/// The outputs alone.
fn outputs(graph: &str, columns: &[(&str, ArrayRef)]) -> Vec<String> {
    score_with(graph, columns, |options| options.keep = Some(Vec::new())).unwrap().split_off(1)
}

fn refusal(graph: &str, columns: &[(&str, ArrayRef)]) -> String {
    score_with(graph, columns, |_| {}).unwrap_err().error.message().into()
}

fn identity(input: &str) -> String {
    format!("input x: {input}; y = Identity(x)")
}

#[test]
fn cells_take_the_dtype_of_their_input() {
    let decimals = Decimal128Array::from(vec![150, -200]).with_precision_and_scale(5, 2).unwrap();
    let words: DictionaryArray<Int32Type> = ["b", "a"].into_iter().collect();
    let cases: [(&str, ArrayRef, [&str; 2]); 10] = [
        ("f32[?]", texts(&[" 1.5 ", "-inf"]), ["1.5", "-inf"]),
        ("f32[?]", Arc::new(decimals), ["1.5", "-2.0"]),
        ("i64[?]", texts(&["9007199254740993", "+007.00"]), ["9007199254740993", "7"]),
        ("u64[?]", texts(&["18446744073709551615", "0"]), ["18446744073709551615", "0"]),
        ("i8[?]", Arc::new(Float64Array::from(vec![-128.0, 3.0])), ["-128", "3"]),
        ("bool[?]", texts(&["TRUE", "0"]), ["true", "false"]),
        ("bf16[?]", integers(&[1, 256]), ["1.0", "256.0"]),
        ("c64[?]", integers(&[1, 2]), ["[1.0, 0.0]", "[2.0, 0.0]"]),
        ("str[?]", integers(&[7, -1]), ["7", "-1"]),
        ("str[?]", Arc::new(words), ["b", "a"]),
    ];
    for (input, column, expected) in cases {
        assert_eq!(outputs(&identity(input), &[("x", column)]), expected, "{input}");
    }
}

#[test]
fn a_conversion_that_would_lose_the_value_is_refused() {
    let cases: [(&str, ArrayRef, &str); 11] = [
        ("f32[?]", texts(&["abc"]), r#""abc" is not a number"#),
        ("f32[?]", texts(&[""]), "the value is missing"),
        ("f32[?]", Arc::new(Float32Array::from(vec![None])), "the value is missing"),
        ("f32[?]", Arc::new(Float64Array::from(vec![1e300])), "1e300 is outside the range of f32"),
        ("f64[?]", texts(&["1e999"]), r#""1e999" is outside the range of f64"#),
        ("i64[?]", texts(&["1.2E+11"]), r#""1.2E+11" is not a whole number in plain digits"#),
        ("i32[?]", Arc::new(Float64Array::from(vec![1.5])), "1.5 is not a whole number"),
        ("u8[?]", integers(&[256]), "256 is outside the range of u8"),
        ("bool[?]", integers(&[2]), "2 is neither true nor false"),
        ("f32[?,2]", texts(&["[1, null]"]), r#""[1, null]" is a list whose item 2 is missing"#),
        ("f32[?,2]", lists(&[&[1.0]]), r#"[1.0] has one value, which does not fit a row of input "x" (f32[?,2])"#),
    ];
    for (input, column, expected) in cases {
        assert_eq!(refusal(&identity(input), &[("x", column)]), format!("column \"x\": {expected}"));
    }
}

#[test]
fn a_decimal_comma_is_never_guessed() {
    let columns = [("x", texts(&["1,5"]))];
    assert_eq!(score_with(&identity("f32[?]"), &columns, |_| {}).unwrap_err().remedy, Some(Remedy::DecimalComma));
    let with_commas = |columns: &[_]| score_with(&identity("f32[?]"), columns, |options| options.decimal_comma = true);
    assert_eq!(with_commas(&columns).unwrap()[1], "1,5|1.5");
    assert!(with_commas(&[("x", texts(&["1.234"]))]).unwrap_err().error.message().contains("thousands"));
}

#[test]
fn lists_fill_the_shape_of_a_row() {
    assert_eq!(
        outputs(&identity("f32[?,2,2]"), &[("x", lists(&[&[1.0, 2.0, 3.0, 4.0]]))]),
        ["[[1.0, 2.0], [3.0, 4.0]]"]
    );
    assert_eq!(outputs(&identity("i32[?,2,1,1]"), &[("x", texts(&["[[1],[2]]"]))]), ["[[[1]], [[2]]]"]);
    assert_eq!(outputs(&identity("i32[?,1]"), &[("x", texts(&["5", "[6]"]))]), ["5", "6"]);
    assert_eq!(outputs(&identity("str[?,2]"), &[("x", texts(&[r#"["a", "b"]"#]))]), ["[a, b]"]);
    assert_eq!(outputs(&identity("str[?]"), &[("x", texts(&["[CLS] a", ""]))]), ["[CLS] a", ""]);
    assert!(refusal(&identity("i32[?,2,3]"), &[("x", texts(&["[[1,2],[3,4],[5,6]]"]))]).contains("has shape [3,2]"));
    assert!(refusal(&identity("i32[?,?,?]"), &[("x", texts(&["[[1,2],[3]]"]))]).contains("differ in length"));
}

#[test]
fn lists_of_different_lengths_are_not_padded() {
    let column = lists(&[&[2.0, 4.0], &[9.0], &[1.0, 2.0], &[1.0, 2.0, 6.0]]);
    assert_eq!(outputs("input x: f32[?,?]; y = Mean(x, 1)", &[("x", column)]), ["3.0", "9.0", "1.5", "3.0"]);
}

#[test]
fn columns_are_gathered_renamed_and_chosen() {
    let columns = [("Id", texts(&["007"])), ("p 1", integers(&[1])), ("p 2", texts(&["2"])), ("q", integers(&[3]))];
    for items in [&["p_1", "P-2", "q"][..], &["p*", "q"], &["p 1..q"]] {
        let lines = score_with(&identity("i32[?,3]"), &columns, |options| {
            options.inputs = vec![("x".into(), owned(items))];
            options.outputs = vec![("y".into(), "all".into())];
            options.keep = Some(owned(&["q", "*"]));
            options.drop = owned(&["p*"]);
        });
        assert_eq!(lines.unwrap(), ["q|Id|all", "3|007|[1, 2, 3]"]);
    }
}

#[test]
fn a_table_that_does_not_suit_the_model_is_refused() {
    let graph = "input width: f32[?]; y = Neg(width)";
    let one = || integers(&[1]);
    assert!(refusal(graph, &[("widht", one())]).ends_with(r#"the table has "widht"; did you mean "widht"?"#));
    assert!(refusal(graph, &[("Width", one()), ("WIDTH", one())]).contains("ambiguous"));
    assert_eq!(outputs(graph, &[("Width", one()), ("width", integers(&[2]))]), ["-2.0"]);
    assert_eq!(refusal(graph, &[("width", one()), ("y", one())]), r#"output "y" would make a second column "y""#);
    let misspelt = score_with(graph, &[("w", one())], |options| options.inputs = vec![("with".into(), owned(&["w"]))]);
    assert!(misspelt.unwrap_err().error.message().starts_with(r#"there is no input "with""#));
}

#[test]
fn bad_rows_are_found_in_cells_and_in_runs() {
    let graph = "input id: i32[?]; y = GatherV2([10, 20, 30], id, 0)";
    let columns = [("id", texts(&["0", "x", "2", "7", "1"]))];
    let lines =
        score_with(graph, &columns, |options| (options.allows_bad_rows, options.batch_size) = (true, Some(3))).unwrap();
    assert_eq!(lines[..7], ["id|y", "0|10", "x|", "2|30", "7|", "1|20", r#"1: column "id": "x" is not a number"#]);
    assert!(lines[7].starts_with("3: the model fails on it") && lines.len() == 8, "{lines:?}");
    assert_eq!(score_with(graph, &[("id", integers(&[0, 1, 9, 2]))], |_| {}).unwrap_err().row, Some(2));
}

#[test]
fn a_model_without_an_open_batch_still_gives_each_row_its_own_result() {
    let pairs = || [("x", lists(&[&[1.0, 2.0], &[3.0, 4.0], &[5.0, 6.0]]))];
    let sums = ["3.0", "7.0", "11.0"];
    assert_eq!(outputs("input x: f32[2,2]; y = Sum(x, 1)", &pairs()), sums);
    assert_eq!(outputs("input x: f32[1,2]; y = Sum(x, 1)", &pairs()), sums);
    assert_eq!(outputs("input x: f32[2]; y = Sum(x, 0)", &pairs()), sums);
    assert_eq!(outputs("input x: f32[?,2]; y = Sum(x, [0, 1])", &pairs()), sums);
    assert_eq!(outputs("input x: f32[?]; y = Sum(x, 0)", &pairs()), sums);
    assert_eq!(outputs("input x: f32; y = Sum(x, 1)", &pairs()), sums);
    assert_eq!(outputs("input x: i32[]; y = Range(0, x, 1)", &[("x", integers(&[1, 2]))]), ["[0]", "[0, 1]"]);
    assert!(refusal("input x: f32[?,2]; y = Reshape(x, [-1])", &pairs()).contains("is f32[6] for 3 rows"));
}

#[test]
fn string_outputs_are_text_unless_bytes_are_asked_for() {
    let columns = [("x", Arc::new(BinaryArray::from(vec![&b"\xff"[..]])) as ArrayRef)];
    assert_eq!(score_with(&identity("str[?]"), &columns, |_| {}).unwrap_err().remedy, Some(Remedy::BinaryOutputs));
    assert_eq!(score_with(&identity("str[?]"), &columns, |options| options.binary_outputs = true).unwrap()[1], "ff|ff");
}

/// `age` is required, `town` has a default, and `sizes` is a list of any length.
const EXAMPLES: &str = r#"
    function Parse(records: str, no_default: i64) -> (age: i64, town: str, sizes: f32) {
        parsed = ParseExampleV2(records, str[0]{}, str[0]{}, ["age", "sizes", "town"], str[0]{}, no_default, 0.0, "none") Tdense=[i64, f32, str] num_sparse=0 sparse_types=[] ragged_value_types=[] ragged_split_types=[] dense_shapes=[shape[], shape[?], shape[]]
        total = Sum(parsed:dense_values:1, 1) T=f32 Tidx=i32
        return age = parsed:dense_values:0
        return town = parsed:dense_values:2
        return sizes = total
    }
    input examples: str[?]
    results = Parse(examples, i64[0]{})
    a = Reshape(results:0, [-1]); t = Reshape(results:1, [-1]); s = Reshape(results:2, [-1])"#;

#[test]
fn examples_are_made_from_columns() {
    let columns = [
        ("AGE", texts(&["-3", "", "40"])),
        ("place", texts(&["Bonn", "Ulm", ""])),
        ("sizes", texts(&["[1, 2.5]", "[]", ""])),
    ];
    let lines = score_with(EXAMPLES, &columns, |options| {
        options.inputs = vec![("town".into(), owned(&["place"]))];
        options.keep = Some(Vec::new());
        (options.empty_is_missing, options.allows_bad_rows) = (true, true);
    });
    assert_eq!(
        lines.unwrap(),
        ["a|t|s", "-3|Bonn|3.5", "||", "40|none|0.0", r#"1: column "AGE": the value is missing"#]
    );
    assert_eq!(outputs(EXAMPLES, &[("age", integers(&[5]))]), ["5|none|0.0"]);
    assert!(refusal(EXAMPLES, &columns[1..]).contains(r#"feature "age", which the model requires"#));
}
