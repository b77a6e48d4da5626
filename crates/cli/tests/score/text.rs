//! CSV, TSV and JSON Lines.

use std::io::Write;

use crate::Folder;

const CLEAN: &str = "id,x\n007,1.5\n\"a, \"\"b\"\"\nc\",2\n";
const SCORED: &str = "id,x,y\n007,1.5,3.0\n\"a, \"\"b\"\"\nc\",2,4.0\n";

fn csv(content: impl AsRef<[u8]>) -> Folder {
    Folder::new().with("in.csv", content)
}

#[test]
fn rows_keep_their_order_and_their_cells() {
    let folder = csv(CLEAN);
    folder.score("model in.csv -o out.csv");
    assert_eq!(folder.read("out.csv"), SCORED);
    assert_eq!(folder.score("model in.csv --to tsv --keep x"), "x\ty\n1.5\t3.0\n2\t4.0\n");
    assert!(folder.score("model in.csv --to jsonl").starts_with("{\"id\":\"007\",\"x\":\"1.5\",\"y\":3.0}\n"));
    assert_eq!(folder.outcome("model -", CLEAN.as_bytes()).1, SCORED);
    assert_eq!(csv("x\n").score("model in.csv"), "x,y\n");

    let long: String = (0..5000).map(|row| format!("{row}\n")).collect();
    let expected: String = (0..5000).map(|row| format!("{row},{}.0\n", 2 * row)).collect();
    assert_eq!(csv(format!("x\n{long}")).score("model in.csv --batch-size 7"), format!("x,y\n{expected}"));
}

#[test]
fn a_model_with_state_sees_the_rows_in_order() {
    let graph = r#"input x: i32[?]; n = VariableV2() dtype=i32 shape=shape[]
        start = Assign(n, 0); init_all_tables = NoOp() ^start; count = AssignAdd(n, 1); y = Mul(x, count)"#;
    let folder = csv(format!("x\n{}", "1\n".repeat(400))).with("model", graph);
    let expected: String = (1..=400).map(|count| format!("1,{count}\n")).collect();
    assert_eq!(folder.score("model in.csv --batch-size 1 --threads 2"), format!("x,y\n{expected}"));
}

