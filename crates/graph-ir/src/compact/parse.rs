//! Parsing of nodes, functions and graphs.

use std::str::FromStr;
use std::sync::Arc;

use hashbrown::HashMap;

use super::lexer::Cursor;
use super::{Listing, literal_name};
use crate::{
    DType, Error, Function, Graph, Library, Name, Node, NodeDef, Result, Signature, Tensor, require, split_tensor_name,
};

fn parse_all<T>(source: &str, parse: impl FnOnce(&mut Cursor<'_>) -> Result<T>) -> Result<T> {
    let mut text = Cursor::new(source);
    text.next_statement();
    let parsed = parse(&mut text).map_err(|error| text.locate(error))?;
    if text.next_statement() {
        let error = text.expected("the end of the text");
        return Err(text.locate(error));
    }
    Ok(parsed)
}

impl FromStr for Tensor {
    type Err = Error;
    fn from_str(source: &str) -> Result<Self> {
        parse_all(source, |text| text.literal())
    }
}

impl FromStr for Signature {
    type Err = Error;
    fn from_str(source: &str) -> Result<Self> {
        parse_all(source, |text| text.signature())
    }
}

impl FromStr for Function {
    type Err = Error;
    fn from_str(source: &str) -> Result<Self> {
        parse_all(source, |text| text.expect("function").and_then(|()| text.function(&Library::default())))
    }
}

impl FromStr for Graph {
    type Err = Error;
    fn from_str(source: &str) -> Result<Self> {
        source.parse().map(|listing: Listing| listing.graph)
    }
}

impl FromStr for Listing {
    type Err = Error;
    fn from_str(source: &str) -> Result<Self> {
        let mut listing = Self { graph: Graph::new(), ..Self::default() };
        let mut edges = Vec::new();
        parse_all(source, |text| {
            while text.next_statement() {
                text.statement(&mut listing, &mut edges)?;
            }
            Ok(())
        })?;
        for (id, inputs) in edges {
            inputs.iter().try_for_each(|input| listing.graph.link_input(id, input))?;
        }
        Ok(listing)
    }
}

impl Cursor<'_> {
    fn statement(&mut self, listing: &mut Listing, edges: &mut Vec<(crate::NodeId, Vec<String>)>) -> Result<()> {
        let graph = &mut listing.graph;
        if self.eat_keyword("version") {
            graph.producer_version = self.number()?;
        } else if self.eat_keyword("function") {
            let function = self.function(&graph.library)?;
            Arc::make_mut(&mut graph.library).add(function)?;
        } else if self.eat_keyword("gradient") {
            let function = self.name()?;
            self.expect("=")?;
            let gradient = self.name()?;
            Arc::make_mut(&mut graph.library).set_gradient(function.into(), gradient.into())?;
        } else {
            let (is_fed, is_fetched) = (self.eat_keyword("feed"), self.eat_keyword("fetch"));
            for NodeDef { mut node, inputs } in self.node()? {
                if let Ok(signature) = graph.signature(&node) {
                    let data = inputs.iter().filter(|input| !input.starts_with('^'));
                    signature.infer_attrs(
                        &data.map(|input| dtype_so_far(graph, input)).collect::<Vec<_>>(),
                        &mut node.attrs,
                    );
                }
                edges.push((graph.add(node, &[])?, inputs));
            }
            let id = edges.last().map(|(id, _)| *id);
            listing.feeds.extend(id.filter(|_| is_fed));
            listing.fetches.extend(id.filter(|_| is_fetched));
        }
        Ok(())
    }

    /// One line's node, after a `Const` for each literal among its inputs.
    fn node(&mut self) -> Result<Vec<NodeDef>> {
        let (mut nodes, mut inputs) = (Vec::new(), Vec::new());
        let is_input = self.eat_keyword("input");
        let name = self.name()?;
        self.expect(if is_input { ":" } else { "=" })?;
        let mut node = if is_input {
            let node = Node::new(name, "Placeholder").with("dtype", self.dtype()?);
            if self.touches('[') { node.with("shape", self.shape()?) } else { node }
        } else if self.at_literal() {
            self.const_node(name)?
        } else {
            let (op, mut slots) = (self.name()?, 0..);
            inputs = self.list(["(", ")"], |text| {
                let slot = slots.next().unwrap_or_default();
                if !text.at_literal() {
                    return text.reference();
                }
                nodes.push(NodeDef { node: text.const_node(literal_name(&name, slot))?, inputs: vec![] });
                Ok(literal_name(&name, slot))
            })?;
            Node::new(name, &op)
        };
        let mut attrs: Vec<_> = node.attrs.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        while !self.at_statement_end() {
            if self.eat("^") {
                inputs.push(format!("^{}", self.name()?));
            } else if self.eat_keyword("on") {
                node.device = Some(String::from_utf8_lossy(&self.string()?).into());
            } else {
                attrs.push(self.attr()?);
            }
        }
        node.attrs = attrs.into_iter().collect();
        nodes.push(NodeDef { node, inputs });
        Ok(nodes)
    }

    fn const_node(&mut self, name: String) -> Result<Node> {
        let value = self.constant()?;
        Ok(Node::new(name, "Const").with("dtype", value.header()?.0).with("value", value))
    }

    fn reference(&mut self) -> Result<String> {
        let mut reference = self.name()?;
        while self.eat(":") {
            reference.extend([":", &self.name()?]);
        }
        Ok(reference)
    }

    fn function(&mut self, library: &Library) -> Result<Function> {
        let mut function = Function::new(self.signature()?);
        if self.eat_word("with") {
            function.attrs = self.attrs()?;
        }
        self.expect("{")?;
        let mut has_shorthands = true;
        while self.next_statement() && self.peek() != Some('}') {
            if self.eat_keyword("verbatim") {
                has_shorthands = false;
            } else if self.eat_keyword("return") {
                let is_control = self.eat("^");
                let name = Name::from(self.name()?);
                self.expect("=")?;
                if is_control {
                    function.signature.control_outputs.push(name.clone());
                    function.control_returns.insert(name, self.name()?.into());
                } else {
                    function.returns.insert(name, self.reference()?);
                }
            } else if self.eat_keyword("argument") {
                function.arg_attrs.insert(self.number()?, self.attrs()?);
            } else {
                function.body.extend(self.node()?);
            }
        }
        self.expect("}")?;
        if has_shorthands {
            spell_out_references(&mut function, library)?;
        }
        Ok(function)
    }
}

