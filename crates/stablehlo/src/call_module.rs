//! `XlaCallModule`: its attributes, and how its inputs reach the module's `main`.

use tfgraph_graph_ir::{
    Attrs, Bytes, DType, Evaluator, FuncRef, Function, Node, Output, PartialShape, Result, error, require,
};

use crate::build::{Builder, Value};
use crate::bytecode::parse;
use crate::module::Type;
use crate::ops::{Frame, Translation, check_supported, declared_value, token};

/// A tensor of a declared type, which a run checks unless the optimizers can.
pub(crate) fn checked_arg(b: &Builder<'_>, declared: &Type) -> Result<Value> {
    let (dtype, sizes) = declared.tensor()?;
    let shape = PartialShape::from_sizes(&sizes.iter().map(|size| size.unwrap_or(-1)).collect::<Vec<_>>());
    let checked = b.op_with("EnsureShape", &[b.arg(dtype)], Attrs::default().with("shape", shape));
    Ok(declared_value(b, checked, declared))
}

/// The function that computes the node, last, and those that it uses.
pub(crate) fn translate(node: &Node, name: &str, evaluator: &dyn Evaluator) -> Result<Vec<Function>> {
    if !node.attr::<Vec<Bytes>>("dim_args_spec")?.is_empty() {
        return Err(error!(Unimplemented, "it has dim_args_spec, which TensorFlow no longer reads either"));
    }
    let module = parse(&node.attr::<Bytes>("module")?)?;
    check_supported(&module)?;
    let main = module.function("main")?;
    let b = Builder::new(evaluator);

    let mut args = Vec::new();
    let platforms: Vec<&str> = node.attr("platforms")?;
    if platforms.len() > 1 {
        let (_, declared) = main.args.first().ok_or_else(|| error!(InvalidArgument, "main takes no platform index"))?;
        let index = platforms.iter().position(|platform| platform.eq_ignore_ascii_case("cpu")).unwrap_or(0);
        args.push(b.splat(b.number(declared.tensor()?.0, index as f64), &[]));
    }
    let mut takes = Vec::new();
    for (_, declared) in &main.args[args.len()..] {
        if let Type::Token = declared {
            args.push(token(&b));
        } else {
            takes.push(declared.tensor()?.0);
            args.push(checked_arg(&b, declared)?);
        }
    }
    let given: Vec<DType> = node.attr("Tin")?;
    require!(takes == given, "the module takes {takes:?}, but is given {given:?}");

    let callbacks: Vec<FuncRef> = node.attr::<Vec<&FuncRef>>("function_list")?.into_iter().cloned().collect();
    let translation = Translation::new(&module, name, &callbacks);
    let results = Frame::new(&translation, &b).call("main", &args)?;

    // Tokens come first.
    let wanted: Vec<DType> = node.attr("Tout")?;
    let tokens = main.args.iter().filter(|(_, declared)| matches!(declared, Type::Token)).count();
    let results = results.get(tokens..).unwrap_or_default();
    let gives: Vec<DType> = results.iter().map(|result| result.dtype).collect();
    require!(gives == wanted, "the module gives {gives:?}, but the node declares {wanted:?}");
    let results: Vec<Output> = results.iter().map(|result| b.tensor(result)).collect();

    let mut functions = translation.functions.into_inner();
    functions.push(b.finish(name, &results)?);
    Ok(functions)
}
