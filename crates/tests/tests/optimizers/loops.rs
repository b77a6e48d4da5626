use insta::assert_snapshot;
use tfgraph_graph_ir::{Frames, Graph};
use tfgraph_tests::{Optimized, run_all, run_stages};

/// A loop that lacks inputs and attributes, and even has a cycle without NextIteration. `%` is its suffix.
const LOOP: &str = r#"
    InvariantEnter% = Enter(INVARIANT) T=f32 frame_name="while%" is_constant=true
    InvariantAdd% = Add(InvariantEnter%, OPERAND) T=f32
    VariantAdd% = Add(InvariantAdd%, Identity%) T=f32
    VariantEnter% = Enter(VARIANT) T=f32 frame_name="while%"
    Merge% = Merge(VariantEnter%, NextIteration%) T=f32
    Less%/y = Const() T=f32 ^Identity%
    Less% = Less(RESULT, Less%/y) T=f32
    LoopCond% = LoopCond(Less%) T=f32
    Switch% = Switch(Merge%, LoopCond%) T=f32
    Identity% = Identity(Switch%:1) T=f32
    NextIteration% = NextIteration(RESULT) T=f32
    Exit% = Exit(Switch%) T=f32
"#;

fn frame(suffix: &str, [invariant, variant, operand, result]: [&str; 4]) -> String {
    let constant = if operand.starts_with("Const") { "Const% = Const() T=f32 ^Identity%" } else { "" };
    let text = LOOP
        .replace("INVARIANT", invariant)
        .replace("VARIANT", variant)
        .replace("OPERAND", operand)
        .replace("RESULT", result);
    (text + constant + "\n").replace('%', suffix)
}

fn hoist(loops: &str) -> Optimized {
    run_stages(
        &["hoist-invariants", "hoist-unproven-invariants"],
        &format!("In = Identity() T=f32\n{loops}\nOut = Identity(Exit) T=f32"),
    )
}

/// The numbers of the loops around a node, from 0.
fn loops_around(graph: &Graph, name: &str) -> Vec<usize> {
    Frames::analyze(graph)
        .unwrap()
        .path(graph.node_named(name).unwrap())
        .iter()
        .map(|frame| frame.index() - 1)
        .collect()
}

/// Each node is in the first list of loops before, and in the second after.
#[track_caller]
fn assert_moves(result: &Optimized, loop_count: usize, moves: &[(&str, &[usize], &[usize])]) {
    for graph in [&result.before.graph, &result.after.graph] {
        assert_eq!(Frames::analyze(graph).unwrap().count() - 1, loop_count);
    }
    for &(name, before, after) in moves {
        assert_eq!(
            [&result.before.graph, &result.after.graph].map(|graph| loops_around(graph, name)),
            [before, after],
            "{name}"
        );
    }
}

#[test]
fn basic() {
    let result = hoist(&frame("", ["In", "In", "InvariantEnter", "VariantAdd"]));
    assert_moves(&result, 1, &[("InvariantAdd", &[0], &[]), ("VariantAdd", &[0], &[0])]);
    assert_snapshot!(result.after);
}

#[test]
fn r#const() {
    let result = hoist(&frame("", ["In", "In", "Const", "VariantAdd"]));
    assert_moves(&result, 1, &[("InvariantAdd", &[0], &[]), ("Const", &[0], &[])]);
    assert_snapshot!("const", result.after);
}

#[test]
fn control_output() {
    let result = hoist(
        &frame("", ["In", "In", "InvariantEnter", "VariantAdd"])
            .replace("Less/y) T=f32", "Less/y) T=f32 ^InvariantAdd"),
    );
    assert_moves(&result, 1, &[("InvariantAdd", &[0], &[0])]);
    assert_snapshot!(result.after);
}

fn nested(entered: &str, operand: &str) -> Optimized {
    hoist(
        &(frame("", ["In", "In", "InvariantEnter", "Exit2"])
            + &frame("2", [entered, "VariantEnter", operand, "VariantAdd2"])),
    )
}

