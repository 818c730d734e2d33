//! The build script of the monitor's binaries, which all link with `image.ld`.

fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../hal/image.ld");
    println!("cargo::rustc-link-arg-bins=-T{script}");
    println!("cargo::rerun-if-changed={script}");
}
