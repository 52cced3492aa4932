//! Tests through SQL, in one binary so that they link once.

#[cfg(feature = "distributed")]
mod cluster;
#[allow(dead_code, reason = "the examples need more of it")]
#[path = "../../examples/common/mod.rs"]
mod common;
mod files;
mod random;
mod scans;
mod support;
mod tpch;
mod unversioned;
