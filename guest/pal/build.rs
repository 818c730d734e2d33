//! Lets the linker find the script that a PAL names with `-Tpal.ld`.

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=pal.ld");
}
