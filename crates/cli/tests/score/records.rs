//! TFRecord files of Examples.

use tfgraph_proto::feature::Kind;
use tfgraph_proto::{BytesList, Example, Feature, Features, FloatList, Message};

use crate::Folder;

const PARSING: &str = r#"input examples: str[?]
    parsed = ParseExampleV2(examples, str[0]{}, str[0]{}, ["x"], str[0]{}, f32[0]{}) num_sparse=0 sparse_types=[] ragged_value_types=[] ragged_split_types=[] dense_shapes=[shape[2]]
    y = Sum(parsed, 1)"#;

fn example(id: Option<&'static str>, x: &[f32]) -> Vec<u8> {
    let id = id.map(|id| ("id", Kind::BytesList(BytesList { value: vec![id.into()] })));
    let kinds = id.into_iter().chain([("x", Kind::FloatList(FloatList { value: x.into() }))]);
    let feature = kinds.map(|(name, kind)| (name.into(), Feature { kind: Some(kind) })).collect();
    Example { features: Some(Features { feature }) }.encode_to_vec()
}

fn framed(records: &[Vec<u8>]) -> Vec<u8> {
    let checked = |bytes: &[u8]| {
        [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    records
        .iter()
        .flat_map(|record| [checked(&(record.len() as u64).to_le_bytes()), checked(record)].concat())
        .collect()
}

#[test]
fn features_are_columns_for_any_model() {
    let records = framed(&[example(None, &[1.0, 2.0]), example(Some("007"), &[3.0, 4.0])]);
    let folder = Folder::new().with("model", PARSING).with("in.tfrecord", records);
    assert_eq!(folder.score("model in.tfrecord --to csv"), "id,x,y\n,\"[1.0,2.0]\",3.0\n007,\"[3.0,4.0]\",7.0\n");
    assert_eq!(
        folder.score("SCALE in.tfrecord --keep id"),
        "{\"id\":null,\"y\":[3.0,7.0]}\n{\"id\":\"007\",\"y\":[7.0,13.0]}\n"
    );
    assert_eq!(folder.with("in.csv", "a,b\n1,2\n").score("model in.csv --feed x=a,b"), "a,b,y\n1,2,3.0\n");
}

#[test]
fn damage_is_reported_by_record() {
    let good = example(None, &[1.0, 2.0]);
    let whole = framed(&[good.clone(), good.clone()]);
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    let cases: [(&[u8], &str); 5] = [
        (&whole[..whole.len() - 1], "record 2: the file ends within it"),
        (&flipped, "record 2: its checksum is wrong"),
        (b"a file of some other kind", "no TFRecord file"),
        (&framed(&[good.clone(), b"\xff".into()]), "row 2: it is not a serialized tf.Example"),
        (&framed(&[good, example(None, &[1.0])]), "row 2: the model fails on it"),
    ];
    for (content, expected) in cases {
        Folder::new()
            .with("model", PARSING)
            .with("in.tfrecord", content)
            .refuses("model in.tfrecord -o out.csv", &[expected]);
    }
}
