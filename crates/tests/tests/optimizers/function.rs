use insta::assert_snapshot;
use tfgraph_tests::run_all;

const BRANCHES: &str = "
    function Scale(x: f32, k: f32, unused: f32) -> (y: f32, z: f32) {
      twice = AddV2(k, k) T=f32; y = Mul(x, twice) T=f32; z = Exp(x) T=f32
      return y = y
      return z = z
    }
    function Pass(x: f32, k: f32, unused: f32) -> (y: f32, z: f32) {
      return y = x
      return z = unused
    }
    input x: f32[2]; input u: f32[2]
";

#[test]
fn calls_and_gradients_are_inlined_and_their_functions_go() {
    let result = run_all(&format!(
        "{BRANCHES}
        c = Scale(x, 3.0, u); fetch y = Neg(c)
        g = SymbolicGradient(x, u) Tout=[f32] f=@Neg(T=f32); fetch dx = Abs(g)"
    ));
    assert_eq!(result.after.graph.library.functions().len(), 0);
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn branches_are_specialized_and_trimmed() {
    let result = run_all(&format!(
        "{BRANCHES} input p: bool[]
        c = StatelessIf(p, x, 3.0, u) Tout=[f32, f32] then_branch=@Scale else_branch=@Pass; fetch y = Neg(c)"
    ));
    assert!(
        ["specialize-constants", "trim-signatures", "optimize-bodies"].iter().all(|stage| result.fired.contains(stage))
    );
    assert_snapshot!(without_counters(&result.assert_same_values().sorted()));
}

#[test]
fn a_constant_branch_is_taken_unless_it_may_be_fed() {
    let text = format!(
        "{BRANCHES} which = 7\n c = Case(which, x, 3.0, u) Tout=[f32, f32] branches=[@Scale, @Pass]; fetch y = Neg(c:1)"
    );
    assert_eq!(run_all(&text).assert_same_values().node("y"), "Neg(u)");
    assert!(!run_all(&text.replace("which =", "feed which =")).assert_same_values().fired.contains(&"constant-branch"));
}

#[test]
fn a_loop_loses_its_constants_and_unused_variables() {
    let result = run_all(
        "
        function More(i: i32, x: f32, k: f32, log: f32) -> (go: bool) {
          go = Less(i, 3) T=i32
          return go = go
        }
        function Step(i: i32, x: f32, k: f32, log: f32) -> (j: i32, y: f32, same: f32, longer: f32) {
          j = AddV2(i, 1) T=i32; y = Mul(x, k) T=f32; longer = ConcatV2(log, x, 0) T=f32 N=2
          return j = j
          return y = y
          return same = k
          return longer = longer
        }
        input x: f32[2]
        w = While(0, x, 2.0, x) cond=@More body=@Step; fetch y = Neg(w:1)",
    );
    assert_eq!(result.node("w"), "While(w/in0, x)");
    assert_snapshot!(without_counters(&result.assert_same_values().sorted()));
}

#[test]
fn recursive_and_noinline_functions_stay_calls() {
    let result = run_all(
        "
        function Kept(x: f32) -> (y: f32) with (_noinline=true) {
          y = Neg(x) T=f32
          return y = y
        }
        function Again(x: f32) -> (y: f32) {
          y = Again(x)
          return y = y
        }
        input x: f32[2]; fetch a = Kept(x); fetch b = Again(x)",
    );
    assert!(!result.fired.contains(&"inline-calls"));
    assert_eq!(result.node("b"), "Again(x)");
}

/// The numbers in the names of specialized functions change with every rule that is added.
fn without_counters(text: &str) -> String {
    let mut parts = text.split("_specialized_");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| text + "_specialized" + part.trim_start_matches(|c: char| c.is_ascii_digit()))
}

#[test]
fn a_loop_tells_tensorflow_which_shapes_change() {
    let text = "
        function More(i: i32, x: f32) -> (more: bool) { less = Less(i, 2) T=i32; return more = less }
        function Step(i: i32, x: f32) -> (j: i32, y: f32) {
            next = AddV2(i, 1) T=i32
            twice = ConcatV2(x, x, 0) T=f32 N=2
            return j = next
            return y = twice
        }
        input x: f32[1,4]
        loop = StatelessWhile(0, x) cond=@More body=@Step
        fetch y = Neg(loop:1)
    ";
    let graph = run_all(text).assert_same_values().sorted();
    assert!(graph.contains("output_shapes=[shape[], shape[?,4]]"), "{graph}");
}
