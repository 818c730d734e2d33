//! Links the runtime by its own script, and with `redoubt-crypto`.

/// Set by xtask, which builds that library for another target. Only linking needs it.
const CRYPTO_LIBRARY: &str = "REDOUBT_CRYPTO_LIBRARY";

fn main() {
    println!("cargo::rustc-link-arg-bins=-T{}/image.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=image.ld");
    println!("cargo::rerun-if-env-changed={CRYPTO_LIBRARY}");
    if let Ok(library) = std::env::var(CRYPTO_LIBRARY) {
        println!("cargo::rustc-link-arg-bins={library}");
        println!("cargo::rerun-if-changed={library}");
    }
}
