//! Links the loader by its own script.

fn main() {
    println!("cargo::rustc-link-arg-bins=-T{}/image.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=image.ld");
}
