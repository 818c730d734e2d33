//! The build script of the monitor's binaries, which all link with `image.ld`.

/// Tells Cargo so.
pub fn main() {
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets this");
    let script = format!("{package}/../../hal/image.ld");
    println!("cargo::rustc-link-arg-bins=-T{script}");
    println!("cargo::rerun-if-changed={script}");
}
