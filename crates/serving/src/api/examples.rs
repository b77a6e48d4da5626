//! Classify, Regress and MultiInference: `tf.Example`s in, scores out.

use std::collections::BTreeSet;

use tfgraph_graph_ir::{Bytes, DType, Result, Tensor, error, invalid_argument, require};

use super::{CLASSIFY_METHOD, Call, REGRESS_METHOD, Tensors, required, signature_key};
use crate::pb::inference_result::Result as Inference;
use crate::pb::input::Kind;
use crate::pb::{
    Class, ClassificationRequest, ClassificationResponse, ClassificationResult, Classifications, InferenceResult,
    Input, ModelSpec, MultiInferenceRequest, MultiInferenceResponse, Regression, RegressionRequest, RegressionResponse,
    RegressionResult,
};

fn key_of(spec: Option<&ModelSpec>) -> &str {
    signature_key(spec.map_or("", |spec| &spec.signature_name))
}

impl Call<'_> {
    pub(crate) async fn classify(&self, request: ClassificationRequest) -> Result<ClassificationResponse> {
        let key = key_of(request.model_spec.as_ref());
        let result = self.classifications(key, self.examples(request.input)?).await?;
        Ok(ClassificationResponse { result: Some(result), model_spec: Some(self.servable.spec(key)) })
    }

    pub(crate) async fn regress(&self, request: RegressionRequest) -> Result<RegressionResponse> {
        let key = key_of(request.model_spec.as_ref());
        let result = self.regressions(key, self.examples(request.input)?).await?;
        Ok(RegressionResponse { result: Some(result), model_spec: Some(self.servable.spec(key)) })
    }

    pub(crate) async fn multi_inference(&self, request: MultiInferenceRequest) -> Result<MultiInferenceResponse> {
        let mut keys = BTreeSet::new();
        for task in &request.tasks {
            require!(
                task.model_spec.as_ref().map(|it| &it.name) == request.tasks[0].model_spec.as_ref().map(|it| &it.name),
                "All ModelSpecs in a MultiInferenceRequest must access the same model name."
            );
            let key = signature_key(&required(task.model_spec.as_ref())?.signature_name);
            require!(keys.insert(key), "Duplicate evaluation of signature: {key}");
            require!(self.servable.signature(key).is_some(), "Requested signature not found in model graph: {key}");
            if ![CLASSIFY_METHOD, REGRESS_METHOD].contains(&&*task.method_name) {
                return Err(error!(Unimplemented, "Unsupported signature method_name: {}", task.method_name));
            }
        }

        let examples = self.examples(request.input)?;
        let mut results = Vec::new();
        for task in &request.tasks {
            let key = key_of(task.model_spec.as_ref());
            let result = match &*task.method_name {
                CLASSIFY_METHOD => Inference::ClassificationResult(self.classifications(key, examples.clone()).await?),
                _ => Inference::RegressionResult(self.regressions(key, examples.clone()).await?),
            };
            results.push(InferenceResult { model_spec: Some(self.servable.spec(key)), result: Some(result) });
        }
        Ok(MultiInferenceResponse { results })
    }

    /// A vector of encoded examples.
    fn examples(&self, input: Option<Input>) -> Result<Tensor> {
        let examples = match input.and_then(|input| input.kind) {
            None => Vec::new(),
            Some(Kind::ExampleList(list)) => list.examples,
            Some(Kind::ExampleListWithContext(list)) => {
                let limit = self.api.largest_request;
                if list.context.len().saturating_mul(list.examples.len()) > limit {
                    return Err(error!(
                        ResourceExhausted,
                        "the context, once for each example, takes over {limit} bytes"
                    ));
                }
                // Two encoded messages in a row are their merger.
                list.examples.iter().map(|example| [&list.context[..], example].concat().into()).collect()
            }
        };
        require!(!examples.is_empty(), "Input is empty.");
        if let Some(metrics) = self.metrics() {
            metrics.examples(&self.servable.name, examples.len());
        }
        Ok(Tensor::vector::<Bytes>(examples))
    }

    /// Gives those of `outputs` that the signature has.
    async fn run_on(&self, api: &str, method: &str, key: &str, examples: Tensor, outputs: &[&str]) -> Result<Tensors> {
        let signature = self.servable.signature(key);
        let signature = signature.ok_or_else(|| invalid_argument!("No signature was found with the name: {key}"))?;
        self.check_method(key, &[method])?;
        require!(signature.inputs.len() == 1, "Expected one input Tensor.");
        require!(signature.inputs.contains_key("inputs"), "No input named \"inputs\" found in SignatureDef {key}");
        let present = outputs.iter().filter(|output| signature.outputs.contains_key(**output));
        let present: Vec<_> = present.map(|&output| output.into()).collect();
        require!(!present.is_empty(), "Expected signature {key} to have at least one of the outputs {outputs:?}");
        self.run(api, key, Tensors::from([("inputs".into(), examples)]), present).await
    }

    async fn classifications(&self, key: &str, examples: Tensor) -> Result<ClassificationResult> {
        let count = examples.len();
        let outputs = self.run_on("Classify", CLASSIFY_METHOD, key, examples, &["classes", "scores"]).await?;

        let mut width = None;
        for (name, tensor) in &outputs {
            let &[rows, classes] = tensor.shape() else {
                return Err(invalid_argument!(
                    "Expected Tensor shape: [batch_size num_classes] but got {:?}",
                    tensor.shape()
                ));
            };
            let dtype = if name == "classes" { DType::String } else { DType::F32 };
            check_output(name, tensor, dtype, rows, count)?;
            require!(*width.get_or_insert(classes) == classes, "Tensors class and score should match in dim_size(1).");
        }
        let width = width.unwrap_or(0);
        let labels = outputs.get("classes").map(Tensor::as_slice::<Bytes>).transpose()?;
        let scores = outputs.get("scores").map(Tensor::as_slice::<f32>).transpose()?;

        let class = |index: usize| Class {
            label: labels.map(|labels| labels[index].clone()).unwrap_or_default(),
            score: scores.map_or(0.0, |scores| scores[index]),
        };
        let row = |row: usize| Classifications { classes: (row * width..(row + 1) * width).map(class).collect() };
        Ok(ClassificationResult { classifications: (0..count).map(row).collect() })
    }

    async fn regressions(&self, key: &str, examples: Tensor) -> Result<RegressionResult> {
        let count = examples.len();
        let outputs = self.run_on("Regress", REGRESS_METHOD, key, examples, &["outputs"]).await?;

        let values = &outputs["outputs"];
        let (&[rows] | &[rows, 1]) = values.shape() else {
            return Err(invalid_argument!(
                "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] but got {:?}",
                values.shape()
            ));
        };
        check_output("output", values, DType::F32, rows, count)?;
        Ok(RegressionResult { regressions: values.as_slice()?.iter().map(|&value| Regression { value }).collect() })
    }
}

fn check_output(name: &str, tensor: &Tensor, dtype: DType, rows: usize, examples: usize) -> Result<()> {
    let spelled = |dtype: DType| dtype.tensorflow_name().to_uppercase();
    require!(
        tensor.dtype() == dtype,
        "Expected {name} Tensor of DT_{}. Got: DT_{}",
        spelled(dtype),
        spelled(tensor.dtype())
    );
    require!(rows == examples, "Expected {name} batch size of {examples}. Got: {rows}");
    Ok(())
}
