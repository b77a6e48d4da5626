//! Builds a small network, takes its gradients, and trains it to compute exclusive or.

use tfgraph_cc_ops::{Scope, options};
use tfgraph_functions::add_gradients;
use tfgraph_session::ndarray::array;
use tfgraph_session::{DType, Output, Result, Session, SessionOptions};

const HIDDEN: i64 = 8;

/// The loss before each step.
fn train(steps: usize) -> Result<Vec<f32>> {
    let s = Scope::new();
    let (x, labels) = (s.input("x", DType::F32, [-1, 2]), s.input("labels", DType::F32, [-1, 1]));

    let (mut variables, mut initializers) = (Vec::new(), Vec::new());
    let mut variable = |shape: [i64; 2]| {
        let seed = options::RandomStandardNormal::default().seed(1 + variables.len() as i64);
        let variable = s.variable_v2(shape.into(), DType::F32);
        initializers.push(s.assign(variable, s.random_standard_normal_with(s.constant(shape), DType::F32, seed)));
        variables.push(variable);
        variable
    };
    let hidden = s.tanh(s.add_v2(s.mat_mul(x, variable([2, HIDDEN])), variable([1, HIDDEN])));
    let prediction = s.mat_mul(hidden, variable([HIDDEN, 1]));
    let loss = s.with_op_name("loss").mean(s.squared_difference(prediction, labels), [0, 1]);

    // No variable may change before the loss and every gradient have read it.
    let gradients = add_gradients(&s.sub_scope("gradients"), &[loss], &variables)?;
    let after = s.with_control_dependencies(gradients.iter().copied().chain([loss]));
    let update = |(&variable, &gradient): (&Output, &Output)| after.apply_gradient_descent(variable, 0.05, gradient);
    let updates: Vec<_> = variables.iter().zip(&gradients).map(update).collect();
    s.with_control_dependencies(updates).with_op_name("train").no_op();
    s.with_control_dependencies(initializers).with_op_name("init").no_op();

    let session = Session::new(s.into_graph()?, SessionOptions::default());
    session.run_targets(&[], &[], &["init"])?;
    let feeds = [
        ("x", array![[0.0f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]].into()),
        ("labels", array![[0.0f32], [1.0], [1.0], [0.0]].into()),
    ];
    (0..steps).map(|_| Ok(session.run_targets(&feeds, &["loss"], &["train"])?[0].as_slice()?[0])).collect()
}

fn main() -> Result<()> {
    for (step, loss) in train(1001)?.into_iter().enumerate().step_by(100) {
        println!("step {step:4}: loss {loss:.6}");
    }
    Ok(())
}

#[test]
fn the_loss_falls() {
    let losses = train(1000).unwrap();
    assert!(losses[0] > 0.1 && losses[999] < 0.001, "from {} to {}", losses[0], losses[999]);
}
