//! The real program on loopback, called as its clients call it.

mod batching;
mod config;
mod grpc;
mod limits;
mod rest;
mod support;
mod versions;
