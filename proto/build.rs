//! Compiles `schema/*.proto` into prost messages and into the tables that drive the text format.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};

const ROOTS: [&str; 5] = ["summary.proto", "saved_model.proto", "config.proto", "bundle.proto", "example.proto"];

/// Files whose messages are carried but never interpreted, so that a load does not pay for decoding them.
const OPAQUE_FILES: [&str; 2] = ["debug_info.proto", "object_graph.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut set = protox::compile(ROOTS, ["schema"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("schema.rs"), Schema::of(&set).to_rust()?)?;

    replace_opaque_messages_by_bytes(&mut set);
    prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(set)?;
    Ok(())
}

fn replace_opaque_messages_by_bytes(set: &mut FileDescriptorSet) {
    let opaque: Vec<String> = set
        .file
        .extract_if(.., |file| OPAQUE_FILES.contains(&file.name()))
        .flat_map(|file| file.message_type)
        .map(|message| format!(".tensorflow.{}", message.name()))
        .collect();
    let mut pending: Vec<_> = set.file.iter_mut().flat_map(|file| &mut file.message_type).collect();
    while let Some(message) = pending.pop() {
        for field in message.field.iter_mut().filter(|field| opaque.iter().any(|name| name == field.type_name())) {
            field.set_type(Type::Bytes);
            field.type_name = None;
        }
        pending.extend(&mut message.nested_type);
    }
}

/// Every message and enum, by its name within the package.
#[derive(Default)]
struct Schema<'a> {
    messages: Vec<(String, &'a DescriptorProto)>,
    enums: Vec<(String, &'a EnumDescriptorProto)>,
}

impl<'a> Schema<'a> {
    fn of(set: &'a FileDescriptorSet) -> Self {
        let mut schema = Self::default();
        for file in &set.file {
            schema.add("", &file.message_type, &file.enum_type);
        }
        schema
    }

    fn add(&mut self, scope: &str, messages: &'a [DescriptorProto], enums: &'a [EnumDescriptorProto]) {
        self.enums.extend(enums.iter().map(|item| (format!("{scope}{}", item.name()), item)));
        for message in messages {
            let name = format!("{scope}{}", message.name());
            self.add(&format!("{name}."), &message.nested_type, &message.enum_type);
            self.messages.push((name, message));
        }
    }

    fn kind(&self, field: &FieldDescriptorProto) -> Result<String, String> {
        let name = field.type_name().trim_start_matches(".tensorflow.");
        let index = match field.r#type() {
            Type::Message => self.messages.iter().position(|(other, _)| other == name),
            Type::Enum => self.enums.iter().position(|(other, _)| other == name),
            scalar => return Ok(format!("{scalar:?}")),
        };
        Ok(format!("{:?}({})", field.r#type(), index.ok_or_else(|| format!("{name} is not declared"))?))
    }

    fn to_rust(&self) -> Result<String, Box<dyn Error>> {
        let mut code = String::from("static MESSAGES: &[Message] = &[\n");
        for (name, message) in &self.messages {
            let is_map_entry = message.options.as_ref().is_some_and(|options| options.map_entry());
            writeln!(code, "Message {{ name: {name:?}, is_map_entry: {is_map_entry}, fields: &[")?;
            let mut fields: Vec<_> = message.field.iter().collect();
            fields.sort_by_key(|field| field.number());
            for field in fields {
                writeln!(
                    code,
                    "Field {{ name: {:?}, number: {}, kind: Kind::{}, repeated: {}, oneof: {:?} }},",
                    field.name(),
                    field.number(),
                    self.kind(field)?,
                    field.label() == Label::Repeated,
                    field.oneof_index,
                )?;
            }
            code.push_str("] },\n");
        }
        code.push_str("];\nstatic ENUMS: &[Enum] = &[\n");
        for (name, item) in &self.enums {
            let values: Vec<_> = item.value.iter().map(|value| (value.name(), value.number())).collect();
            writeln!(code, "Enum {{ name: {name:?}, values: &{values:?} }},")?;
        }
        Ok(code + "];\n")
    }
}
