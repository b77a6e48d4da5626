//! What the memory limit counts besides tensors of numbers, and for how long.

use tfgraph_graph_ir::{Bytes, Code, Tensor};
use tfgraph_session::{Session, SessionOptions};
use tfgraph_tests::graph;

const COUNT: usize = 10_000;
/// The size of a string tensor's element.
const ELEMENT: usize = size_of::<Bytes>();

fn session(text: &str, limit: usize) -> Session {
    let mut options = SessionOptions::default();
    options.memory_limit = Some(limit);
    Session::new(graph(text), options)
}

fn count() -> [(&'static str, Tensor); 1] {
    [("n", Tensor::scalar(COUNT as i32))]
}

/// Distinct, and 100 bytes each.
fn words() -> Tensor {
    Tensor::vector((0..COUNT).map(|number| Bytes::from(format!("{number:0100}"))).collect())
}

/// `y` counts for at least this much while it is held, for nothing after, and is refused under a lower limit.
#[track_caller]
fn assert_counted(text: &str, least: usize) {
    let text = format!("input n: i32[]; numbers = Range(0, n, 1); {text}");
    let roomy = session(&text, 1 << 30);
    let held = roomy.run(&count(), &["y"]).unwrap();
    assert!(roomy.memory_in_use() >= least, "{} bytes for {text}", roomy.memory_in_use());
    drop(held);
    assert_eq!(roomy.memory_in_use(), 0, "{text}");

    let tight = session(&text, least - 1);
    assert_eq!(tight.run(&count(), &["y"]).unwrap_err().code(), Code::ResourceExhausted, "{text}");
    assert_eq!(tight.memory_in_use(), 0, "{text}");
}

#[test]
fn strings_count_with_their_elements_and_bytes() {
    let wide = "wide = AsString(numbers) width=100";
    for last in ["Identity(wide)", "StringUpper(wide)", "StringStrip(wide)", "Add(wide, \"!\")", "EncodeBase64(wide)"] {
        assert_counted(&format!("{wide}; y = {last}"), COUNT * (ELEMENT + 100));
    }
    let split =
        r#"size = Pack(n); texts = Fill(size, "a b c"); parts = StringSplit(texts, " "); y = Identity(parts:1)"#;
    assert_counted(split, 3 * COUNT * ELEMENT);
}

#[test]
fn lists_and_arrays_count_with_their_items() {
    let least = COUNT * size_of::<Tensor>();
    assert_counted("y = TensorListReserve(-1, n) element_dtype=f32", least);
    assert_counted("y = TensorListFromTensor(numbers, -1)", least);
    assert_counted("y = TensorArrayV3(n) dtype=f32", least);
}

#[test]
fn a_stack_counts_with_its_items() {
    let text = "function Below(i: i32, n: i32, s: resource) -> (go: bool) { less = Less(i, n) T=i32; return go = less }
        function Push(i: i32, n: i32, s: resource) -> (j: i32, m: i32, t: resource) {
            pushed = StackPushV2(s, i) T=i32; next = AddV2(pushed, 1) T=i32; return j = next; return m = n; return t = s }
        stack = StackV2(-1) elem_type=i32; all = While(0, n, stack) cond=@Below body=@Push; y = Identity(all:2)";
    assert_counted(text, COUNT * size_of::<Tensor>());
}

#[test]
fn a_table_counts_what_it_holds_now() {
    let text = "input words: str[?]; table = MutableHashTableV2() key_dtype=str value_dtype=str
        insert = LookupTableInsertV2(table, words, words); remove = LookupTableRemoveV2(table, words)
        clear = LookupTableImportV2(table, str[0]{}, str[0]{}); size = LookupTableSizeV2(table)";
    let run = |session: &Session, target: &str| {
        session.run_targets(&[("words", words())], &[], &[target]).map(|_| session.memory_in_use())
    };
    let roomy = session(text, 1 << 30);
    let full = run(&roomy, "insert").unwrap();
    assert!(full >= 2 * COUNT * (ELEMENT + 100), "{full}");
    assert_eq!(run(&roomy, "remove").unwrap(), full - COUNT * 100, "the values stay until they are overwritten");
    assert_eq!(run(&roomy, "insert").unwrap(), full);
    assert_eq!(run(&roomy, "clear").unwrap(), 0);

    let tight = session(text, full - 1);
    assert_eq!(run(&tight, "insert").unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(tight.run(&[], &["size"]).unwrap(), [Tensor::scalar(0i64)]);
}

#[test]
fn a_variable_that_is_written_while_it_is_read_counts_twice() {
    let numbers = Tensor::vector(vec![0i64; COUNT]);
    for (value, dtype, row, size) in [(words(), "str", r#"["new"]"#, ELEMENT), (numbers, "i64", "i64[1]{1}", 8)] {
        let text = format!(
            r#"input x: {dtype}[?]; v = VarHandleOp() dtype={dtype} shape=shape[?] shared_name="v"
            set = AssignVariableOp(v, x); read = ReadVariableOp(v) dtype={dtype}
            update = ResourceScatterUpdate(v, [0], {row})"#
        );
        let session = session(&text, 1 << 30);
        session.run_targets(&[("x", value.clone())], &[], &["set"]).unwrap();
        let read = session.run(&[], &["read"]).unwrap();
        session.run_targets(&[], &[], &["update"]).unwrap();
        assert_eq!((session.memory_in_use(), &read[0]), (2 * COUNT * size, &value));
        drop(read);
        assert_eq!(session.memory_in_use(), COUNT * size);
    }
}

/// Each trip writes the list, and then reads the list as it was. `y` is the sum of what was read.
const FUNCTIONAL: &str = "
    function Below(i: i32, n: i32, list: variant, sum: i32) -> (go: bool) { less = Less(i, n) T=i32; return go = less }
    function Step(i: i32, n: i32, list: variant, sum: i32) -> (j: i32, m: i32, changed: variant, more: i32) {
        written = TensorListSetItem(list, i, 0) element_dtype=i32
        read = TensorListGetItem(list, i, -1) ^written element_dtype=i32
        added = AddV2(sum, read) T=i32; next = AddV2(i, 1) T=i32
        return j = next; return m = n; return changed = written; return more = added }
    all = While(0, n, first, 0) cond=@Below body=@Step; y = Identity(all:3)";

const DATAFLOW: &str = r#"
    i0 = Enter(0) frame_name="loop"; list0 = Enter(first) frame_name="loop"; sum0 = Enter(0) frame_name="loop"
    end = Enter(n) frame_name="loop" is_constant=true; zero = Enter(0) frame_name="loop" is_constant=true
    one = Enter(1) frame_name="loop" is_constant=true; any = Enter(-1) frame_name="loop" is_constant=true
    i1 = Merge(i0, i2) T=i32 N=2; list1 = Merge(list0, list2) T=variant N=2; sum1 = Merge(sum0, sum2) T=i32 N=2
    less = Less(i1, end) T=i32; go = LoopCond(less)
    i = Switch(i1, go) T=i32; list = Switch(list1, go) T=variant; sum = Switch(sum1, go) T=i32
    written = TensorListSetItem(list:1, i:1, zero) element_dtype=i32
    read = TensorListGetItem(list:1, i:1, any) ^written element_dtype=i32
    added = AddV2(sum:1, read) T=i32; next = AddV2(i:1, one) T=i32
    i2 = NextIteration(next) T=i32; list2 = NextIteration(written) T=variant; sum2 = NextIteration(added) T=i32
    y = Exit(sum) T=i32"#;

/// A copy of all items in each trip would make the loop quadratic, and would double its peak.
#[test]
fn writing_a_list_that_is_still_to_be_read_copies_little_of_it() {
    for (body, optimize) in [(FUNCTIONAL, true), (FUNCTIONAL, false), (DATAFLOW, true), (DATAFLOW, false)] {
        let mut options = SessionOptions::default();
        options.optimizer = options.optimizer.filter(|_| optimize);
        let list = "input n: i32[]; numbers = Range(0, n, 1); first = TensorListFromTensor(numbers, -1)";
        let session = Session::new(graph(&format!("{list}\n{body}")), options);
        let sum = (0..COUNT as i32).sum::<i32>();
        assert_eq!(session.run(&count(), &["y"]).unwrap(), [Tensor::scalar(sum)]);
        let items = COUNT * size_of::<Tensor>();
        assert!((items..items + items / 4).contains(&session.peak_memory()), "{}", session.peak_memory());
    }
}
