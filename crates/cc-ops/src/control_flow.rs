//! Conditionals and loops, in dataflow form.

use hashbrown::{HashMap, HashSet};
use tfgraph_graph_ir::{Attrs, Graph, Node, NodeId, Output, Result, Use, invalid_argument};

use crate::{Input, Scope};

/// A branch or loop under construction, or by default the top level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region(Option<usize>);

enum Border {
    Branch { predicate: Output, port: usize },
    Loop { frame: String },
}

struct RegionData {
    parent: Region,
    border: Border,
    /// The node that makes a constant part of the region.
    pivot: Option<NodeId>,
    /// For each tensor from outside, the one that stands for it inside.
    captured: HashMap<Output, Output>,
}

#[derive(Default)]
pub(crate) struct Regions {
    regions: Vec<RegionData>,
    of_node: HashMap<NodeId, Region>,
    /// Results of [`Scope::splice`], which follow from what it was given alone.
    spliced: HashSet<Output>,
}

impl Regions {
    fn open(&mut self, parent: Region, border: Border) -> Region {
        self.regions.push(RegionData { parent, border, pivot: None, captured: HashMap::new() });
        Region(Some(self.regions.len() - 1))
    }

    fn is_inside(&self, output: Output, region: Region) -> bool {
        self.of_node.get(&output.node).copied().unwrap_or_default() == region
    }

    /// Adds a node, bringing tensors from outside across the region's border.
    pub(crate) fn add(&mut self, graph: &mut Graph, region: Region, node: Node, inputs: &[Output]) -> NodeId {
        let Region(Some(index)) = region else { return graph.add_unique(node, inputs) };
        let inside: Vec<_> = inputs.iter().map(|&input| self.capture(graph, region, input)).collect();
        let id = graph.add_unique(node, &inside);
        // A node that reads only invariants would otherwise run once more than the loop's body.
        let is_invariant = |input: &Output| graph[input.node].attr("is_constant") == Ok(true);
        if let Some(pivot) = self.regions[index].pivot.filter(|_| inside.iter().all(is_invariant)) {
            graph.add_control(pivot, id);
        }
        self.of_node.insert(id, region);
        id
    }

    fn capture(&mut self, graph: &mut Graph, region: Region, output: Output) -> Output {
        let Some(index) = region.0.filter(|_| !self.is_inside(output, region)) else { return output };
        if let Some(&inside) = self.regions[index].captured.get(&output) {
            return inside;
        }
        let parent = self.regions[index].parent;
        let (op, attrs, inputs, port) = match &self.regions[index].border {
            Border::Branch { predicate, port } => ("Switch", Attrs::default(), vec![output, *predicate], *port),
            Border::Loop { frame } => {
                ("Enter", Attrs::default().with("frame_name", &**frame).with("is_constant", true), vec![output], 0)
            }
        };
        let is_ref = graph.output_type(output).is_ok_and(|port| port.is_ref);
        let mut node = Node::new(
            format!("{}/{op}", graph[output.node].name()),
            &format!("{}{op}", if is_ref { "Ref" } else { "" }),
        );
        node.attrs = attrs;
        let inside = self.add(graph, parent, graph.with_inferred_attrs(node, &inputs), &inputs).output(port);
        self.of_node.insert(inside.node, region);
        self.regions[index].captured.insert(output, inside);
        inside
    }
}

impl Scope {
    fn enter_region(&self, border: Border) -> Self {
        let region = self.shared.borrow_mut().regions.open(self.region, border);
        let mut scope = self.clone();
        (scope.region, scope.controls) = (region, Vec::new());
        scope
    }

    fn set_pivot(&self, pivot: Output) {
        if let Region(Some(index)) = self.region {
            self.shared.borrow_mut().regions.regions[index].pivot = Some(pivot.node);
        }
    }

    /// Counts a node as part of this scope's region, wherever its inputs are.
    fn claim(&self, output: Output) -> Output {
        self.shared.borrow_mut().regions.of_node.insert(output.node, self.region);
        output
    }

    /// Adds a node whose inputs are already where they must be.
    fn border_node(&self, op: &str, inputs: &[Output]) -> NodeId {
        let mut unbounded = self.clone();
        (unbounded.region, unbounded.controls) = (Region::default(), Vec::new());
        let node = Node::new(self.name_for(op), op);
        let node = self.with_graph(|graph| graph.with_inferred_attrs(node, inputs));
        self.claim(unbounded.add_node(node, inputs).into()).node
    }

    /// Lets `edit` add nodes of its own making to this branch or loop, and gives its results. Those nodes must read only
    /// what is already inside. A failure is recorded, and `fallback` stands for the results.
    #[doc(hidden)]
    pub fn splice(&self, fallback: &[Output], edit: impl FnOnce(&mut Graph) -> Result<Vec<Output>>) -> Vec<Output> {
        let results = edit(&mut self.shared.borrow_mut().graph);
        match results {
            Ok(results) => {
                self.shared.borrow_mut().regions.spliced.extend(&results);
                results.into_iter().map(|result| self.claim(result)).collect()
            }
            Err(error) => {
                self.fail(error);
                fallback.to_vec()
            }
        }
    }

