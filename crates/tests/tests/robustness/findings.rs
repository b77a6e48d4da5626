//! What fuzzing found, one small graph for each kind.
