//! Feeding and fetching the tensors within functions and loops.

use crate::{COLOURS, RECURRENT, SCALE, Scratch, json, outcome, tfgraph};

const CALLS: &str = "
    function Inner(a: f32) -> (b: f32) { twice = AddV2(a, a) T=f32; return b = twice }
    function Outer(a: f32, other: f32) -> (b: f32, c: f32) {
      first = Inner(a); negated = Neg(first:b:0) T=f32; second = Inner(negated); square = Square(other) T=f32
      return b = second:b:0; return c = square
    }
    input x: f32[]; input z: f32[]
    call = PartitionedCall(x, z) f=@Outer Tout=[f32, f32]
    y = AddV2(call, call:1)";

/// Adds 3x three times, and then takes the square root or the negative.
const CONTROL: &str = "
    function More(i: i32, sum: f32, x: f32) -> (go: bool) { less = Less(i, 3) T=i32; return go = less }
    function Step(i: i32, sum: f32, x: f32) -> (j: i32, total: f32, same: f32) {
      next = AddV2(i, 1) T=i32; term = Mul(x, 3.0) T=f32; added = AddV2(sum, term) T=f32
      return j = next; return total = added; return same = x
    }
    function Root(a: f32) -> (b: f32) { root = Sqrt(a) T=f32; out = Identity(root) T=f32; return b = out }
    function Flip(a: f32) -> (b: f32) { out = Neg(a) T=f32; return b = out }
    input x: f32[]
    loop = StatelessWhile(0, 0.0, x) cond=@More body=@Step
    positive = Greater(x, 0.0)
    y = StatelessIf(positive, loop:1) then_branch=@Root else_branch=@Flip Tout=[f32]";

/// Doubles x until it is 10 or more.
const FRAMES: &str = r#"input x: f32[]
    enter = Enter(x) frame_name="loop"; limit = Enter(10.0) frame_name="loop" is_constant=true
    merge = Merge(enter, next) T=f32 N=2; less = Less(merge, limit); go = LoopCond(less); switch = Switch(merge, go)
    body = Identity(switch:1); doubled = AddV2(body, body); next = NextIteration(doubled); y = Exit(switch)"#;

/// What a run prints, which must not depend on the optimizers.
fn run(graph: &str, flags: &str) -> Result<String, String> {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", graph);
    let arguments = [vec!["run", &graph], flags.split(' ').collect()].concat();
    let printed = tfgraph(&arguments);
    assert_eq!(printed.as_ref().ok(), tfgraph(&[&arguments[..], &["--no-optimize"]].concat()).as_ref().ok(), "{flags}");
    printed.map(|text| Vec::from_iter(text.lines().map(|line| line.split(['{', '}']).nth(1).unwrap())).join(" "))
}

#[test]
fn a_tensor_within_calls_is_fetched_by_its_full_name_or_by_the_end_of_it() {
    for (name, value) in [
        ("call/first/twice", "6.0"),
        ("second/twice", "-12.0"),
        ("negated:0", "-6.0"),
        ("Outer/negated", "-6.0"),
        ("call/second/a", "-6.0"),
        ("call/second/b", "-12.0"),
    ] {
        assert_eq!(run(CALLS, &format!("--feed x=3 --fetch {name}")).unwrap(), value, "{name}");
    }
}