fn dtype_so_far(graph: &Graph, input: &str) -> Option<DType> {
    let (name, port) = split_tensor_name(input);
    graph.dtype(graph.find(name)?.output(port.unwrap_or(0) as usize))
}

/// Turns the shorthands `node` and `node:port` into the `node:output:index` that a FunctionDef demands.
fn spell_out_references(function: &mut Function, library: &Library) -> Result<()> {
    let nodes: HashMap<Name, Node> =
        function.body.iter().map(|item| (item.node.name().clone(), item.node.clone())).collect();
    let arguments: hashbrown::HashSet<_> = function.signature.inputs.iter().map(|arg| &*arg.name).collect();
    let references = function.body.iter_mut().flat_map(|item| &mut item.inputs).chain(function.returns.values_mut());
    for reference in references {
        let (name, port) = split_tensor_name(reference);
        let Some(node) = nodes.get(name).filter(|_| !arguments.contains(name)) else { continue };
        let own = (node.op() == &*function.signature.name).then_some(&function.signature);
        let signature = own.map_or_else(|| library.signature_of(node), Ok);
        let signature =
            signature.map_err(|error| error.about(format_args!("write {name}:output:0 for {reference:?}")))?;
        require!(!signature.outputs.is_empty(), "{node} has no output");
        let (arg, index) = match port {
            None => (&signature.outputs[0], 0),
            Some(port) => signature.locate(&signature.outputs, &node.attrs, port as usize)?,
        };
        *reference = format!("{name}:{}:{index}", arg.name);
    }
    Ok(())
}
