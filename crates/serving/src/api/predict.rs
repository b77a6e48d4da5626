//! Predict: tensors in, tensors out.

use std::collections::BTreeMap;

use tfgraph_graph_ir::proto::{listed_to_proto, shape_from_proto, shape_to_proto, tensor_from_proto};
use tfgraph_graph_ir::{Bytes, DType, Result, Tensor, element_count, error, invalid_argument, require};
use tfgraph_proto::TensorProto;
use tfgraph_session::SignatureDef;

use super::{CLASSIFY_METHOD, Call, PREDICT_METHOD, REGRESS_METHOD, Tensors, signature_key};
use crate::pb::{PredictRequest, PredictResponse};

impl Call<'_> {
    pub(crate) async fn predict(&self, request: PredictRequest) -> Result<PredictResponse> {
        let key = signature_key(request.model_spec.as_ref().map_or("", |spec| &spec.signature_name));
        let signature = self.servable.signature(key);
        let signature =
            signature.ok_or_else(|| error!(FailedPrecondition, "Serving signature key \"{key}\" not found."))?;
        let inputs = decode(request.inputs, signature, self.api.largest_request)?;

        let mut outputs = BTreeMap::new();
        for (name, tensor) in self.predict_tensors(key, inputs, request.output_filter).await? {
            outputs.insert(name, encode(tensor, self.api.answers_with_content)?);
        }
        Ok(PredictResponse { outputs, model_spec: Some(self.servable.spec(key)) })
    }

    /// With an empty filter, all outputs.
    pub(crate) async fn predict_tensors(&self, key: &str, inputs: Tensors, mut filter: Vec<String>) -> Result<Tensors> {
        self.check_method(key, &[PREDICT_METHOD, CLASSIFY_METHOD, REGRESS_METHOD])?;
        if filter.is_empty() {
            filter.extend(self.servable.signature(key).into_iter().flat_map(|it| it.outputs.keys().cloned()));
        }
        filter.sort();
        if let Some([twice, _]) = filter.array_windows().find(|[first, second]| first == second) {
            return Err(invalid_argument!("duplicate output tensor alias: {twice}"));
        }
        self.run("Predict", key, inputs, filter).await
    }
}

/// A `TensorProto` of a few bytes can stand for a huge tensor, so sizes are checked first.
fn decode(protos: BTreeMap<String, TensorProto>, signature: &SignatureDef, limit: usize) -> Result<Tensors> {
    let mut total = 0usize;
    let mut tensors = Tensors::new();
    for (key, proto) in protos {
        let about =
            |error: tfgraph_graph_ir::Error| invalid_argument!("tensor parsing error: {key}: {}", error.message());
        total = total.saturating_add(decoded_size(&proto).map_err(about)?);
        if total > limit {
            return Err(error!(ResourceExhausted, "the request's tensors take more than {limit} bytes"));
        }
        let tensor = tensor_from_proto(&proto).map_err(about)?;
        if let Some(declared) = signature.inputs.get(&key).and_then(|input| input.dtype) {
            let (wanted, given) = (declared.tensorflow_name(), tensor.dtype().tensorflow_name());
            require!(wanted == given, "Expects input {key} to be {wanted} but {given} is provided");
        }
        tensors.insert(key, tensor);
    }
    Ok(tensors)
}

fn decoded_size(proto: &TensorProto) -> Result<usize> {
    let shape =
        proto.tensor_shape.as_ref().map_or_else(|| Some(Default::default()), |it| shape_from_proto(it).to_shape());
    let count = element_count(&shape.ok_or_else(|| invalid_argument!("its shape is not fully known"))?)?;
    let element_size = match DType::from_number(proto.dtype) {
        Some(DType::String) => size_of::<Bytes>(),
        dtype => dtype.map_or(0, DType::size),
    };
    Ok(count.saturating_mul(element_size))
}

fn encode(tensor: Tensor, as_content: bool) -> Result<TensorProto> {
    if tensor.dtype().is_handle() {
        return Err(error!(Unimplemented, "an output of type {} cannot be sent", tensor.dtype()));
    }
    let tensor = tensor.to_plain()?;
    if !as_content || tensor.dtype() == DType::String {
        return listed_to_proto(&tensor);
    }
    let (dtype, tensor_shape) = (tensor.dtype().number(), Some(shape_to_proto(&tensor.shape().into())));
    Ok(TensorProto { dtype, tensor_shape, tensor_content: tensor.into_bytes(), ..TensorProto::default() })
}
