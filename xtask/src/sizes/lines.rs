//! Counting the lines of our own that are compiled into a program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::files;

/// Source files, by their paths in the checkout, and their lines of code.
#[derive(Default)]
pub struct Lines(BTreeMap<PathBuf, u64>);

impl Lines {
    /// The files that Cargo lists as the sources of `program`, and of the libraries that it links.
    pub fn of(root: &Path, program: &Path) -> Result<Self> {
        let list = files::read_text(&program.with_extension("d"))?.replace("\\ ", "\0");
        let mut this = Self::default();
        for path in list.split_whitespace().skip(1).map(|path| path.replace('\0', " ")) {
            let path = Path::new(&path);
            let inside = path.strip_prefix(root).unwrap_or(path);
            if path.extension().is_some_and(|kind| kind == "a") {
                this.add(Self::of(root, path)?);
            } else if package(inside).is_some() {
                this.0.insert(inside.to_owned(), count(&files::read_text(path)?));
            }
        }
        Ok(this)
    }

    /// Adds the files of `other`. One that both have counts once.
    pub fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The lines under each package's folder.
    pub fn by_package(&self) -> BTreeMap<String, u64> {
        let mut packages = BTreeMap::new();
        for (path, lines) in &self.0 {
            let folder = package(path).unwrap_or(path).display().to_string();
            *packages.entry(folder).or_default() += lines;
        }
        packages
    }
}

/// The folder whose `src` holds the file. Build scripts are in none.
fn package(file: &Path) -> Option<&Path> {
    file.ancestors().find(|folder| folder.ends_with("src"))?.parent()
}

/// The lines that are neither blank, nor a comment, nor in the module of tests at the end.
fn count(source: &str) -> u64 {
    let code = source.split("\n#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    code.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).count()
        as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_is_compiled_in_counts() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("src/a checkout");
        let code = "//! Why.\n\nfn a() { // Why.\n    /// What.\n}\n#[cfg(test)]\nmod tests {\n}\n";
        for file in ["x/src/lib.rs", "x/src/unused.rs", "x/build.rs", "x/y/src/z/z.rs"] {
            files::write(&root.join(file), code).unwrap();
        }
        let list = |names: &[&str]| {
            let escape = |name: &&str| root.join(name).to_str().unwrap().replace(' ', "\\ ");
            names.iter().map(escape).collect::<Vec<_>>().join(" ")
        };
        files::write(&root.join("p.d"), list(&["p:", "x/src/lib.rs", "x/build.rs", "l.a"]))
            .unwrap();
        files::write(&root.join("l.d"), list(&["l.a:", "x/src/lib.rs", "x/y/src/z/z.rs"])).unwrap();
        let lines = Lines::of(&root, &root.join("p")).unwrap();
        assert_eq!(lines.by_package(), [("x".into(), 2), ("x/y".into(), 2)].into());
    }
}
