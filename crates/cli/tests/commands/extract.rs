use crate::{COLOURS, RECURRENT, SCALE, Scratch, json, tfgraph};

/// The part in compact text, without the attributes that hold its keys.
fn extracted(graph: &str, flags: &str) -> Result<String, String> {
    let scratch = Scratch::new();
    let (graph, part) = (scratch.file("graph", graph), scratch.path("part.tfgraph"));
    tfgraph(&[vec!["extract", &graph, "-o", &part], flags.split(' ').collect()].concat())?;
    let text = std::fs::read_to_string(part).unwrap();
    Ok(Vec::from_iter(text.lines().map(|line| line.split(" _signature").next().unwrap())).join("; "))
}

#[test]
fn the_graph_between_tensors_is_kept_with_placeholders_at_the_cuts() {
    let graph = "input x: f32[?,4]; a = Tanh(x); halves = Split(1, a) num_split=2; b = Sub(halves, halves:1); c = Exp(b); y = Sin(c)";
    assert_eq!(extracted(graph, "--feed a --fetch b").unwrap().split("; ").next(), Some("input a: f32[?,4]"));
    assert_eq!(extracted(graph, "--from b --to c").unwrap(), "input b: f32[?,2]; c = Exp(b)");
    assert_eq!(extracted(graph, "--fetch a").unwrap(), "input x: f32[?,4]; a = Tanh(x)");
    let both = extracted(graph, "--feed halves --feed halves:1 --fetch b").unwrap();
    assert!(both.ends_with("b = Sub(halves, halves_1)") && !both.contains("Tanh"), "{both}");
}

#[test]
fn a_fixed_shape_folds_its_arithmetic_away() {
    let graph = "input x: f32[?,?]; shape = Shape(x); size = Prod(shape, [0]) keep_dims=true; y = Reshape(x, size)";
    for shape in ["x=2,3", "x=[2,3]", "x=2x3"] {
        let part = extracted(graph, &format!("--shape {shape}")).unwrap();
        assert!(
            part.contains("input x: f32[2,3]") && part.contains("size = [6]") && !part.contains("Shape("),
            "{part}"
        );
    }
    assert!(extracted(graph, "--shape x=2,?").unwrap().contains("input x: f32[2,?]"));
    assert!(extracted(graph, "--shape x=2").unwrap_err().contains("cannot have both the shapes [?,?] and [2]"));
}

#[test]
fn one_output_of_a_call_needs_only_its_own_input() {
    let graph =
        "function F(a: f32, b: f32) -> (c: f32, d: f32) { e = Exp(a) T=f32; s = Sin(b) T=f32; return c = e; return d = s }
        input x: f32[]; input z: f32[]; call = PartitionedCall(x, z) f=@F Tout=[f32, f32]";
    let part = extracted(graph, "--fetch call:1").unwrap();
    assert!(part.contains("Sin(z)") && !part.contains("input x"), "{part}");
}

#[test]
fn the_two_halves_of_a_saved_model_compute_what_it_does() {
    let scratch = Scratch::new();
    let [front, back, middle] = ["front.pb", "back.pb", "middle.npz"].map(|name| scratch.path(name));
    let cut = "StatefulPartitionedCall/StatefulPartitionedCall/mul";
    tfgraph(&["extract", SCALE, "--fetch", cut, "--shape", "x=1,2", "-o", &front]).unwrap();
    let names = json(&tfgraph(&["extract", SCALE, "--feed", cut, "-o", &back, "--json"]).unwrap());
    assert_eq!(names["feeds"], serde_json::json!({cut: cut}));

    tfgraph(&["run", &front, "--feed", "x=[[10,100]]", "-o", &middle]).unwrap();
    assert_eq!(tfgraph(&["run", &back, "--feed", &format!("{cut}={middle}")]).unwrap(), "y = f32[1,2]{21.0, 301.0}\n");
}

#[test]
fn loops_and_tables_come_along() {
    let scratch = Scratch::new();
    let part = scratch.path("part.pb");
    for (model, shape, feed) in [(RECURRENT, "steps=1,3,2", "steps=f32[1,3,2]{0.5}"), (COLOURS, "word=1", "word=blue")]
    {
        tfgraph(&["extract", model, "--shape", shape, "-o", &part, "--strict-arithmetic"]).unwrap();
        let [whole, part] =
            [model, &part].map(|model| tfgraph(&["run", model, "--feed", feed, "--no-optimize"]).unwrap());
        assert_eq!(whole, part);
    }
}

#[test]
fn a_recursive_function_stays_one() {
    let graph = "function F(a: f32) -> (b: f32) { p = F(a); q = F(p:b:0); return b = q:b:0 }; input x: f32[]; y = F(x)";
    assert!(extracted(graph, "--fetch y").unwrap().matches("F(").count() < 8);
}

#[test]
fn a_cut_that_no_file_can_hold_is_refused() {
    let branch = "input x: f32[]; input p: bool[]; s = Switch(x, p); a = Neg(s); b = Exp(s:1); y = Merge(a, b)";
    assert!(extracted(branch, "--feed a --fetch y").unwrap_err().contains("within a branch"));
    assert!(extracted(branch, "--feed a --fetch a").unwrap_err().contains("both fed and fetched"));
    let looped = "function More(n: f32) -> (go: bool) { less = Less(n, 5.0) T=f32; return go = less }
        function Step(n: f32) -> (m: f32) { next = AddV2(n, 1.0) T=f32; return m = next }
        input x: f32[]; y = While(x) cond=@More body=@Step";
    assert!(extracted(looped, "--fetch y/next").unwrap_err().contains("stays whole in a file"));
}
