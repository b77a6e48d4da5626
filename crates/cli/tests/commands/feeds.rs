//! The values that `--feed` takes, and the files that `run` saves.

use crate::{Scratch, outcome, root, tfgraph};

/// What a tensor of this type holds when `value` is fed to it, and what was reported.
fn feed(dtype: &str, value: &str) -> (Option<String>, String) {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", format!("input x: {dtype}; y = Identity(x)"));
    let (status, printed, reported) = outcome(&["run", &graph, "--feed", &format!("x={value}")]);
    assert!(status < 2, "{reported}");
    (printed.trim_end().strip_prefix("y = ").map(String::from), reported)
}

#[track_caller]
fn assert_read(dtype: &str, value: &str, expected: &str) {
    assert_eq!(feed(dtype, value), (Some(expected.into()), String::new()), "{value}");
}

#[track_caller]
fn assert_refused(dtype: &str, value: &str, cause: &str) {
    let (held, reported) = feed(dtype, value);
    assert!(held.is_none() && reported.contains("--feed x") && reported.contains(cause), "{value}: {reported}");
}

/// A file that NumPy wrote.
fn saved(name: &str) -> String {
    root().join("crates/cli/tests/arrays").join(name).display().to_string()
}

#[test]
fn numbers_are_read_as_python_and_json_write_them() {
    for (dtype, value, expected) in [
        ("f64", "[[1, 0.1], [3, 4]]", "f64[2,2]{1.0, 0.1, 3.0, 4.0}"),
        ("f64", "0.1", "f64[]{0.1}"),
        ("f32", "[[1.,2.]]", "f32[1,2]{1.0, 2.0}"),
        ("f32", "[[.5,NaN]]", "f32[1,2]{0.5, NaN}"),
        ("f32", " [nan, -inf, Infinity,\n1e-05,] ", "f32[4]{NaN, -inf, inf, 1e-5}"),
        ("f32", "[(1, 2), (3, 4)]", "f32[2,2]{1.0, 2.0, 3.0, 4.0}"),
        ("f32", "[[], []]", "f32[2,0]{}"),
        ("f32[?,?]", "2", "f32[1,1]{2.0}"),
        ("f64", "i32[2]{1, 2}", "f64[2]{1.0, 2.0}"),
        ("i32", "[16777217.0, -1]", "i32[2]{16777217, -1}"),
        ("i64", "9007199254740993", "i64[]{9007199254740993}"),
        ("u64", "(18446744073709551615,)", "u64[1]{18446744073709551615}"),
        ("bool", "[True, false, 1]", "bool[3]{true, false, true}"),
        ("c64", "[(1+2j), -3j, 4]", "c64[3]{(1.0, 2.0), (0.0, -3.0), (4.0, 0.0)}"),
    ] {
        assert_read(dtype, value, expected);
    }
}

