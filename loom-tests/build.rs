//! Sets a cfg for this package alone. A global `--cfg loom` would change other crates too.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=colcache_loom");
    // The source names the core's features, which this package does not have.
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
}
