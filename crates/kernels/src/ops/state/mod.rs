//! State that outlives an op, and effects outside the graph.

mod candidates;
mod checks;
mod distributions;
pub(crate) mod draws;
pub(crate) mod files;
mod items;
pub(crate) mod list;
mod old_files;
mod old_tensor_array;
mod philox;
mod random;
pub(crate) mod serialized;
mod stack;
mod summaries;
mod tensor_array;
mod training;
mod update_rules;
mod variables;

use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    candidates::register(kernels);
    distributions::register(kernels);
    old_files::register(kernels);
    old_tensor_array::register(kernels);
    checks::register(kernels);
    files::register(kernels);
    list::register(kernels);
    random::register(kernels);
    stack::register(kernels);
    summaries::register(kernels);
    tensor_array::register(kernels);
    training::register(kernels);
    variables::register(kernels);
}
