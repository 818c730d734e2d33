//! Results that all of a user's checkouts share, each under a hash of its inputs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use redoubt_setup::cache::VERSION;
use sha2::{Digest, Sha256};

use crate::files;
use crate::step::Step;

/// A hash of all that a result depends on.
#[derive(Clone, Default)]
pub struct Key(Sha256);

impl Key {
    /// Adds an input.
    pub fn with(mut self, input: impl AsRef<[u8]>) -> Self {
        self.0.update((input.as_ref().len() as u64).to_le_bytes());
        self.0.update(input);
        self
    }

    /// Adds a list of inputs.
    pub fn with_all(self, inputs: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.with(inputs.into_iter().fold(Self::default(), Self::with).hex())
    }

    /// The hash, short enough for a file's name.
    pub fn hex(&self) -> String {
        let hash = self.0.clone().finalize();
        hash[..12].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// The cache's folder.
#[derive(Clone)]
pub struct Cache(PathBuf);

impl Cache {
    /// The cache in this folder.
    pub fn new(folder: &Path) -> Self {
        Self(folder.join(VERSION))
    }

    /// Starts the step called `name`.
    pub fn step(&self, name: &str, title: &str) -> Result<Step> {
        Step::start(title, &self.0.join(format!("logs/{name}.log")))
    }

    /// A folder that lasts from build to build. Only the step called `name` may use it.
    pub fn work(&self, name: &str) -> PathBuf {
        self.0.join("work").join(name)
    }

    /// The folder of a result. If it is not there yet, `make` gets an empty one to fill, which
    /// becomes the result only once `make` has succeeded.
    pub fn result(
        &self,
        name: &str,
        key: &Key,
        title: &str,
        make: impl FnOnce(&Step, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let result = self.0.join(format!("results/{name}-{}", key.hex()));
        if result.exists() {
            return Ok(result);
        }
        let step = self.step(name, title)?;
        // Another xtask may have made it while this one waited for its turn.
        if !result.exists() {
            let draft = self.0.join(format!("results/{name}.draft"));
            files::make_empty_folder(&draft)?;
            make(&step, &draft)?;
            files::rename(&draft, &result)?;
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::{thread, time::Duration};

    use anyhow::bail;

    use super::*;

    /// What the cache holds for `input`, where a new result would hold `fresh`.
    fn get(folder: &Path, input: &str, fresh: &str) -> String {
        let make = |_: &Step, out: &Path| files::write(&out.join("file"), fresh);
        let result = Cache::new(folder).result("thing", &Key::default().with(input), "", make);
        files::read_text(&result.unwrap().join("file")).unwrap()
    }

    #[test]
    fn a_result_is_reused_exactly_when_its_inputs_are_the_same() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(get(folder.path(), "a", "first"), "first");
        assert_eq!(get(folder.path(), "b", "second"), "second");
        assert_eq!(get(folder.path(), "a", "third"), "first");
    }

    #[test]
    fn inputs_do_not_run_into_each_other() {
        let key = |a: &[&str], b: &[&str]| Key::default().with_all(a).with_all(b).hex();
        assert_ne!(key(&["ab", "c"], &[]), key(&["a", "bc"], &[]));
        assert_ne!(key(&["a", "b"], &[]), key(&["a"], &["b"]));
    }

    #[test]
    fn an_interrupted_step_leaves_nothing_in_the_next_result() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::new(folder.path()), Key::default());
        let interrupted = cache.result("thing", &key, "", |_, out| {
            files::write(&out.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());
        let make = |_: &Step, out: &Path| files::write(&out.join("whole"), "");
        let result = cache.result("thing", &key, "", make).unwrap();
        assert_eq!(files::list(&result, "").unwrap(), [result.join("whole")]);
    }

    #[test]
    fn several_at_once_make_a_result_once_and_all_see_it_whole() {
        let folder = tempfile::tempdir().unwrap();
        let made = AtomicU32::new(0);
        let make = |_: &Step, out: &Path| {
            made.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(200));
            files::write(&out.join("file"), "whole")
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let result =
                        Cache::new(folder.path()).result("thing", &Key::default(), "", make);
                    assert!(files::holds(&result.unwrap().join("file"), "whole"));
                });
            }
        });
        assert_eq!(made.into_inner(), 1);
    }
}
