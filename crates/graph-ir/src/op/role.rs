//! What part an op plays in a graph.

/// The part that an op plays in a graph, whichever of TensorFlow's spellings it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A placeholder, which a run feeds.
    Input {
        /// Whether it has a value without a feed.
        has_default: bool,
    },
    /// A variable that lasts from run to run, as a resource or as a reference.
    Variable,
    /// A call of the function in its attribute `f`.
    Call,
    /// A choice between two functions.
    If,
    /// A choice among several functions.
    Case,
    /// A loop of functions.
    While,
    /// Anything else, including a node whose op is itself a function's name.
    Other,
}

impl Role {
    pub(super) fn of(op: &str) -> Self {
        match op {
            "Placeholder" | "PlaceholderV2" => Self::Input { has_default: false },
            "PlaceholderWithDefault" => Self::Input { has_default: true },
            "VarHandleOp" | "VariableV2" | "Variable" => Self::Variable,
            "PartitionedCall" | "StatefulPartitionedCall" => Self::Call,
            "If" | "StatelessIf" => Self::If,
            "Case" | "StatelessCase" => Self::Case,
            "While" | "StatelessWhile" => Self::While,
            _ => Self::Other,
        }
    }

    /// Whether it is a placeholder, with or without a default.
    pub fn is_input(self) -> bool {
        matches!(self, Self::Input { .. })
    }
}
