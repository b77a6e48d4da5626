use super::{MAX_DEPTH, parse, print};
use crate::{GraphDef, Message, TensorProto};

fn normalized(message: &str, text: &str) -> String {
    print(message, &parse(message, text).unwrap()).unwrap()
}

fn fault(text: &str) -> String {
    parse("GraphDef", text).unwrap_err().to_string()
}

const GRAPH: &str = r#"node {
  name: "a\303\251\n\"\'"
  op: "Const"
  input: "b"
  input: "^c"
  attr {
    key: "T"
    value {
      type: DT_FLOAT
    }
  }
  attr {
    key: "axis"
    value {
      i: -1
    }
  }
  attr {
    key: "empty"
    value {
    }
  }
}
versions {
  producer: 27
}
"#;

#[test]
fn printed_form_survives_parsing_and_prost() {
    let graph = GraphDef::decode(&parse("GraphDef", GRAPH).unwrap()[..]).unwrap();
    assert_eq!(graph.node[0].name, "aé\n\"'");
    assert_eq!(print("GraphDef", &graph.encode_to_vec()).unwrap(), GRAPH);
}

#[test]
fn other_spellings_mean_the_same() {
    let text = "\u{feff}# a { comment\r\nversions: < producer: 0x1b >\r\n\
        node: [{ name: '\\x61' \"\\u00e9\\n\\\"'\"; op: 'Const', input: ['b', '^c'] input: []\r\n\
        future { x: [1, -inf] y: 'z' [a.b/c.d] {} } 12: 3\r\n\
        attr [{ key: 'empty' value {} }, { value { i: - 01 } key: 'axis' }, { key: 'T' value { type: 1 } }] }] # end";
    assert_eq!(normalized("GraphDef", text), GRAPH);
}

#[test]
fn floats_print_as_percent_g() {
    let text =
        "float_val: [1, .5f, 1e-5, 0.001, 100000, 1e6, 0.333333333, -0, -inf, NaN, 1e39] double_val: [0.1, 1e300]";
    let values: Vec<_> =
        normalized("TensorProto", text).lines().map(|line| line.split(' ').nth(1).unwrap().to_owned()).collect();
    assert_eq!(values.join(" "), "1 0.5 1e-05 0.001 100000 1e+06 0.333333343 -0 -inf nan inf 0.1 1e+300");
}

#[test]
fn every_byte_and_many_floats_round_trip() {
    let floats = (0..20_000u32).map(|i| f32::from_bits(i.wrapping_mul(2_654_435_761))).filter(|value| !value.is_nan());
    let tensor = TensorProto {
        tensor_content: (0..=255).collect(),
        float_val: floats.collect(),
        uint64_val: vec![u64::MAX],
        int64_val: vec![i64::MIN],
        ..Default::default()
    };
    let text = print("TensorProto", &tensor.encode_to_vec()).unwrap();
    assert_eq!(TensorProto::decode(&parse("TensorProto", &text).unwrap()[..]).unwrap(), tensor);
}

#[test]
fn faults_give_line_and_column() {
    assert_eq!(fault("node {\n  op = 'A' }"), "line 2, column 6: expected \":\", found \"=\"");
    assert_eq!(fault("node { op: 'A"), "line 1, column 12: the string is still open at the end of the file");
    assert_eq!(fault("node { op: 'A'"), "line 1, column 15: expected \"}\", found the end of the file");
    assert_eq!(fault("node { op: '\\é' }"), "line 1, column 13: invalid escape sequence");
    assert_eq!(fault("node { op: '\\377' }"), "line 1, column 12: \"op\" is not valid UTF-8");
    assert_eq!(
        fault("version: 2147483648"),
        "line 1, column 10: 2147483648 is not a valid int32, as \"version\" needs"
    );
    assert_eq!(
        fault("node { op: 'A' op: 'B' }"),
        "line 1, column 16: \"op\" cannot be set, since this NodeDef already has \"op\""
    );
}

#[test]
fn nesting_is_limited() {
    assert!(parse("FullTypeDef", &("args {".repeat(MAX_DEPTH) + &"}".repeat(MAX_DEPTH))).is_ok());
    assert!(fault(&"unknown {".repeat(100_000)).contains("nested deeper"));
    let mut bytes = Vec::new();
    for _ in 0..=MAX_DEPTH {
        let inner = std::mem::take(&mut bytes);
        crate::wire::put_message(&mut bytes, 2, &inner);
    }
    assert!(print("FullTypeDef", &bytes).unwrap_err().to_string().contains("nested deeper"));
}
