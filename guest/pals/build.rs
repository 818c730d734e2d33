//! Links each PAL by the SDK's script.

fn main() {
    println!("cargo::rustc-link-arg-bins=-Tpal.ld");
}
