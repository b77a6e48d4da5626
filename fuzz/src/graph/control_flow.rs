//! Conditionals, loops and calls, in dataflow and in functional form.

use std::sync::Arc;

use tfgraph_functions::Body;
use tfgraph_graph_ir::{DType, FuncRef, Node, NodeId, Output, Tensor};

use super::builder::{Builder, Region, Value};

fn at(value: &Value, output: Output) -> Value {
    Value { output, ..value.clone() }
}

impl Builder<'_, '_> {
    pub(super) fn control_flow(&mut self) {
        let mut inputs = Vec::new();
        for _ in 0..=self.choices.below(3) {
            let dtype = self.choices.dtype();
            inputs.push(self.recent(|value| !value.is_ref).unwrap_or_else(|| self.operand(dtype)));
        }
        inputs.retain(|input| !input.is_ref);
        let outputs = match self.choices.below(6) {
            _ if inputs.is_empty() => return,
            0 => self.switch_and_merge(&inputs),
            1 => self.dataflow_loop(&inputs),
            2 => self.functional_loop(&inputs),
            kind => self.call(&inputs, kind - 3),
        };
        self.region.values.extend(outputs);
    }

    fn op(&mut self, op: &str, inputs: &[Output]) -> NodeId {
        self.insert(Node::new(op, op), inputs)
    }

    fn number(&mut self, number: i32) -> Output {
        self.source(Tensor::scalar(number)).output
    }

    fn predicate(&mut self) -> Output {
        let computed = self.recent(|value| value.dtype == DType::Bool && value.sample.rank() == 0 && !value.is_ref);
        let sample = Tensor::scalar(self.choices.one_in(2));
        computed.unwrap_or_else(|| self.source(sample)).output
    }

    /// Takes a few steps in a region of its own, and gives a value for each of `like`, of the same dtype.
    fn nested(&mut self, values: Vec<Value>, pivot: Option<NodeId>, like: &[Value]) -> Vec<Value> {
        let inner = Region { values, pivot, last_effect: None, depth: self.region.depth + 1 };
        let outer = std::mem::replace(&mut self.region, inner);
        (0..self.choices.below(4)).for_each(|_| self.step());
        let mut results = Vec::new();
        for model in like {
            let keeps_shape = !self.choices.one_in(4);
            let fits = |value: &Value| value.dtype == model.dtype && !value.is_ref;
            let alike = self.recent(|value| fits(value) && keeps_shape && value.sample.shape() == model.sample.shape());
            results.extend(alike.or_else(|| self.recent(fits)));
        }
        self.region = outer;
        results
    }

    fn switch_and_merge(&mut self, inputs: &[Value]) -> Vec<Value> {
        let predicate = self.predicate();
        let gate = self.op("Switch", &[predicate, predicate]);
        let switches: Vec<_> = inputs.iter().map(|input| self.op("Switch", &[input.output, predicate])).collect();
        let [first, second] = [0, 1].map(|port| {
            let pivot = self.op("Identity", &[gate.output(port)]);
            let values = inputs.iter().zip(&switches).map(|(input, id)| at(input, id.output(port))).collect();
            self.nested(values, Some(pivot), inputs)
        });
        first.iter().zip(second).map(|(a, b)| at(a, self.op("Merge", &[a.output, b.output]).into())).collect()
    }

    fn counter(&mut self) -> Value {
        let start = self.choices.below(4) as i32;
        self.source(Tensor::scalar(start))
    }

    /// The last input does not change from pass to pass.
    fn dataflow_loop(&mut self, inputs: &[Value]) -> Vec<Value> {
        let frame = format!("frame{}_{}", self.case.graph.library.functions().len(), self.case.graph.id_bound());
        let (invariant, variables) = (inputs[inputs.len() - 1].clone(), [&[self.counter()], inputs].concat());
        let [limit, one] = [3, 1].map(|number| self.number(number));
        let mut enter = |output: Output, is_constant: bool| {
            let node = Node::new("Enter", "Enter").with("frame_name", &*frame).with("is_constant", is_constant);
            self.insert(node, &[output]).output(0)
        };
        let [limit, one, entered_invariant] = [limit, one, invariant.output].map(|output| enter(output, true));
        let entered: Vec<_> = variables.iter().map(|variable| enter(variable.output, false)).collect();
        let merges: Vec<_> = entered.iter().map(|&output| self.op("Merge", &[output, output])).collect();
        let less = self.op("Less", &[merges[0].into(), limit]);
        let condition = self.op("LoopCond", &[less.into()]);
        let switches: Vec<_> = merges.iter().map(|&id| self.op("Switch", &[id.into(), condition.into()])).collect();
        let inside: Vec<_> = switches.iter().map(|id| self.op("Identity", &[id.output(1)])).collect();
        let mut values = vec![at(&invariant, entered_invariant)];
        values.extend(variables.iter().zip(&inside).map(|(variable, &id)| at(variable, id.into())));
        let results = self.nested(values, Some(inside[0]), inputs);
        let count = self.op("AddV2", &[inside[0].into(), one]).output(0);
        let results = [count].into_iter().chain(results.iter().map(|result| result.output));
        for ((merge, first), result) in merges.into_iter().zip(entered).zip(results) {
            let next = self.op("NextIteration", &[result]);
            self.case.graph.add_control(inside[0], next);
            self.case.graph.set_inputs(merge, &[first, next.into()]);
        }
        variables
            .iter()
            .zip(switches)
            .map(|(variable, id)| at(variable, self.op("Exit", &[id.into()]).into()))
            .collect()
    }