#[test]
fn flags_gather_rename_and_choose_columns() {
    let folder = csv("id,a,b\n1,10,20\n");
    assert_eq!(folder.score("SCALE in.csv --feed x=a,b --drop a,b --fetch y=z"), "id,z\n1,\"[21.0,61.0]\"\n");
    assert_eq!(folder.score("SCALE in.csv --feed x=b,a --keep="), "y\n\"[41.0,31.0]\"\n");
    folder.refuses("SCALE in.csv", &["no column for input \"x\" (f32[?,2])", "--feed"]);
    folder.refuses("SCALE in.csv --feed x=a,b --fetch y=id", &["second column \"id\"", "--fetch"]);
    folder.refuses("SCALE in.csv -o out.xlsx", &["must end in .csv"]);
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_gives_the_same_result() {
    let saved = "\u{feff},,\r\n id , x ,\r\n007,1.5,\r\n\r\n,,\r\n\"a, \"\"b\"\"\nc\",\"2\",";
    assert_eq!(csv(saved).score("model in.csv"), SCORED);
    assert_eq!(csv("id,X\r007,1\r").score("model in.csv"), "id,X,y\n007,1,2.0\n");

    let wide: Vec<u8> = "\u{feff}x\tn\r\n1\té\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Folder::new().with("in.tsv", wide).score("model in.tsv"), "x\tn\ty\n1\té\t2.0\n");

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(CLEAN.as_bytes()).unwrap();
    assert_eq!(Folder::new().with("in.csv.gz", packed.finish().unwrap()).score("model in.csv.gz"), SCORED);
}

#[test]
fn an_ambiguous_file_is_refused_with_the_flag_that_reads_it() {
    let cases: [(&[u8], &str, &str, &str); 6] = [
        (b"id;x\n7;1\n", "--delimiter ';'", "--delimiter ;", "id,x,y\n7,1,2.0\n"),
        (b"\"id\";\"x\"\n7;1\n", "--delimiter ';'", "--delimiter ;", "id,x,y\n7,1,2.0\n"),
        (b"x\n\"1,5\"\n", "--decimal-comma", "--decimal-comma", "x,y\n\"1,5\",3.0\n"),
        (b"Sales\r\n\r\nid,x\r\n7,1\r\n", "--skip-rows", "--skip-rows 2", "id,x,y\n7,1,2.0\n"),
        (b"x,n\n1,\xe9\n", "--encoding", "--encoding windows-1252", "x,n,y\n1,é,2.0\n"),
        (b"x,n\n1,\"a\n2,b\n", "--no-quotes", "--no-quotes", "x,n,y\n1,\"\"\"a\",2.0\n2,b,4.0\n"),
    ];
    for (content, hint, flags, expected) in cases {
        let folder = csv(content);
        folder.refuses("model in.csv -o out.csv", &[hint]);
        assert_eq!(folder.score(&format!("model in.csv {flags}")), expected);
    }
}

#[test]
fn json_values_are_written_as_they_were_read() {
    let lines = "{\"id\":123456789012345678901234567890,\"x\":1.50,\"tags\":{\"a\": [1, null]}}\n\n{\"id\":\"b\\n\",\"x\":NaN,\"late\":null}";
    let folder = Folder::new().with("in.jsonl", lines);
    let expected = "{\"id\":123456789012345678901234567890,\"x\":1.50,\"tags\":{\"a\": [1, null]},\"y\":3.0}\n{\"id\":\"b\\n\",\"x\":NaN,\"late\":null,\"y\":\"NaN\"}\n";
    assert_eq!(folder.score("model in.jsonl"), expected);
    assert_eq!(folder.outcome("model - --from jsonl", lines.as_bytes()).1, expected);
    assert_eq!(
        folder.score("model in.jsonl --to csv --keep id,late"),
        "id,late,y\n123456789012345678901234567890,,3.0\n\"b\n\",,NaN\n"
    );
    folder.with("in.json", "[{\"x\": 1}]").refuses("model in.json", &["line 1", "no list around them"]);
}

#[test]
fn spaces_around_text_are_warned_of_or_trimmed() {
    let folder = csv("x, n\n 1, red\n");
    let (_, printed, reported) = folder.outcome("model in.csv", b"");
    assert!(
        printed == "x,n,y\n 1, red,2.0\n" && reported.contains("column \"n\" keeps the spaces"),
        "{printed}{reported}"
    );
    assert_eq!(folder.score("model in.csv --trim"), "x,n,y\n1,red,2.0\n");
}

#[test]
fn formulas_are_warned_of_or_escaped() {
    let folder = csv("n,x\n=1+1,-1\n");
    let (_, printed, reported) = folder.outcome("model in.csv", b"");
    assert!(printed == "n,x,y\n=1+1,-1,-2.0\n" && reported.contains("--escape-formulas"), "{printed}{reported}");
    assert_eq!(folder.score("model in.csv --escape-formulas"), "n,x,y\n'=1+1,-1,-2.0\n");
}

#[test]
fn a_formula_in_the_name_of_a_numeric_column_is_escaped() {
    let printed = csv("x\n1\n").score("model in.csv --fetch y=@SUM(A1) --escape-formulas");
    assert_eq!(printed, "x,'@SUM(A1)\n1,2.0\n");
}

#[test]
fn leaving_out_rows_of_empty_cells_gets_one_warning() {
    let (status, printed, reported) = csv("id,x\n\n,\na,1\n,\n").outcome("model in.csv", b"");
    assert_eq!((status, &*printed), (0, "id,x,y\na,1,2.0\n"));
    assert!(reported.contains("line 3: rows whose cells are all empty") && !reported.contains("line 5"), "{reported}");
}
