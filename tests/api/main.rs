//! Tests of the public interface, in one binary so that they link once.

#[cfg(feature = "arrow")]
mod arrays;
#[cfg(feature = "arrow")]
mod arrow;
mod buffer;
mod cache;
#[cfg(feature = "records")]
mod cdc;
#[cfg(feature = "cli")]
mod cli;
mod codecs;
mod curve;
mod disk;
#[cfg(feature = "arrow")]
mod filter;
#[cfg(feature = "arrow")]
mod golden;
mod hazards;
mod kill;
mod loads;
mod log;
mod metrics;
mod model;
#[cfg(feature = "records")]
mod parts;
mod policy;
#[cfg(feature = "cli")]
mod public_data;
#[cfg(feature = "records")]
mod records;
mod serialized;
mod support;