    /// Adds a function of arguments like `inputs`, whose results `build` makes.
    fn function(
        &mut self,
        inputs: &[Value],
        build: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>,
    ) -> (FuncRef, Vec<Value>) {
        let mut body = Body::new(self.case.graph.without_nodes());
        let args = inputs.iter().map(|input| at(input, body.add_arg("argument", input.dtype))).collect();
        let inner = Region { depth: self.region.depth + 1, ..Region::default() };
        let region = std::mem::replace(&mut self.region, inner);
        std::mem::swap(&mut self.case.graph, &mut body.graph);
        let results = build(self, args);
        std::mem::swap(&mut self.case.graph, &mut body.graph);
        self.region = region;
        for result in &results {
            body.add_result("result", result.output, result.dtype);
        }
        let name = format!("function{}", body.graph.library.functions().len());
        self.case.graph.library = body.graph.library.clone();
        Arc::make_mut(&mut self.case.graph.library).add(body.to_function(&*name).unwrap()).unwrap();
        (FuncRef::new(name), results)
    }

    fn call_node(&mut self, node: Node, first: Option<Output>, inputs: &[Value], results: &[Value]) -> Vec<Value> {
        let sources: Vec<_> = first.into_iter().chain(inputs.iter().map(|input| input.output)).collect();
        self.case.is_deterministic &= inputs.iter().all(|input| input.dtype != DType::Resource);
        let id = self.insert(node, &sources);
        results.iter().enumerate().map(|(port, result)| at(result, id.output(port))).collect()
    }

    fn functional_loop(&mut self, inputs: &[Value]) -> Vec<Value> {
        let variables = [&[self.counter()], inputs].concat();
        let (cond, _) = self.function(&variables, |this, args| {
            let limit = this.number(3);
            let output = this.op("Less", &[args[0].output, limit]).into();
            vec![Value { output, dtype: DType::Bool, is_ref: false, sample: Tensor::scalar(true) }]
        });
        let (body, _) = self.function(&variables, |this, args| {
            let one = this.number(1);
            let count = at(&args[0], this.op("AddV2", &[args[0].output, one]).into());
            [vec![count], this.nested(args, None, inputs)].concat()
        });
        let node = Node::new("while", self.choices.pick(&["While", "StatelessWhile"]));
        self.call_node(node.with("cond", cond).with("body", body), None, &variables, &variables)
    }

    fn call(&mut self, inputs: &[Value], kind: usize) -> Vec<Value> {
        let branch = |this: &mut Self| this.function(inputs, |this, args| this.nested(args, None, inputs));
        let ((function, results), dtypes) = (branch(self), Vec::from_iter(inputs.iter().map(|input| input.dtype)));
        let (node, selector) = match kind {
            0 => {
                let node = Node::new("if", self.choices.pick(&["If", "StatelessIf"])).with("then_branch", function);
                (node.with("else_branch", branch(self).0), Some(self.predicate()))
            }
            1 => {
                let branches = [function, branch(self).0];
                (Node::new("case", "Case").with("branches", branches), Some(self.counter().output))
            }
            _ if self.choices.one_in(3) => {
                let node = Node::new("gradient", "SymbolicGradient").with("f", function).with("Tout", dtypes);
                // Summing gradients in another order changes rounding.
                self.case.is_deterministic = false;
                return self.call_node(node, None, &[inputs, inputs].concat(), inputs);
            }
            _ => {
                let op = self.choices.pick(&["PartitionedCall", "StatefulPartitionedCall"]);
                (Node::new("call", op).with("f", function).with("_noinline", self.choices.one_in(4)), None)
            }
        };
        self.call_node(node.with("Tout", dtypes), selector, inputs, &results)
    }
}
