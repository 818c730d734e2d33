//! The build script of the monitor's binaries, which all link with `image.ld`.

/// Tells Cargo so.
pub fn main() {
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets this");
    let script = format!("{package}/../../hal/image.ld");
    println!("cargo::rustc-link-arg-bins=-T{script}");
    // By default, code that the linker drops is described as if at address 0, where the ROM is.
    println!("cargo::rustc-link-arg-bins=-zdead-reloc-in-nonalloc=.debug_*=0xfffffffffffffffe");
    println!("cargo::rerun-if-changed={script}");
}