    /// Computes the results of one of two branches, by a scalar bool. Both may use any tensor from outside.
    ///
    /// ```
    /// # use tfgraph_cc_ops::Scope;
    /// # use tfgraph_graph_ir::DType;
    /// let s = Scope::new();
    /// let x = s.input("x", DType::F32, []);
    /// let root = s.cond(s.less(x, 0.0), |s| vec![s.constant(0.0f32)], |s| vec![s.sqrt(x)])[0];
    /// # s.into_graph()?.verify()?;
    /// # Ok::<(), tfgraph_graph_ir::Error>(())
    /// ```
    pub fn cond(
        &self,
        predicate: impl Into<Input>,
        if_true: impl FnOnce(&Self) -> Vec<Output>,
        if_false: impl FnOnce(&Self) -> Vec<Output>,
    ) -> Vec<Output> {
        let scope = self.sub_scope(self.op_name().unwrap_or("cond"));
        let predicate = scope.with_op_name("predicate").identity(predicate);
        type Build<'a> = Box<dyn FnOnce(&Scope) -> Vec<Output> + 'a>;
        let arm = |port: usize, build: Build<'_>| {
            let arm = scope.enter_region(Border::Branch { predicate, port });
            arm.set_pivot(arm.with_op_name("pivot").identity(predicate));
            build(&arm).into_iter().map(|result| arm.identity(result)).collect::<Vec<_>>()
        };
        let (when_true, when_false) = (arm(1, Box::new(if_true)), arm(0, Box::new(if_false)));
        if when_true.len() != when_false.len() {
            self.fail(invalid_argument!(
                "the branches of {:?} give {} and {} results",
                scope.prefix,
                when_true.len(),
                when_false.len()
            ));
        }
        when_false.into_iter().zip(when_true).map(|(a, b)| scope.border_node("Merge", &[a, b]).into()).collect()
    }

    /// Replaces the loop variables by what `body` gives for as long as `condition` holds, and gives their last
    /// values. Both may use any tensor from outside.
    ///
    /// ```
    /// # use tfgraph_cc_ops::Scope;
    /// let s = Scope::new();
    /// let start = [s.constant(1), s.constant(1)];
    /// let factorial = s.while_loop(&start, |s, v| s.less_equal(v[0], 5), |s, v| vec![s.add_v2(v[0], 1), s.mul(v[1], v[0])])[1];
    /// # s.into_graph()?.verify()?;
    /// # Ok::<(), tfgraph_graph_ir::Error>(())
    /// ```
    pub fn while_loop(
        &self,
        initial: &[Output],
        condition: impl FnOnce(&Self, &[Output]) -> Output,
        body: impl FnOnce(&Self, &[Output]) -> Vec<Output>,
    ) -> Vec<Output> {
        let scope = self.sub_scope(self.op_name().unwrap_or("while"));
        if initial.is_empty() {
            self.fail(invalid_argument!("loop {:?} needs at least one variable", scope.prefix));
            return Vec::new();
        }
        let frame = scope.prefix.trim_end_matches('/');
        let inside = scope.enter_region(Border::Loop { frame: frame.into() });
        let enter = |&value: &Output| {
            inside.claim(scope.op("Enter", [vec![value.into()]], Attrs::default().with("frame_name", frame)).into())
        };
        let entered: Vec<Output> = initial.iter().map(enter).collect();
        let merges: Vec<Output> =
            entered.iter().map(|&value| inside.border_node("Merge", &[value, value]).into()).collect();

        inside.set_pivot(merges[0]);
        let goes_on = inside.op("LoopCond", [vec![condition(&inside, &merges).into()]], Attrs::default());
        let switches: Vec<NodeId> =
            merges.iter().map(|&merge| inside.border_node("Switch", &[merge, goes_on.into()])).collect();
        let variables: Vec<Output> = switches.iter().map(|switch| inside.identity(switch.output(1))).collect();
        inside.set_pivot(variables[0]);
        let next = body(&inside, &variables);
        if next.len() != merges.len() {
            self.fail(invalid_argument!(
                "the body of {frame:?} gives {} results for {} variables",
                next.len(),
                merges.len()
            ));
        }
        for (merge, value) in merges.iter().zip(next) {
            let onward = inside.op("NextIteration", [vec![value.into()]], Attrs::default());
            let shared = &mut *self.shared.borrow_mut();
            shared.graph.set_input(Use { node: merge.node, slot: 1 }, onward.into());
            // A value from the condition's side is live on the last pass too, and would go round for ever.
            if !shared.regions.spliced.contains(&value) {
                shared.graph.add_control(variables[0].node, onward);
            }
        }
        for merge in &merges {
            self.with_graph(|graph| graph.verify_node(merge.node)).unwrap_or_else(|error| self.fail(error));
        }
        switches.into_iter().map(|switch| scope.border_node("Exit", &[switch.into()]).into()).collect()
    }
}
