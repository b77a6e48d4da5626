//! Layers of neural networks, with weights that fit, for the fusions.

use tfgraph_graph_ir::{DType, Node, Tensor};

use super::builder::{Builder, Value};

impl Builder<'_, '_> {
    fn weights(&mut self, shape: &[usize]) -> Value {
        let sample = self.choices.tensor(DType::F32, shape);
        let output = self.insert(Node::constant("w", sample.clone()), &[]).into();
        Value { output, dtype: DType::F32, is_ref: false, sample }
    }

    fn images(&mut self) -> Value {
        let fits = |value: &Value| {
            value.dtype == DType::F32 && !value.is_ref && value.sample.rank() == 4 && !value.sample.is_empty()
        };
        self.recent(fits).unwrap_or_else(|| {
            let [batch, rows, columns] = [2, 6, 6].map(|most| 1 + self.choices.below(most));
            let channels = self.choices.pick(&[3, 1, 8, 9]);
            let sample = self.choices.tensor(DType::F32, &[batch, rows, columns, channels]);
            self.source(sample)
        })
    }

    pub(super) fn layer(&mut self) {
        let x = self.images();
        let (channels, width) = (x.sample.shape()[3], self.choices.pick(&[2, 1, 8, 17]));
        let ([rows, columns], stride) = (self.choices.pick(&[[1, 1], [3, 3], [2, 3]]), self.choices.pick(&[1, 1, 2]));
        let padding = self.choices.pick(&["SAME", "VALID"]);
        let sliding = |op| Node::new("layer", op).with("strides", [1, stride, stride, 1]).with("padding", padding);
        let plain = |op| Node::new("layer", op);
        let (node, operands) = match self.choices.below(10) {
            0 | 1 => (sliding("Conv2D"), vec![self.weights(&[rows, columns, channels, width])]),
            2 => (sliding("DepthwiseConv2dNative"), vec![self.weights(&[rows, columns, channels, 1 + width % 2])]),
            3 => (sliding(self.choices.pick(&["MaxPool", "AvgPool"])).with("ksize", [1, rows, columns, 1]), vec![]),
            4 => (plain("BatchMatMulV2"), vec![self.weights(&[channels, width])]),
            5 => (plain(self.choices.pick(&["BiasAdd", "Mul", "AddV2", "Sub"])), vec![self.weights(&[channels])]),
            6 => {
                let statistics = (0..4).map(|_| self.weights(&[channels])).collect();
                (plain("FusedBatchNormV3").with("is_training", false), statistics)
            }
            7 => {
                let [before, after] = [(); 2].map(|()| self.choices.below(3) as i32);
                let amounts = Tensor::from_vec(&[4, 2], vec![0, 0, before, after, after, before, 0, 0]).unwrap();
                (plain("Pad"), vec![self.source(amounts)])
            }
            _ => (plain(self.choices.pick(&["Relu", "Relu6", "Sigmoid", "Tanh", "LeakyRelu", "Softmax"])), vec![]),
        };
        let known = self.region.values.len();
        self.try_node(node, &[vec![x], operands].concat());
        // What a batch norm gives besides its result is unspecified in inference.
        self.region.values.truncate(known + 1);
    }
}