#[test]
fn nested_loop1() {
    let result = nested("VariantAdd", "InvariantEnter2");
    assert_moves(
        &result,
        2,
        &[("InvariantAdd2", &[0, 1], &[0]), ("VariantAdd2", &[0, 1], &[0, 1]), ("InvariantAdd", &[0], &[])],
    );
    assert_snapshot!(result.after);
}

#[test]
fn nested_loop2() {
    let result = nested("InvariantAdd", "InvariantEnter2");
    assert_moves(&result, 2, &[("InvariantAdd2", &[0, 1], &[]), ("VariantAdd2", &[0, 1], &[0, 1])]);
    assert_snapshot!(result.after);
}

#[test]
fn nested_loop_const1() {
    let result = nested("VariantAdd", "Const2");
    assert_moves(&result, 2, &[("InvariantAdd2", &[0, 1], &[0]), ("Const2", &[0, 1], &[0])]);
    assert_snapshot!(result.after);
}

#[test]
fn nested_loop_const2() {
    let result = nested("InvariantAdd", "Const2");
    assert_moves(&result, 2, &[("InvariantAdd2", &[0, 1], &[]), ("Const2", &[0, 1], &[])]);
    assert_snapshot!(result.after);
}

/// A loop that runs `n` times and adds `term`, which sees `a` and `b` as invariants.
fn counted(declarations: &str, term: &str) -> String {
    format!(
        r#"
        input n: i32[]; {declarations}
        limit = Enter(n) frame_name="w" is_constant=true
        ea = Enter(a) frame_name="w" is_constant=true; eb = Enter(b) frame_name="w" is_constant=true
        i0 = Enter(0) frame_name="w"; s0 = Enter(a) frame_name="w"
        i = Merge(i0, i1); s = Merge(s0, s1); more = Less(i, limit); go = LoopCond(more)
        si = Switch(i, go); ss = Switch(s, go); pivot = Identity(si:1); one = 1 ^pivot
        term = {term} ^pivot
        next = AddV2(pivot, one); total = AddV2(ss:1, term); i1 = NextIteration(next); s1 = NextIteration(total)
        fetch out = Exit(ss)"#
    )
}

#[test]
fn a_body_only_op_moves_only_if_it_cannot_fail() {
    let moved = run_stages(&["loops"], &counted("input a: f32[2,2]; input b: f32[2,2]", "MatMul(ea, eb)"));
    assert_moves(moved.assert_same_values(), 1, &[("term", &[0], &[])]);
    assert_snapshot!(moved.sorted());
    run_stages(&["loops"], &counted("input a: f32[?]; input b: f32[?]", "Mul(ea, eb)")).assert_unchanged();
    run_stages(&["loops"], &counted("input a: i32[]; input b: i32[]", "FloorDiv(ea, eb)")).assert_unchanged();
}