#[test]
fn strings_are_read_as_python_and_json_write_them() {
    for (value, expected) in [
        ("['good','bad']", r#"str[2]{"good", "bad"}"#),
        ("('good', u'bad')", r#"str[2]{"good", "bad"}"#),
        (r#"[["a"], ["[b]"]]"#, r#"str[2,1]{"a", "[b]"}"#),
        (r#"["it's\xa0", '\xa0\'', b'\xa0', "\xa0"]"#, r#"str[4]{"it\'s\xc2\xa0", "\xc2\xa0\'", "\xa0", "\xa0"}"#),
        (r#"["\ud83d\ude00\/\n", '\U0001f600']"#, r#"str[2]{"\xf0\x9f\x98\x80/\n", "\xf0\x9f\x98\x80"}"#),
        ("[]", "str[0]{}"),
        (r#"str[1,1]{"a"}"#, r#"str[1,1]{"a"}"#),
        (r#""[a, b]""#, r#"str[]{"[a, b]"}"#),
    ] {
        assert_read("str", value, expected);
    }
}

#[test]
fn plain_text_stays_one_string() {
    for text in ["a dull film", "12", "[CLS] well, no [SEP]", "(an aside, no more)", "see package.json", ""] {
        assert_read("str", text, &format!("str[]{{{text:?}}}"));
    }
    for doubtful in ["[UNK]", "README.md", "missing.json"] {
        let (held, reported) = feed("str", doubtful);
        assert_eq!(held, Some(format!("str[]{{{doubtful:?}}}")));
        assert!(reported.contains("as one string"), "{reported}");
    }
}

#[test]
fn a_broken_list_is_refused_by_its_cause() {
    let deep = "[".repeat(10_000);
    for (dtype, value, cause) in [
        ("str", "['good','bad'", "lacks its closing ]"),
        ("str", r#"["good","bad]"#, "lacks its closing \""),
        ("str", "[good, bad]", "in quotes"),
        ("str", "[good, bad", "in quotes"),
        ("str", "['good' 'bad']", "expected a comma"),
        ("str", "[['a'], ['b', 'c']]", "ragged"),
        ("str", "['a', None]", "in quotes"),
        ("str", r"['C:\data']", r"unknown escape \d"),
        ("str", r#"["\ud83d"]"#, "no character"),
        ("str", r#"str[2]{"a", "b""#, "the text ends"),
        ("u8", "[[1], [2, 3]]", "ragged"),
        ("u8", "[1, [2]]", "mixed"),
        ("u8", "[[], 1]", "mixed"),
        ("u8", "[[1.5]]", "cannot hold \"1.5\""),
        ("u8", "[\n[256]]", "line 2, column 2: the tensor is u8, which cannot hold \"256\""),
        ("i64", "[9007199254740993.0]", "cannot hold"),
        ("f32", "[1, null]", "cannot hold \"null\""),
        ("f32", "[1], [2]", "follows"),
        ("f32", &deep, "limit of 254"),
        ("f32", "missing.json", "cannot read missing.json"),
        ("f32", "missing.csv", "neither a file nor a literal"),
    ] {
        assert_refused(dtype, value, cause);
    }
}

#[test]
fn a_json_file_holds_lists() {
    let scratch = Scratch::new();
    assert_read("str", &scratch.file("s.json", "\u{feff}[\r\n\"good\",\r\n\"bad\"]\r\n"), r#"str[2]{"good", "bad"}"#);
    assert_read("f32[?,?]", &scratch.file("X.JSON", "[[1, NaN]]"), "f32[1,2]{1.0, NaN}");
    assert_refused("str", &scratch.file("s.json", r#"{"x": ["a"]}"#), "found an object");
    assert_refused("str", &scratch.file("s.json", b"\xff\xfe[\0]\0"), "UTF-8");
    assert_refused("str", &scratch.file("s.json", "\n"), "there is no value");
    assert_refused("f32", &scratch.file("x.csv", "1,2\n"), "no .npy, .npz or .json");
    assert_read("str", &format!("@{}", scratch.file("s.json", "[1]")), r#"str[]{"[1]"}"#);
}

#[test]
fn saved_results_can_be_fed() {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", r#"x = Identity(["good", "bad"]); n = Identity([1, 2])"#);
    let [both, one] = ["both.npz", "one.npz"].map(|name| scratch.path(name));
    tfgraph(&["run", &graph, "--fetch", "x", "--fetch", "n:0", "-o", &both]).unwrap();
    tfgraph(&["run", &graph, "--fetch", "n", "-o", &one]).unwrap();
    assert_read("str", &both, r#"str[2]{"good", "bad"}"#);
    assert_read("f32", &format!("{both}:n:0"), "f32[2]{1.0, 2.0}");
    assert_read("i32", &one, "i32[2]{1, 2}");
    assert_refused("i32", &format!("{one}:m"), r#"its arrays are ["n"]"#);
}

#[test]
fn numpy_files_are_read_or_refused_by_their_cause() {
    assert_read("str", &format!("{}:words", saved("compressed.npz")), r#"str[2]{"good", "bad"}"#);
    assert_refused("str", &saved("compressed.npz"), r#"its arrays are ["words", "numbers"]"#);
    assert_refused("str", &saved("objects.npy"), "astype(str)");
}

#[test]
fn losing_trailing_nuls_is_warned_of() {
    let scratch = Scratch::new();
    let reported = |text| outcome(&["run", &scratch.file("graph", text), "-o", &scratch.path("out.npz")]).2;
    assert!(reported(r#"y = Identity(["a\x00", "b"])"#).contains("NUL"));
    assert_eq!(reported(r#"y = Identity(["a\x00b"])"#), "");
}
