//! Lets the linker find the script that a PAL names with `-Tpal.ld`, even after its project has moved.

use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    fs::copy("pal.ld", format!("{out}/pal.ld"))?;
    println!("cargo::rustc-link-search={out}");
    println!("cargo::rerun-if-changed=pal.ld");
    Ok(())
}
