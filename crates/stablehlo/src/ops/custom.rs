//! Custom calls and composites: the operations that StableHLO knows only by name.

use tfgraph_graph_ir::{Attrs, DType, Output, invalid_argument, require};

use super::control::{declared_value, result_types};
use super::{Frame, Values, linalg, operands, require_rank, sort, token, window};
use crate::build::{Size, Value};
use crate::module::{Attribute, Operation, Type};

pub(super) type Lower = fn(&mut Frame<'_>, &Operation, &[Value]) -> Values;

pub(super) fn lowering(target: &str) -> Option<Lower> {
    Some(match target {
        "shape_assertion" => shape_assertion,
        "Sharding" | "LayoutConstraint" | "annotate_device_placement" | "xla.sdy.FuncResultSharding" => {
            |_, _, inputs| Ok(inputs.to_vec())
        }
        "mhlo.erf" => |frame, _, inputs| applied(frame, "Erf", inputs),
        "mhlo.tan" => |frame, _, inputs| applied(frame, "Tan", inputs),
        "mhlo.topk" => |frame, operation, inputs| {
            sort::top_k(frame.b, &operands::<1>(inputs)?[0], operation.setting("mhlo.attributes", "k")?.into())
        },
        "stablehlo.dynamic_top_k" => |frame, _, inputs| {
            let [x, count] = operands(inputs)?;
            require_rank(count, 0)?;
            sort::top_k(frame.b, x, frame.b.size(frame.b.tensor(count)))
        },
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => approximate_top_k,
        "stablehlo.dynamic_reduce_window" => window::dynamic_reduce_window,
        "tf.call_tf_function" => call_back,
        _ => return linalg::lapack(target),
    })
}

fn applied(frame: &Frame<'_>, op: &'static str, inputs: &[Value]) -> Values {
    let [x] = operands(inputs)?;
    Ok(vec![frame.b.map(x, |x| frame.b.op(op, &[x]))])
}

/// A composite names a function that computes it, but some have an op.
pub(super) fn composite(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let is_real = matches!(inputs, [x] if matches!(x.dtype, DType::F32 | DType::F64));
    match operation.text("name")? {
        "chlo.top_k" => {
            sort::top_k(frame.b, &operands::<1>(inputs)?[0], operation.setting("composite_attributes", "k")?.into())
        }
        "chlo.erf" if is_real => applied(frame, "Erf", inputs),
        "chlo.erfc" if is_real => applied(frame, "Erfc", inputs),
        _ => frame.call(operation.text("decomposition")?, inputs),
    }
}

/// Its message has `{0}`, `{1}`... for the operands after the condition.
fn shape_assertion(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let b = frame.b;
    let [condition] = operands(inputs)?;
    if b.known_number(condition.tensor) == Some(1.0) {
        return Ok(Vec::new());
    }

    let mut data = vec![b.tensor(condition)];
    let mut rest = operation.text("error_message").unwrap_or("the shapes of the inputs do not fit the model");
    while let Some((before, after)) = rest.split_once('{')
        && let Some((number, after)) = after.split_once('}')
        && let Some(operand) = number.parse().ok().and_then(|number: usize| inputs[1..].get(number))
    {
        data.extend([b.constant(before.trim()), b.tensor(operand)]);
        rest = after;
    }
    data.push(b.constant(rest.trim()));
    b.keep(b.node("Assert", &data, Attrs::default()));
    Ok(Vec::new())
}

/// On a CPU it is exact. Its operands are the tensors, their initial values, and perhaps the count.
fn approximate_top_k(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (b, results) = (frame.b, operation.results.len());
    require!(results > 0 && inputs.len() >= 2 * results, "it needs a tensor and an initial value for each result");
    let axis = tfgraph_graph_ir::resolve_axis(operation.setting(linalg::SETTINGS, "reduction_dim")?, inputs[0].rank())?;
    let count = match (operation.result(0)?.1.get(axis), inputs.get(2 * results)) {
        (Some(Some(count)), _) => Size::from(*count),
        (_, Some(count)) if count.rank() == 0 => b.size(b.tensor(count)),
        _ => return Err(invalid_argument!("nothing says how many elements it takes")),
    };
    let Some(Attribute::List(called)) = operation.attribute("called_computations") else {
        return Err(invalid_argument!("it has no comparator"));
    };
    let [Attribute::Text(name)] = &called[..] else { return Err(invalid_argument!("it must have one comparator")) };
    sort::sorted(frame, frame.translation.module.function(name)?, &inputs[..results], axis, count)
}

/// What `jax2tf.call_tf` writes: a call of one of the graph's own functions.
fn call_back(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let b = frame.b;
    let index = operation.setting("tf.backend_config", "called_index")?;
    let function = usize::try_from(index).ok().and_then(|index| frame.translation.callbacks.get(index));
    let function = function.ok_or_else(|| invalid_argument!("function_list has no function {index}"))?;

    let tokens = usize::from(matches!(operation.results.first(), Some((_, Type::Token))));
    let args: Vec<Output> = inputs.iter().skip(tokens).map(|input| b.tensor(input)).collect();
    let attrs = Attrs::default().with("f", function.clone()).with("Tout", &result_types(operation)?[tokens..]);
    let id = b.unshared_node("StatefulPartitionedCall", &args, attrs);
    b.keep_in_order(id);

    let results = operation.results[tokens..].iter().enumerate();
    let results = results.map(|(port, (_, declared))| declared_value(b, id.output(port), declared));
    Ok(std::iter::repeat_n(token(b), tokens).chain(results).collect())
}
