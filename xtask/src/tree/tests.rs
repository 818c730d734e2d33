use std::time::Duration;

use super::*;

/// A project whose build turns each `x.in` into `x.out`, and says which it remade.
struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        let rules = "all: $(patsubst ../source/%.in,%.out,$(wildcard ../source/*.in))\n\
                     %.out: ../source/%.in\n\t@cp $< $@; echo $*=$$(cat $@)\n";
        for (name, text) in [("Makefile", rules), ("a.in", "0\n"), ("b.in", "0\n"), ("c.in", "0\n")]
        {
            files::write(&project.original().join(name), text).unwrap();
        }
        project
    }

    fn original(&self) -> PathBuf {
        self.0.path().join("original")
    }

    fn build(&self, series: &[String]) -> Result<String> {
        // File times are coarse, and `make` must see a change as later than the last build.
        std::thread::sleep(Duration::from_millis(30));
        let cache = Cache::new(&self.0.path().join("cache"));
        let step = cache.step("project", "building")?;
        let tree = Tree::open(&cache, &step, "project", &Source::Folder(self.original()))?;
        let patch = |text: &String| Patch { path: "the.patch".into(), text: text.clone().into() };
        tree.patch(&step, &series.iter().map(patch).collect::<Vec<_>>())?;
        let remade = step.read(tree.command("make").args(["-sf", "../source/Makefile"]))?;
        Ok(remade.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    fn has(&self, name: &str) -> bool {
        let cache = Cache::new(&self.0.path().join("cache"));
        Tree(cache.work("project")).source().join(name).exists()
    }
}

fn change(file: &str, from: u32, to: u32) -> String {
    format!("--- a/{file}.in\n+++ b/{file}.in\n@@ -1 +1 @@\n-{from}\n+{to}\n")
}

#[test]
fn a_changed_patch_recompiles_only_what_it_touches() {
    let project = Project::new();
    let build = |series: &[String]| project.build(series).unwrap();
    assert_eq!(build(&[change("a", 0, 1), change("b", 0, 1)]), "a=1 b=1 c=0");
    assert_eq!(build(&[change("a", 0, 1), change("b", 0, 1)]), "");
    assert_eq!(build(&[change("a", 0, 2), change("b", 0, 1)]), "a=2");
    assert_eq!(build(&[change("a", 0, 5), change("a", 5, 2)]), "b=0");
    assert!(files::holds(&project.original().join("a.in"), "0\n"));
}

#[test]
fn a_patch_that_does_not_apply_is_named_and_changes_nothing() {
    let project = Project::new();
    project.build(&[change("a", 0, 1)]).unwrap();
    let error = project.build(&[change("b", 0, 1), change("c", 7, 8)]).unwrap_err();
    assert_eq!(error.to_string(), "the.patch does not apply");
    assert_eq!(project.build(&[change("a", 0, 1)]).unwrap(), "");
}

#[test]
fn dropping_a_patch_undoes_its_creations_and_renames() {
    let project = Project::new();
    let create = "--- /dev/null\n+++ b/new/d.in\n@@ -0,0 +1 @@\n+1\n";
    let rename =
        "diff --git a/a.in b/e.in\nsimilarity index 100%\nrename from a.in\nrename to e.in\n";
    let present = || ["new/d.in", "e.in", "a.in"].map(|name| project.has(name));
    project.build(&[create.into(), rename.into()]).unwrap();
    assert_eq!(present(), [true, true, false]);
    project.build(&[]).unwrap();
    assert_eq!(present(), [false, false, true]);
}

#[test]
fn a_changed_source_folder_is_taken_anew() {
    let project = Project::new();
    project.build(&[]).unwrap();
    files::write(&project.original().join("b.in"), "10\n").unwrap();
    assert_eq!(project.build(&[change("b", 10, 11)]).unwrap(), "a=0 b=11 c=0");
}

#[test]
fn a_patch_cannot_reach_outside_the_tree() {
    let error = Project::new().build(&[change("../outside", 0, 1)]).unwrap_err();
    assert!(error.to_string().contains("not a file of the source tree"));
}

#[test]
fn an_interrupted_action_is_done_again_even_for_the_key_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let tree = Tree(folder.path().to_owned());
    let (old, new) = (Key::default().with("old"), Key::default().with("new"));
    let fail = || anyhow::bail!("interrupted");
    tree.once("stamp", &old, || Ok(())).unwrap();
    assert!(tree.once("stamp", &old, fail).is_ok());
    assert!(tree.once("stamp", &new, fail).is_err());
    assert!(tree.once("stamp", &old, fail).is_err());
}