fn remove_pushes(text: &str) -> Optimized {
    run_stages(&["remove-unpopped-pushes"], &text.replace("ENTER", r#"T=f32 frame_name="frame_name""#))
}

#[test]
fn no_op() {
    let result = remove_pushes("input x: f32[10]; a = Square(x); b = Sign(a); fetch y = AddN(a, b)");
    result.assert_unchanged();
    assert_snapshot!(result.after);
}

#[test]
fn remove_push_no_op() {
    let result = remove_pushes(
        "
        c = Const() T=f32
        stack1 = StackV2(); push1 = StackPushV2(stack1, c); pop1 = StackPopV2(stack1); id1 = Identity(pop1)
        stack2 = StackV2(); enter2_c = Enter(c) ENTER; enter2_stack2 = Enter(stack2) ENTER
        push2 = StackPushV2(enter2_stack2, enter2_c); pop2 = StackPopV2(enter2_stack2); id2 = Identity(pop2)
        stack3 = StackV2(); push3 = StackPushV2(stack3, c); stop = StopGradient(stack3)",
    );
    result.assert_unchanged();
    assert_snapshot!(result.after);
}

#[test]
fn remove_push_no_pop_but_stack_lives() {
    let result = remove_pushes(
        "
        c = Const() T=f32
        fetch stack1 = StackV2(); push1 = StackPushV2(stack1, c)
        fetch stack2 = StackV2(); enter2_c = Enter(c) ENTER; enter2_stack2 = Enter(stack2) ENTER
        push2 = StackPushV2(enter2_stack2, enter2_c)",
    );
    result.assert_unchanged();
    assert_snapshot!(result.after);
}

#[test]
fn remove_push_without_matching_pop() {
    let result = remove_pushes("
        c = Const() T=f32
        stack1 = StackV2(); push1 = StackPushV2(stack1, c) T=f32
        stack2 = StackV2(); enter_c = Enter(c) ENTER; enter_stack2 = Enter(stack2) ENTER; push2 = StackPushV2(enter_stack2, enter_c)
        stack3 = StackV2(); push3 = StackPushV2(stack3, c) T=f32; pop3 = StackPopV2(stack3)
        stack4 = StackV2(); push4 = StackPushV2(stack4, c) T=f32; fetch pop4 = StackPopV2(stack4)");
    assert_eq!(result.after.graph.len(), 13);
    assert_eq!(
        ["push1", "push2", "push3", "push4"].map(|name| result.node(name)),
        ["Identity(c, ^stack1)", "Identity(enter_c, ^enter_stack2)", "Identity(c, ^stack3)", "StackPushV2(stack4, c)"]
    );
    assert_eq!(result.after.graph.differences(&result.before.graph).count(), 3);
    assert_snapshot!(result.after);
}

#[test]
fn remove_dead_branches_constant_condition() {
    let branches = [false, true, false, false].iter().zip(1..).map(|(taken, n)| {
        format!("ctrl{n} = {taken}; switch{n} = Switch(v_in, ctrl{n}); square{n} = Square(switch{n}); sqrt{n} = Sqrt(switch{n}:1)\n")
    });
    let result = run_stages(
        &["loops"],
        &format!(
            "v_in = 123.0\n{}
        m1 = Merge(square1, sqrt1); m2 = Merge(v_in, square1); m3 = Merge(v_in, sqrt1)
        m4 = Merge(square1, sqrt2); m5 = Merge(square2, sqrt1)
        switch5 = Switch(v_in, ctrl1); id1 = Identity(switch5); id2 = Identity(switch5:1); fetch m8 = Merge(id1, id2)
        switch6 = Switch(v_in, ctrl1); id3 = Identity(switch6); fetch id4 = Identity(switch6:1); m9 = Merge(id3, id4)",
            branches.collect::<String>()
        ),
    );
    assert!(!result.has("sqrt1") && !result.has("square2") && !result.has("m5"));
    assert_eq!(
        ["m1", "m2", "m3", "m4", "m8", "m9"].map(|name| result.node(name)),
        [
            "Identity(square1)",
            "Merge(v_in, square1)",
            "Identity(v_in)",
            "Merge(square1, sqrt2)",
            "Merge(id1, id2)",
            "Merge(id3, id4)"
        ]
    );
    (1..=4).for_each(|n| assert_eq!(result.node(&format!("switch{n}")), format!("Identity(v_in, ^ctrl{n})")));
    assert_eq!([result.node("switch5"), result.node("switch6")], ["Switch(v_in, ctrl1)"; 2]);
    let values = [&result.before, &result.after]
        .map(|listing| tfgraph_tests::session(listing.graph.clone(), false).run(&[], &["m8", "m9"]).unwrap());
    assert_eq!(values[0], values[1]);
    assert_snapshot!(result.after);
}

#[test]
fn remove_dead_branches_constant_condition2() {
    let result = run_stages(
        &["loops"],
        "
        v_in = 123.0; ctrl1 = true; switch1 = Switch(v_in, ctrl1); square1 = Square(switch1)
        add1 = Add(switch1:1, switch1:1); const2 = 20.0; add2 = Add(switch1:1, const2); sub1 = Sub(add1, add2)
        m1 = Merge(square1, sub1); fetch add3 = Add(m1, const2)",
    );
    assert!(!result.has("square1"));
    assert_eq!([result.node("m1"), result.node("switch1")], ["Identity(sub1)", "Identity(v_in, ^ctrl1)"]);
    assert_snapshot!(result.assert_same_values().after);
}

#[test]
fn remove_dead_branches_fully_remove_dead_branches() {
    let result = run_stages(&["loops"], &"
        resource = _Arg() T=resource index=0; holds = true; begin = false
        %Switch = Switch(holds, holds); %NoOp = NoOp() ^holds
        %Assert/Switch = Switch(holds, holds); %Assert/Switch_1 = Switch(begin, holds); %Assert/Switch_2 = Switch(begin, holds)
        %switch_f = Identity(%Switch); %control_dependency = true ^%NoOp
        %Assert = Assert(%Assert/Switch, %Assert/Switch_1, %Assert/Switch_2)
        %control_dependency_1 = Identity(%switch_f) ^%Assert
        %Merge = Merge(%control_dependency_1, %control_dependency)
        FloorMod/y = i64[]{5000} ^%Merge; ReadVariableOp = ReadVariableOp(resource) dtype=i64 ^%Merge; Less/y = i64[]{0} ^%Merge
        Less = Less(ReadVariableOp, Less/y); or = LogicalOr(begin, Less); pred_id = Identity(or); id/Switch = Switch(or, or)
        assign/Switch = Switch(resource, pred_id) ^ReadVariableOp
        fetch ReadVariableOp_3 = ReadVariableOp() dtype=i64 ^%Merge".replace('%', "AssertGuard/"));
    assert!(result.has("AssertGuard/Merge") && !result.has("AssertGuard/Assert"));
    assert_snapshot!(result.after);
}

#[test]
fn remove_dead_branches_zero_iter_while() {
    let text = r#"
        Const = 20; %Enter = Enter(Const) frame_name="while/while/"; %Merge = Merge(%Enter, %NextIteration)
        %Less/y = 10 ^%Merge; %Less = Less(%Merge, %Less/y); %LoopCond = LoopCond(%Less); %Switch = Switch(%Merge, %LoopCond)
        %Identity = Identity(%Switch:1); %add/y = 1 ^%Identity; %add = Add(%Identity, %add/y); %NextIteration = NextIteration(%add)
        fetch %Exit = Exit(%Switch)"#.replace('%', "while/");
    let result = run_stages(&["loops"], &text);
    assert_eq!(result.after.graph.len(), 8);
    assert!(["add", "add/y", "NextIteration", "Identity"].iter().all(|name| !result.has(&format!("while/{name}"))));
    assert_snapshot!(result.assert_same_values().after);
    assert_eq!(run_all(&text).sorted(), "fetch while/Exit = 20\n");
    run_stages(&["loops"], &text.replace("Const = 20", "Const = 2")).assert_unchanged();
}

#[test]
fn remove_dead_branches_constant_feed() {
    let result = run_stages(
        &["loops"],
        r#"
        Const = ["I'm a value!"]; feed Const_1 = true
        cond/Switch_1 = Switch(Const, Const_1); cond/Switch = Switch(Const_1, Const_1); cond/switch_t = Identity(cond/Switch:1)
        cond/Const = [""] ^cond/switch_t; cond/Merge = Merge(cond/Switch_1, cond/Const); fetch Identity = Identity(cond/Merge)"#,
    );
    result.assert_unchanged();
    assert_eq!((result.after.graph.len(), result.node("cond/Merge")), (8, "Merge(cond/Switch_1, cond/Const)".into()));
    assert_snapshot!(result.assert_same_values().after);
}

#[test]
fn a_merge_keeps_its_value_index() {
    let result = run_all(
        "input x: f32[2]; s = Switch(x, true); a = Neg(s); b = Abs(s:1); m = Merge(a, b); fetch y = Identity(m); fetch which = Identity(m:1)",
    );
    assert_snapshot!(result.assert_same_values().sorted());
}
