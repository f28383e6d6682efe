//! Links the command at a fixed address.
//!
//! A position-independent executable relocates the tables of all its libraries before `main`, those of the TLS client
//! and of Delta's time zones included. That takes several megabytes of every job's budget, and half of a small job's time.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_gnu_linux = var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu"));
    let is_static = var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if is_gnu_linux && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
