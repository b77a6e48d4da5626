//! Declaring an op.

use std::ffi::{c_char, c_int};

use tfgraph_graph_ir::{Error, Op, OpDef, Result, Signature, invalid_argument};
use tfgraph_proto::text as text_proto;

use super::shapes::{self, TF_ShapeInferenceContext};
use super::spec::{Attr, arg_text};
use super::{kernels, library};
use crate::boundary::{Builder, from_handle, guarded, into_handle, text};
use crate::status::TF_Status;

/// An op's declaration in the making.
#[derive(Default)]
pub struct TF_OpDefinitionBuilder {
    name: String,
    attrs: Vec<String>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    /// Further fields of the `OpDef`.
    flags: std::collections::BTreeMap<&'static str, bool>,
    shape_function: Option<shapes::ShapeFunction>,
    mistake: Option<Error>,
}

impl Builder for TF_OpDefinitionBuilder {
    fn mistake(&mut self) -> &mut Option<Error> {
        &mut self.mistake
    }
}

impl TF_OpDefinitionBuilder {
    fn signature(&self) -> Result<Signature> {
        let about = |spec: &str, error: Error| error.about(format_args!("{spec:?}"));
        let attrs = self.attrs.iter().map(|spec| Attr::parse(spec).map_err(|error| about(spec, error)));
        let mut attrs: Vec<Attr<'_>> = attrs.collect::<Result<_>>()?;

        let mut source = String::new();
        for (field, specs) in [("input_arg", &self.inputs), ("output_arg", &self.outputs)] {
            for spec in specs {
                let arg = arg_text(spec, &mut attrs).map_err(|error| about(spec, error))?;
                source += &format!("{field} {{ {arg} }}\n");
            }
        }
        source.extend(attrs.iter().map(Attr::to_text));
        source.extend(self.flags.iter().map(|(flag, value)| format!("{flag}: {value}\n")));

        let encoded =
            text_proto::parse("OpDef", &source).map_err(|error| invalid_argument!("a value is malformed: {error}"))?;
        let mut signature = Signature::decode(&encoded)?;
        signature.name = self.name.as_str().into();
        Ok(signature)
    }

    fn register(mut self) -> Result<()> {
        if let Some(mistake) = self.mistake.take() {
            return Err(mistake);
        }
        let signature = self.signature().map_err(|error| error.about(format_args!("op {:?}", self.name)))?;
        let op = Op::register(OpDef::parse(&signature.to_string())?.shape(shapes::infer))?;
        if let Some(function) = self.shape_function {
            shapes::set_function(op, function);
        }
        library::note_op(op);
        kernels::connect(op)
    }

    unsafe fn set_flag(this: *mut Self, flag: &'static str, value: bool) {
        unsafe {
            Self::change(this, |builder| {
                builder.flags.insert(flag, value);
                Ok(())
            })
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOpDefinitionBuilder(op_name: *const c_char) -> *mut TF_OpDefinitionBuilder {
    let builder = into_handle(TF_OpDefinitionBuilder::default());
    unsafe { Builder::change(builder, |builder| text(op_name).map(|name| builder.name = name.into())) };
    builder
}

/// Adds the op for the whole process, and frees the builder. It must come before the graphs that use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterOpDefinition(builder: *mut TF_OpDefinitionBuilder, status: *mut TF_Status) {
    unsafe {
        guarded(status, (), || from_handle(builder).ok_or_else(|| invalid_argument!("the builder is NULL"))?.register())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteOpDefinitionBuilder(builder: *mut TF_OpDefinitionBuilder) {
    unsafe { from_handle(builder) };
}

/// A declaration such as `T: {float, int32} = DT_FLOAT` or `count: int >= 1`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderAddAttr(builder: *mut TF_OpDefinitionBuilder, attr_spec: *const c_char) {
    unsafe { Builder::change(builder, |builder| text(attr_spec).map(|spec| builder.attrs.push(spec.into()))) }
}

/// A declaration such as `x: T` or `parts: count * float`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderAddInput(
    builder: *mut TF_OpDefinitionBuilder,
    input_spec: *const c_char,
) {
    unsafe { Builder::change(builder, |builder| text(input_spec).map(|spec| builder.inputs.push(spec.into()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderAddOutput(
    builder: *mut TF_OpDefinitionBuilder,
    output_spec: *const c_char,
) {
    unsafe { Builder::change(builder, |builder| text(output_spec).map(|spec| builder.outputs.push(spec.into()))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderSetIsCommutative(
    builder: *mut TF_OpDefinitionBuilder,
    is_commutative: bool,
) {
    unsafe { TF_OpDefinitionBuilder::set_flag(builder, "is_commutative", is_commutative) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderSetIsAggregate(
    builder: *mut TF_OpDefinitionBuilder,
    is_aggregate: bool,
) {
    unsafe { TF_OpDefinitionBuilder::set_flag(builder, "is_aggregate", is_aggregate) }
}

/// Unless an op is stateful, its nodes may be folded, merged and dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderSetIsStateful(builder: *mut TF_OpDefinitionBuilder, is_stateful: bool) {
    unsafe { TF_OpDefinitionBuilder::set_flag(builder, "is_stateful", is_stateful) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderSetAllowsUninitializedInput(
    builder: *mut TF_OpDefinitionBuilder,
    allows_uninitialized_input: bool,
) {
    unsafe { TF_OpDefinitionBuilder::set_flag(builder, "allows_uninitialized_input", allows_uninitialized_input) }
}

/// It has no effect: an op runs in a graph of any version.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OpDefinitionBuilderDeprecated(
    _builder: *mut TF_OpDefinitionBuilder,
    _version: c_int,
    _explanation: *const c_char,
) {
}

/// The optimizers rely on the shapes that it sets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpDefinitionBuilderSetShapeInferenceFunction(
    builder: *mut TF_OpDefinitionBuilder,
    shape_inference_func: Option<unsafe extern "C" fn(ctx: *mut TF_ShapeInferenceContext, status: *mut TF_Status)>,
) {
    unsafe {
        Builder::change(builder, |builder| {
            builder.shape_function = shape_inference_func;
            Ok(())
        })
    }
}
