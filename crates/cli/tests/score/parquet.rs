//! Parquet.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, Float32Array, Int64Array, ListArray, RecordBatch, StringArray, TimestampSecondArray};
use arrow_schema::DataType;
use arrow_select::concat::concat_batches;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;

use crate::Folder;

fn with_table(folder: Folder, batch: &RecordBatch, group_rows: usize) -> Folder {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    folder.with("in.parquet", writer.into_inner().unwrap())
}

fn table(folder: &Folder, name: &str) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.path(name)).unwrap()).unwrap();
    let schema = builder.schema().clone();
    concat_batches(&schema, &builder.build().unwrap().map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

fn pairs(count: usize, pair: impl Fn(f32) -> [f32; 2]) -> ArrayRef {
    Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(
        (0..count).map(|row| Some(pair(row as f32).map(Some))),
    ))
}

fn events(count: usize) -> RecordBatch {
    let ids = StringArray::from_iter((0..count).map(|row| (row != 1).then(|| format!("{row:03}"))));
    let times = TimestampSecondArray::from_iter_values(0..count as i64).with_timezone("Europe/Berlin");
    let columns: [(_, ArrayRef); 3] =
        [("id", Arc::new(ids)), ("x", pairs(count, |x| [x, 1.0])), ("at", Arc::new(times))];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn copied_columns_equal_those_that_are_encoded_again() {
    for count in [0, 1000] {
        let input = events(count);
        let folder = with_table(Folder::new(), &input, 333);
        folder.score("SCALE in.parquet -o copied.parquet --keep at,x,id --batch-size 16");
        folder.score("SCALE in.parquet -o encoded.parquet --keep at,x,id --bad-rows bad.csv");

        let copied = table(&folder, "copied.parquet");
        assert_eq!(copied, table(&folder, "encoded.parquet"));
        assert_eq!(copied.project(&[2, 1, 0]).unwrap().columns(), input.columns());
        assert_eq!(&copied["y"], &pairs(count, |x| [2.0 * x + 1.0, 4.0]));
    }
}

#[test]
fn outputs_too_large_to_hold_for_a_row_group_are_all_written() {
    const WIDTH: usize = 1024;
    let graph = format!("input x: f32[?,1]; y = Tile(x, [1, {WIDTH}])");
    let input =
        RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from_iter_values(0..1000)) as ArrayRef)]).unwrap();
    let folder = with_table(Folder::new().with("model", graph), &input, 10_000);
    folder.score("model in.parquet -o out.parquet --batch-size 32");

    let expected = Float32Array::from_iter_values((0..1000 * WIDTH).map(|at| (at / WIDTH) as f32));
    assert!(table(&folder, "out.parquet")["y"].as_list::<i32>().values().as_primitive::<Float32Type>() == &expected);
}

#[test]
fn typed_columns_become_text() {
    let folder = with_table(Folder::new(), &events(2), 10);
    let expected = "id,at,y\n000,1970-01-01T00:00:00Z,\"[1.0,4.0]\"\n,1970-01-01T00:00:01Z,\"[3.0,4.0]\"\n";
    assert_eq!(folder.score("SCALE in.parquet --to csv --drop x"), expected);
    let last = "{\"id\":null,\"x\":[1.0,1.0],\"at\":\"1970-01-01T00:00:01Z\",\"y\":[3.0,4.0]}\n";
    assert!(folder.score("SCALE in.parquet").ends_with(last));
}

#[test]
fn json_gets_the_types_that_hold_all_its_values() {
    let lines = "{\"x\":1,\"n\":9007199254740993,\"l\":[],\"m\":1}\n{\"x\":2.5,\"l\":[\"a\"],\"m\":\"b\"}\n";
    let folder = Folder::new().with("in.jsonl", lines);
    folder.score("model in.jsonl -o out.parquet");
    let stored = table(&folder, "out.parquet");
    assert_eq!(stored["x"].data_type(), &DataType::Float64);
    assert_eq!(&*stored["n"], &Int64Array::from(vec![Some(9007199254740993), None]));
    assert_eq!(stored["l"].data_type(), &DataType::new_list(DataType::Utf8, true));
    assert_eq!(&*stored["m"], &StringArray::from(vec!["1", "\"b\""]));
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let folder = with_table(Folder::new(), &events(100), 10);
    let whole = std::fs::read(folder.path("in.parquet")).unwrap();
    folder
        .with("in.parquet", &whole[..whole.len() / 2])
        .refuses("SCALE in.parquet -o out.csv", &["not a whole Parquet file"]);
}
