//! Values as people and scripts read them.

use serde_json::Value;
use tfgraph_graph_ir::{AttrValue, Bytes, DType, Graph, Output, PartialShape, Shapes, Tensor};

/// An attribute's value in the compact text form, cut to what can be read at a glance.
pub(crate) fn attr(value: &AttrValue) -> String {
    const LONGEST: usize = 400;
    const LARGEST_EXPANDED: usize = 1 << 16;
    let mut text = match value {
        AttrValue::Tensor(constant) => match (constant.tensor_within(LARGEST_EXPANDED), constant.header()) {
            (Some(tensor), _) => format!("{tensor:.8}"),
            (None, Ok((dtype, shape))) => format!("{dtype}{}{{...}}", PartialShape::from(&shape[..])),
            (None, Err(error)) => format!("a malformed tensor: {}", error.message()),
        },
        _ => format!("{value:.8}"),
    };
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push_str("...");
    }
    text
}

/// A tensor's type, as in `f32[?,3]`. An unknown rank has no brackets.
pub(crate) fn tensor_type(dtype: Option<DType>, shape: &PartialShape) -> String {
    let shape = shape.rank().map(|_| shape.without_symbols().to_string());
    format!("{}{}", dtype.map_or("?", DType::name), shape.unwrap_or_default())
}

/// A tensor's shape, from inference and from what TensorFlow noted in the file.
pub(crate) fn known_shape(graph: &Graph, inferred: &Shapes, output: Output) -> PartialShape {
    let inferred = inferred.shape(output);
    let noted = graph[output.node].attrs.get("_output_shapes").and_then(|shapes| shapes.get::<&[_]>().ok());
    let noted = noted.and_then(|shapes| shapes.get(output.port as usize)?.get::<PartialShape>().ok());
    noted.and_then(|noted| inferred.merge(&noted).ok()).unwrap_or_else(|| inferred.clone()).without_symbols()
}

/// The elements in row-major order, or null for handles.
///
/// What JSON has no form for is a list or a string: a complex number is `[real, imaginary]`, a string that is not UTF-8
/// is its bytes, and the floats that are not finite are `"NaN"`, `"inf"` and `"-inf"`.
pub(crate) fn json_values(tensor: &Tensor) -> Value {
    fn float(value: impl ToString) -> Value {
        // Through text, so that an f32 keeps its few digits.
        let text = value.to_string();
        text.parse().ok().and_then(serde_json::Number::from_f64).map_or(Value::String(text), Value::Number)
    }
    fn each<T: tfgraph_graph_ir::Element>(tensor: &Tensor, convert: impl Fn(&T) -> Value) -> Option<Value> {
        Some(tensor.as_slice().ok()?.iter().map(convert).collect())
    }
    let pair = |real, imaginary| Value::Array(vec![real, imaginary]);
    match tensor.dtype() {
        DType::Bool => each(tensor, |&flag: &bool| flag.into()),
        DType::U64 => each(tensor, |&number: &u64| number.into()),
        DType::I64 => each(tensor, |&number: &i64| number.into()),
        DType::F64 => each(tensor, |&number: &f64| float(number)),
        DType::C64 => each(tensor, |z: &tfgraph_graph_ir::Complex32| pair(float(z.re), float(z.im))),
        DType::C128 => each(tensor, |z: &tfgraph_graph_ir::Complex64| pair(float(z.re), float(z.im))),
        DType::String => each(tensor, |text: &Bytes| str::from_utf8(text).map_or_else(|_| text[..].into(), Into::into)),
        dtype => {
            let convert = |number: f64| if dtype.is_float() { float(number as f32) } else { (number as i64).into() };
            tensor.to_f64s().ok().map(|numbers| numbers.into_iter().map(convert).collect())
        }
    }
    .unwrap_or_default()
}
