use std::sync::Arc;

use tfgraph_differential::{Tally, search};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, RulePass, Skip};
use tfgraph_session::optimizer::{Options, Phase};

#[test]
fn every_stage_fires_and_no_result_changes() {
    const PROGRAMS: u64 = 2000;
    let (outcome, tally) = Tally::during(|| search(0, 0..PROGRAMS, &Options::default(), 1));
    if let Some((number, finding)) = outcome.findings.first() {
        panic!("program {number} differs\n{finding}");
    }
    assert_eq!(tally.never_fired(), [""; 0]);
    assert!(outcome.compared > PROGRAMS * 3 / 4, "only {} programs run", outcome.compared);
}

/// Wrong only for NaN.
fn negate_comparison(not: NodeRef<'_>) -> Result<Patch, Skip> {
    let less = not.input(0).produced_by(&["Less"])?;
    let mut patch = Patch::new();
    let opposite = patch.op("GreaterEqual", [less.input(0), less.input(1)]);
    Ok(patch.finish(opposite))
}

/// Wrong only for values above six.
fn forget_the_six(relu6: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut patch = Patch::new();
    let relu = patch.op("Relu", [relu6.input(0)]);
    Ok(patch.finish(relu))
}

#[test]
fn a_wrong_rule_is_found_and_shrunk() {
    let rules = [
        Rule::exact("wrong", "!(a < b) => a >= b", &["LogicalNot"], negate_comparison),
        Rule::exact("wrong", "Relu6(x) => Relu(x)", &["Relu6"], forget_the_six),
    ];
    for rule in rules {
        let mut optimizer = Options::none();
        optimizer.add_pass(Phase::BeforeFusion, Arc::new(RulePass::new("mistakes", [rule]))).unwrap();
        let outcome = search(1, 0..20_000, &optimizer, 1);
        let (_, finding) = outcome.findings.first().expect("the rule goes unnoticed");
        assert!(finding.op_count() <= 2, "{finding}");
    }
}
