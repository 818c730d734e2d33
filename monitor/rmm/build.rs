//! Links the RMM as every image is linked, and with `redoubt-crypto`.

#[path = "../../hal/link.rs"]
mod link;

/// Set by xtask, which builds that library for another target. Only linking needs it.
const CRYPTO_LIBRARY: &str = "REDOUBT_CRYPTO_LIBRARY";

fn main() {
    link::main();
    println!("cargo::rerun-if-env-changed={CRYPTO_LIBRARY}");
    if let Ok(library) = std::env::var(CRYPTO_LIBRARY) {
        println!("cargo::rustc-link-arg-bins={library}");
        println!("cargo::rerun-if-changed={library}");
    }
}
