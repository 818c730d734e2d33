//! `docs/security.md` maps promises to tests, as `module::test`. This keeps the map true.

use std::fs;
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Adds `module::test` for each test in the files under `folder`. `mark` is what precedes a name.
fn collect(folder: &Path, mark: &str, tests: &mut Vec<String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            collect(&path, mark, tests);
            continue;
        }
        let module = if path.ends_with("mod.rs") { folder } else { &path }.file_stem().unwrap();
        for rest in fs::read_to_string(&path).unwrap().split(mark).skip(1) {
            tests.push(format!("{}::{}", module.display(), rest.split('(').next().unwrap()));
        }
    }
}

#[test]
fn it_names_only_tests_that_exist_and_every_test_of_the_hostile_host() {
    let (root, mut tests) = (Path::new(ROOT), Vec::new());
    collect(&root.join("host/bare/src/suite"), "\npub fn ", &mut tests);
    for mark in ["\n#[test]\nfn ", "\n    #[test]\n    fn "] {
        collect(&root.join("tests/tests"), mark, &mut tests);
    }
    let page = fs::read_to_string(root.join("docs/security.md")).unwrap();
    let named: Vec<&str> = page.split('`').filter(|code| code.contains("::")).collect();

    let unknown: Vec<_> = named.iter().filter(|&name| !tests.iter().any(|t| t == name)).collect();
    assert!(unknown.is_empty(), "there are no such tests: {unknown:#?}");
    tests.retain(|test| test.starts_with("hostile_"));
    assert!(!tests.is_empty());
    tests.retain(|test| !named.contains(&test.as_str()));
    assert!(tests.is_empty(), "the page leaves out {tests:#?}");
}
