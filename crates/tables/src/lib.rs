//! Arrow batches in, Arrow batches out.