#[test]
fn a_name_that_is_ambiguous_or_misspelt_gets_the_choices() {
    let message = run(CALLS, "--feed x=3 --fetch twice").unwrap_err();
    assert!(message.contains("call/first/twice") && message.contains("call/second/twice"), "{message}");
    assert!(run(CALLS, "--fetch call/first/twcie").unwrap_err().contains(r#"did you mean "call/first/twice""#));
    assert!(run(CALLS, "--fetch call/negated:1").unwrap_err().contains("has no output 1"));
}

#[test]
fn a_fed_tensor_within_a_call_replaces_what_leads_to_it() {
    assert_eq!(run(CALLS, "--feed call/negated=5 --feed z=2").unwrap(), "14.0");
    assert_eq!(
        run(CALLS, "--feed call:1=100 --feed x=1 --fetch y --fetch call/negated --feed z=2").unwrap(),
        "96.0 -2.0"
    );
    let printed = tfgraph(&["run", SCALE, "--feed", "StatefulPartitionedCall/mul=[[5,6]]", "--fetch", "y"]);
    assert!(printed.as_ref().is_ok_and(|printed| printed == "y = f32[1,2]{6.0, 7.0}\n"), "{printed:?}");
}

#[test]
fn a_feed_within_a_function_that_changes_nothing_is_pointed_out() {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", CALLS);
    let (_, _, reported) = outcome(&["run", &graph, "--feed", "x=1", "--feed", "other=2", "--fetch", "negated"]);
    assert!(reported.contains(r#""other" is fed within a function, but nothing"#), "{reported}");
}

#[test]
fn a_tensor_of_a_loop_gives_its_last_value_and_is_fed_for_every_iteration() {
    assert_eq!(
        run(CONTROL, "--feed x=4 --fetch loop/added --fetch loop/sum --fetch less --fetch y").unwrap(),
        "36.0 24.0 false 6.0"
    );
    assert!(run(CONTROL, "--fetch loop/added").unwrap_err().contains("missing: --feed x=VALUE"));
    assert_eq!(run(CONTROL, "--feed x=4 --feed loop/term=27 --fetch y").unwrap(), "9.0");
    assert_eq!(
        run(FRAMES, "--feed x=3 --fetch body --fetch doubled --fetch next --fetch less").unwrap(),
        "6.0 12.0 12.0 false"
    );
    assert_eq!(run(FRAMES, "--feed x=3 --feed doubled=50 --fetch y").unwrap(), "50.0");
    assert!(run(FRAMES, "--feed x=3 --feed merge=50 --fetch y").unwrap_err().contains("steers a loop"));
}

#[test]
fn a_tensor_of_a_branch_has_a_value_only_if_that_is_taken() {
    assert_eq!(run(CONTROL, "--feed x=4 --fetch y/root --fetch y/out").unwrap(), "6.0 6.0");
    assert_eq!(run(CONTROL, "--feed x=-1 --fetch y/out").unwrap(), "9.0");
    let message = run(CONTROL, "--feed x=4 --fetch y/root --then --feed x=-1 --fetch y/root").unwrap_err();
    assert!(message.contains("only if its loop or branch runs"), "{message}");
}

#[test]
fn a_node_without_outputs_in_a_branch_is_run() {
    let graph = "function Check(a: bool) -> (b: bool) { check = Assert(a, a) T=[bool]; return b = a }
        input x: bool[]; y = If(true, x) then_branch=@Check else_branch=@Check Tout=[bool]";
    assert_eq!(run(graph, "--feed x=true --fetch y/check").unwrap(), "");
    assert!(run(graph, "--feed x=false --fetch y/check").unwrap_err().contains("assertion failed"));
}

#[test]
fn a_fed_tensor_does_not_reorder_the_writes_before_it() {
    let graph = r#"function F(a: f32, v: resource) -> (b: f32) {
          set = AssignVariableOp(v, 5.0) dtype=f32; cut = Neg(a) T=f32 ^set; after = Exp(a) T=f32 ^cut
          read = ReadVariableOp(v) dtype=f32 ^after; sum = AddV2(cut, read) T=f32; return b = sum
        }
        input x: f32[]; v = VarHandleOp() dtype=f32 shape=shape[] shared_name="v"; y = F(x, v)"#;
    assert_eq!(run(graph, "--feed y/cut=1").unwrap(), "6.0");
}

#[test]
fn every_name_that_bench_prints_is_fetched() {
    let steps = "steps=f32[1,3,2]{0.5}";
    let report = json(&tfgraph(&["bench", RECURRENT, "--feed", steps, "--duration", "0", "--json"]).unwrap());
    let names: Vec<_> = report["nodes"].as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap()).collect();
    assert!(names.iter().any(|name| name.contains("/while/")), "{names:?}");
    let fetches = names.iter().flat_map(|name| ["--fetch", name]);
    let printed = tfgraph(&["run", RECURRENT, "--feed", steps].into_iter().chain(fetches).collect::<Vec<_>>()).unwrap();
    assert_eq!(printed.lines().count(), names.len());
}

#[test]
fn an_error_gives_the_full_name() {
    let graph = "function Pick(a: i32) -> (b: f32) { pick = GatherV2([1.0], a, 0) Tparams=f32 Tindices=i32 Taxis=i32; return b = pick }
        input at: i32[]; y = PartitionedCall(at) f=@Pick Tout=[f32]";
    for flags in ["--feed at=7", "--feed at=7 --no-optimize"] {
        let scratch = Scratch::new();
        let path = scratch.file("graph", graph);
        let message = tfgraph(&[vec!["run", &path], flags.split(' ').collect()].concat()).unwrap_err();
        assert!(message.contains(r#"at node "y/pick""#), "{message}");
    }
}

#[test]
fn a_frozen_model_keeps_its_keys_through_every_form() {
    let scratch = Scratch::new();
    let [frozen, text, small, eight] =
        ["frozen.pb", "text.tfgraph", "small.pbtxt", "eight.pb"].map(|name| scratch.path(name));
    tfgraph(&["freeze", SCALE, "-o", &frozen]).unwrap();
    tfgraph(&["convert", &frozen, "-o", &text]).unwrap();
    tfgraph(&["optimize", &text, "-o", &small, "--verify"]).unwrap();
    tfgraph(&["quantize", &small, "-o", &eight]).unwrap();
    for model in [&frozen, &text, &small, &eight] {
        for fetch in [&["--fetch", "y"][..], &[]] {
            let printed = tfgraph(&[&["run", model, "--feed", "x=[[10,100]]"], fetch].concat());
            assert_eq!(printed.unwrap(), "y = f32[1,2]{21.0, 301.0}\n", "{model}");
        }
    }
    assert!(tfgraph(&["inspect", &frozen]).unwrap().contains("output y: f32[?,2]"));

    let (status, _, reported) = outcome(&["freeze", COLOURS, "-o", &frozen]);
    assert_eq!(status, 0, "{reported}");
    tfgraph(&["optimize", &frozen, "-o", &small]).unwrap();
    assert_eq!(tfgraph(&["run", &small, "--feed", "word=green"]).unwrap(), "value = f32[1]{20.0}\n");
}
