//! An image's file, which changes all at once, and for one writer at a time.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufReader, BufWriter, ErrorKind},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::Image;

impl Image {
    /// Reads an image, and checks its digests and its signature.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::decode(BufReader::new(File::open(path)?));
        read().with_context(|| format!("cannot use the image {}", path.display()))
    }

    /// Writes the image durably, in place of any file at `path`.
    pub fn write(&self, path: &Path) -> Result<()> {
        Draft::begin(path)?.finish(self)
    }

    /// Changes the image at `path`. If `change` fails or the process is killed, the file stays as
    /// it was. Other writers wait, so no change is lost.
    pub fn update<T>(path: &Path, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        fs::metadata(path).with_context(|| format!("cannot use the image {}", path.display()))?;
        let draft = Draft::begin(path)?;
        let mut image = Self::read(path)?;
        let result = change(&mut image)?;
        draft.finish(&image).map(|()| result)
    }
}

/// The file that will replace an image. Its lock is the right to write that image.
pub struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// Waits for other writers of the image at `path`.
    pub fn begin(path: &Path) -> Result<Self> {
        Self::lock(path, 0o666).with_context(|| unwritable(path))
    }

    /// The same for a file that goes with an image, and will have these permissions.
    pub fn beside_image(path: &Path, mode: u32) -> Result<Self> {
        Self::lock(path, mode).with_context(|| format!("cannot write {}", path.display()))
    }

    fn lock(path: &Path, mode: u32) -> Result<Self> {
        // A link keeps leading to the image.
        let target = path.canonicalize().or_else(|_| path::absolute(path))?;
        let is_file = fs::metadata(&target).map_or(true, |old| old.is_file());
        let is_file = is_file && !target.as_os_str().as_encoded_bytes().ends_with(b"/");
        let name = target.file_name().filter(|_| is_file).context("it is not a regular file")?;
        let name = OsString::from_iter([".".as_ref(), name, ".draft".as_ref()]);
        let path = target.with_file_name(name);
        loop {
            let created =
                File::options().read(true).write(true).create_new(true).mode(mode).open(&path);
            let (file, is_new) = match created {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let is_plain = path.symlink_metadata().map_or(true, |old| old.is_file());
                    ensure!(is_plain, "{} is in the way", path.display());
                    match File::open(&path) {
                        Err(error) if error.kind() == ErrorKind::NotFound => continue,
                        opened => (opened?, false),
                    }
                }
                created => (created?, true),
            };
            file.lock()?;
            match (is_at(&file, &path), is_new) {
                (true, true) => return Ok(Self { file, path, target }),
                // Its writer was killed.
                (true, false) => fs::remove_file(&path)?,
                // Its writer has finished.
                (false, _) => {}
            }
        }
    }

    /// Puts `image` in place.
    pub fn finish(self, image: &Image) -> Result<()> {
        self.finish_with(image, &[])
    }

    /// The same, and the files that go with it. None is replaced until all are on the disk.
    pub fn finish_with(self, image: &Image, others: &[Self]) -> Result<()> {
        self.write(image).with_context(|| unwritable(&self.target))?;
        let failure = |draft: &Self| format!("cannot write {}", draft.target.display());
        for draft in others {
            draft.file.sync_all().with_context(|| failure(draft))?;
        }
        for draft in others {
            draft.rename().with_context(|| failure(draft))?;
        }
        self.rename().with_context(|| unwritable(&self.target))
    }

    /// Puts a file in place that goes with no image.
    pub fn finish_alone(self) -> Result<()> {
        let finished = self.file.sync_all().map_err(Into::into).and_then(|()| self.rename());
        finished.with_context(|| format!("cannot write {}", self.target.display()))
    }

    fn write(&self, image: &Image) -> Result<()> {
        if let Ok(old) = fs::metadata(&self.target) {
            self.file.set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::new(&self.file);
        image.encode(&mut writer)?;
        writer.into_inner().map_err(|error| error.into_error())?;
        Ok(self.file.sync_all()?)
    }

    /// Where the content goes.
    pub fn file(&self) -> &File {
        &self.file
    }

    fn rename(&self) -> Result<()> {
        fs::rename(&self.path, &self.target)?;
        // A folder that cannot be read cannot be flushed either.
        if let Some(Ok(folder)) = self.target.parent().map(File::open) {
            folder.sync_all()?;
        }
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    let both = file.metadata().ok().zip(path.symlink_metadata().ok());
    both.is_some_and(|(open, named)| (open.dev(), open.ino()) == (named.dev(), named.ino()))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the image {}", path.display())
}
