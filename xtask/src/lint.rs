//! `cargo xtask lint`: the formatter and the linter of each language in the repository.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::checkout::Checkout;
use crate::source::{Project, Source};
use crate::tree::Tree;
use crate::{conda, extensions, files, linux, parts, patches, qemu, rust, system, tether};

const ACTIONLINT_VERSION: &str = "1.7.12";
const CARGO_DENY_VERSION: &str = "0.19.0";
const WORKFLOWS: &[&str] = &[".github/workflows/*.yml", "docs/examples/*.yml"];

/// The libraries for other projects, and the crates whose types they hand on.
const LIBRARIES: [&str; 7] =
    ["identity", "launcher", "layout", "pal-host", "pal-io", "protocol", "verifier"];

/// Runs every check, even after one has failed, and tells whether all passed.
pub fn run(checkout: &Checkout) -> Result<bool> {
    system::require(&checkout.cache, &[system::PROGRAM, system::BUILD, system::LINT])?;
    let mut failed = Vec::new();
    let mut check = |name: &str, command: &mut Command| -> Result<()> {
        eprintln!("xtask: checking with {name}");
        if !tether::run(command)?.success() {
            failed.push(name.to_owned());
        }
        Ok(())
    };

    check("rustfmt", rust::native(checkout, "fmt").args(["--all", "--check"]))?;
    check("shellcheck", on_files(checkout, "shellcheck", &["*.sh", ".ci/run"])?.arg("--norc"))?;
    let mut format = on_files(checkout, "clang-format", &["*.c", "*.h"])?;
    check("clang-format", format.args(["--dry-run", "--Werror"]))?;
    let warnings = ["-fsyntax-only", "-Wall", "-Wextra", "-Wno-main", "-Werror"];
    check("gcc's warnings", parts::compile_rmi_bench(checkout).args(warnings))?;

    let deny = ["--", "-D", "warnings"];
    check("clippy", rust::native_workspace(checkout, "clippy").arg("--all-targets").args(deny))?;
    // Bare metal has no test harness.
    let all = Some("--all-targets");
    let bare = [rust::BARE_METAL, rust::CRYPTO, rust::PALS].map(|target| (target, None));
    for (target, tests) in [(rust::LINUX, all)].into_iter().chain(bare) {
        let mut clippy = target.cargo(checkout, "clippy", target.packages)?;
        check(&format!("clippy of {}", target.packages.join(", ")), clippy.args(tests).args(deny))?;
    }

    for names in [&[][..]].into_iter().chain(extensions::ALL.chunks(1)) {
        let mut clippy = rust::BARE_METAL.cargo(checkout, "clippy", &["redoubt-rmm"])?;
        clippy.args(extensions::options(names)).args(deny);
        check(&format!("clippy of the monitor with only {names:?}"), &mut clippy)?;
    }

    let mut doc = rust::native(checkout, "doc");
    doc.arg("--no-deps").args(LIBRARIES.map(|name| format!("--package=redoubt-{name}")));
    check("rustdoc", doc.env("RUSTDOCFLAGS", "-D warnings"))?;

    // The patches are not on their way to a maintainer, and the trees have no history.
    let linux_options = ["--ignore=FILE_PATH_CHANGES,UNKNOWN_COMMIT_ID"];
    for (name, project, folders, options) in [
        ("linux", &linux::PROJECT, linux::PATCHES, &linux_options[..]),
        ("qemu", &qemu::PROJECT, qemu::PATCHES, &[]),
    ] {
        let series = patches::series(&checkout.root, folders)?;
        if !series.is_empty() {
            let mut command = Command::new("perl");
            // In the checkout, it would take a committed patch for a source file.
            command.arg("checkpatch.pl").current_dir(checkpatch(checkout, name, project)?);
            command.args(["--no-tree", "--no-signoff", "--quiet"]).args(options);
            check(&format!("{name}'s checkpatch"), command.args(series.iter().map(|p| &p.path)))?;
        }
    }

    let actionlint = tool(checkout, "actionlint", ACTIONLINT_VERSION)?;
    check("actionlint", &mut on_files(checkout, actionlint, WORKFLOWS)?)?;

    // Each file is the shell's argument, and no part of its script.
    let script = r#"for file; do ocp-indent "$file" | diff -u "$file" - || exit; done"#;
    let sources = checkout.files(&["--cached", "--others", "*.ml"])?;
    let mut indent = Command::new("sh");
    check(
        "ocp-indent",
        indent.args(["-c", script, "sh"]).args(sources).current_dir(&checkout.root),
    )?;

    let cargo_deny = tool(checkout, "cargo-deny", CARGO_DENY_VERSION)?;
    for folder in ["monitor/boot", "monitor/root", "monitor/rmm", "hal/crypto"] {
        let mut deny = Command::new(&cargo_deny);
        deny.arg(format!("--manifest-path={folder}/Cargo.toml")).current_dir(&checkout.root);
        deny.args(["check", "--config=monitor/deny.toml", "licenses", "bans", "sources"]);
        check(&format!("cargo-deny of {folder}"), &mut deny)?;
    }

    if failed.is_empty() {
        eprintln!("xtask: all checks passed");
    } else {
        eprintln!("xtask: these checks failed: {}", failed.join(", "));
    }
    Ok(failed.is_empty())
}

/// A command on the repository's files that match the patterns, committed or not.
fn on_files(checkout: &Checkout, program: impl AsRef<OsStr>, patterns: &[&str]) -> Result<Command> {
    let paths = checkout.files(&[&["--cached", "--others"], patterns].concat())?;
    let mut command = Command::new(program);
    command.args(paths).current_dir(&checkout.root);
    Ok(command)
}

/// The user's own, or else conda-forge's. Debian has none.
fn tool(checkout: &Checkout, name: &str, version: &str) -> Result<PathBuf> {
    if let Some(program) = redoubt_setup::find_program(name) {
        return Ok(program);
    }
    ensure!(
        system::is_on_path("micromamba"),
        "install {name}, or micromamba, which can fetch it from conda-forge"
    );
    Ok(conda::get(&checkout.cache, name, version)?.join("bin").join(name))
}

/// A folder with a project's own script for checking patches, and its word lists.
fn checkpatch(checkout: &Checkout, name: &str, project: &'static Project) -> Result<PathBuf> {
    let (cache, source) = (&checkout.cache, Source::of(project)?);
    // The step has the build's name, as it shares that one's tree.
    let key = source.key()?.with("checkpatch");
    cache.result(name, &key, &format!("unpacking {name}"), |step, out| {
        let scripts = Tree::open(cache, step, name, &source)?.source().join("scripts");
        ["checkpatch.pl", "spelling.txt", "const_structs.checkpatch"]
            .iter()
            .filter(|file| scripts.join(file).exists())
            .try_for_each(|file| files::copy(&scripts.join(file), &out.join(file)))
    })
}
