//! Tests of the public interface, in one binary so that they link once.

#[cfg(feature = "arrow")]
mod arrays;
#[cfg(feature = "arrow")]
mod arrow;
mod buffer;
mod cache;
#[cfg(feature = "cli")]
mod cli;
mod codecs;
mod disk;
#[cfg(feature = "arrow")]
mod golden;
mod hazards;
mod kill;
mod loads;
mod log;
mod metrics;
mod model;
mod policy;
#[cfg(feature = "cli")]
mod public_data;
mod serialized;
mod support;
