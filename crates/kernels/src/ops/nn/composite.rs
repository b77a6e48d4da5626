//! Ops of older graphs that are a few of today's in a row.

use tfgraph_graph_ir::Node;

use crate::ops::math::binary::combine;
use crate::ops::math::cast::cast;
use crate::support::*;
use crate::{Kernel, make_kernel};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("FusedPadConv2D FusedResizeAndPadConv2D", padded_convolution);
    kernels.add("BatchNormWithGlobalNormalization", global_normalization);
    kernels.add("SparseMatMul", sparse_matmul);
}

/// The kernel of another op with one output.
struct Part(Box<dyn Kernel>);

impl Part {
    /// `copied` lists the attributes that it shares with the site's node, and `second` is its input 1, if constant.
    fn new(site: &Site<'_>, mut node: Node, copied: &[&str], second: Option<&Tensor>) -> Result<Self> {
        for &name in copied {
            site.node.attr_value(name).into_iter().for_each(|value| node.attrs.set(name, value.clone()));
        }
        make_kernel(&Site::new(&node, site.context, vec![None, second.cloned()])?).map(Self)
    }

    fn run<const N: usize>(&self, context: &Context<'_>, mut inputs: [Tensor; N]) -> Result<Tensor> {
        let mut outputs = Vec::new();
        self.0.compute(context, &mut inputs, &mut outputs)?;
        Ok(outputs.pop().unwrap_or_default())
    }
}

fn padded_convolution(site: &Site<'_>) -> Made {
    let part = |node, copied: &[&str], second| Part::new(site, node, copied, second);
    let resize = site.attr::<bool>("resize_align_corners").ok().filter(|_| site.inputs.len() == 4);
    let resize =
        resize.map(|corners| part(Node::new("", "ResizeBilinear").with("align_corners", corners), &["T"], None));
    let (resize, pad) = (resize.transpose()?, part(Node::new("", "MirrorPad"), &["T", "mode"], None)?);
    let (dtype, filter) = (site.outputs[0].dtype, site.inputs.len() - 1);
    let convolve = part(Node::new("", "Conv2D"), &["T", "strides", "padding"], site.constant(filter))?;
    kernel(move |context, inputs| {
        let mut x = take(&mut inputs[0]);
        if let Some(resize) = &resize {
            x = cast(context, &resize.run(context, [x, take(&mut inputs[1])])?, dtype)?;
        }
        let padded = pad.run(context, [x, take(&mut inputs[filter - 1])])?;
        convolve.run(context, [padded, take(&mut inputs[filter])])
    })
}

fn global_normalization(site: &Site<'_>) -> Made {
    let (scales, dtype): (bool, _) = (site.attr("scale_after_normalization")?, site.outputs[0].dtype);
    let epsilon = cast(&site.context, &Tensor::from(site.attr::<f32>("variance_epsilon")?), dtype)?;
    let inverse_root = Part::new(site, Node::new("", "Rsqrt"), &["T"], None)?;
    kernel(move |context, inputs| {
        let [x, mean, variance, offset, scale] = std::array::from_fn(|index| take(&mut inputs[index]));
        let [.., channels] = sizes::<4>(&x, "the input")?;
        for (vector, name) in [(&mean, "mean"), (&variance, "variance"), (&offset, "beta"), (&scale, "gamma")] {
            require_shape(vector, &[channels], name)?;
        }
        let mut factor = inverse_root.run(context, [combine(context, "AddV2", variance, epsilon.clone())?])?;
        if scales {
            factor = combine(context, "Mul", factor, scale)?;
        }
        let scaled = combine(context, "Mul", combine(context, "Sub", x, mean)?, factor)?;
        combine(context, "AddV2", scaled, offset)
    })
}

/// The operands are dense; that they hold many zeros is only a hint.
fn sparse_matmul(site: &Site<'_>) -> Made {
    let node = Node::new("", "MatMul").with("T", DType::F32);
    let multiply = Part::new(site, node, &["transpose_a", "transpose_b"], site.constant(1))?;
    halves_as_f32(site, kernel(move |context, inputs| multiply.run(context, [0, 1].map(|at| take(&mut inputs[at])))))
}
