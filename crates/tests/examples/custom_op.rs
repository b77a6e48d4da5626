//! Adds an op with its shape function, kernel and gradient, and a pass that introduces it.
//!
//! `cargo run -p tfgraph-tests --example custom_op`

use std::sync::Arc;

use tfgraph_cc_ops::Scope;
use tfgraph_functions::{add_gradients, register_gradient};
use tfgraph_graph_ir::{DType, Graph, Op, OpDef, Result, Tensor};
use tfgraph_kernels::{kernel, register_kernel};
use tfgraph_optimizer::{Options, Phase};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, RulePass, Skip};
use tfgraph_session::{Request, Session, SessionOptions};

fn register_cube() -> Result<()> {
    Op::register(OpDef::parse("Cube(x: f32) -> (y: f32)")?.shape(|c| c.set(0, c.shape(0).clone())))?;

    register_kernel("Cube", |_site| {
        kernel(|context, inputs| {
            let mut out = context.writable(std::mem::take(&mut inputs[0]))?;
            out.as_mut_slice::<f32>()?.iter_mut().for_each(|x| *x = *x * *x * *x);
            Ok(out)
        })
    })?;

    register_gradient("Cube", |g| Ok(vec![Some(g.mul(g.dy(), g.mul(g.square(g.x(0)), 3.0)))]))
}

/// Square(x) * x => Cube(x).
fn introduce_cube(product: NodeRef<'_>) -> Result<Patch, Skip> {
    product.either_order(|square, x| {
        Skip::unless(x.dtype() == DType::F32 && square.solely_produced_by(&["Square"])?.input(0) == x)?;
        let mut patch = Patch::new();
        let cube = patch.op("Cube", [x]);
        Ok(patch.finish(cube))
    })
}

/// The ops that run for `Square(x) * x`.
fn ops_with_the_pass() -> Result<Vec<&'static str>> {
    let rule = Rule::exact("introduce-cube", "Square(x) * x => Cube(x)", &["Mul"], introduce_cube);
    let mut optimizer = Options::default();
    optimizer.add_pass(Phase::BeforeFusion, Arc::new(RulePass::new("cubes", [rule])))?;
    let mut options = SessionOptions::default();
    options.optimizer = Some(optimizer);

    let graph: Graph = "input x: f32[?]; square = Square(x); y = Mul(square, x)".parse()?;
    let request = Request::named(&graph, &["x"], &["y"], &[])?;
    let mut ops = Vec::new();
    Session::new(graph, options).profile(&request, vec![Tensor::from([2f32])], |timing| ops.push(timing.op))?;
    Ok(ops)
}

/// The cubes of 2 and 3, and the slopes there.
fn values_and_slopes() -> Result<Vec<Tensor>> {
    let graph: Graph = "input x: f32[2]; y = Cube(x)".parse()?;
    let (x, y) = (graph.output_named("x")?, graph.output_named("y")?);
    let scope = Scope::over(graph);
    let slope = add_gradients(&scope, &[y], &[x])?[0];
    let session = Session::new(scope.into_graph()?, SessionOptions::default());
    session.run_once(&Request::new([x], [y, slope], []), vec![Tensor::from([2f32, 3.0])])
}

fn main() -> Result<()> {
    register_cube()?;
    println!("values and slopes: {:?}", values_and_slopes()?);
    println!("with the pass, Square(x) * x runs as {:?}", ops_with_the_pass()?);
    Ok(())
}

#[test]
fn all_four_take_effect_and_none_can_be_added_twice() -> Result<()> {
    use tfgraph_graph_ir::{Code, Shapes};

    register_cube()?;
    assert_eq!(values_and_slopes()?, [Tensor::from([8f32, 27.0]), Tensor::from([12f32, 27.0])]);
    assert_eq!(ops_with_the_pass()?, ["Cube"]);
    let graph: Graph = "input x: f32[2,5]; y = Cube(x)".parse()?;
    assert_eq!(Shapes::infer(&graph, None).shape(graph.output_named("y")?).to_string(), "[2,5]");

    let refusals = [
        register_cube(),
        Op::register(OpDef::parse("Relu(x: f32) -> (y: f32)")?).map(drop),
        register_kernel("Cube", |_| unreachable!()),
        register_gradient("Relu", |_| unreachable!()),
        Options::default().add_pass(Phase::AfterFusion, Arc::new(RulePass::new("arithmetic", []))),
    ];
    assert_eq!(refusals.map(|refusal| refusal.map_err(|error| error.code())), [Err(Code::AlreadyExists); 5]);
    Ok(())
}
