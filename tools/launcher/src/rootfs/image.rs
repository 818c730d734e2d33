//! A container image, in the OCI layout or as an older `docker save` writes it.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use sha2::{Digest, Sha256, Sha512};

use super::{compression::decompress, layer::Layer};
use crate::tree::{Escapes, Kind, Tree};

const LARGEST_DOCUMENT: usize = 4 << 20;
/// How many indexes and manifests are read. This also ends their nesting.
const MOST_DOCUMENTS: usize = 64;
const MOST_LAYERS: usize = 256;
/// Linux starts no program that has much more.
const LARGEST_ENVIRONMENT: usize = 64 << 10;

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: Option<String>,
    os: Option<String>,
}

/// An index, which has `manifests`, or a manifest, which has the rest.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
    rootfs: Option<Contents>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Contents {
    /// The layers' digests, with no compression.
    diff_ids: Option<Vec<String>>,
}

/// An entry of `docker save`'s `manifest.json`, which names files.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Vec<String>,
}

/// If `files` are an image, unpacks its layers for arm64 into `root`, and returns its environment.
pub fn unpack(files: &Tree, root: &mut Tree) -> Result<Option<Vec<String>>> {
    let config = if file(files, "oci-layout").is_ok() {
        unpack_oci(files, root)?
    } else if let Ok(saved) = parse::<Vec<Saved>>(file(files, "manifest.json"))
        && !saved.is_empty()
    {
        unpack_saved(files, &saved, root)?
    } else {
        return Ok(None);
    };
    let environment = config.config.and_then(|settings| settings.env).unwrap_or_default();
    let is_good =
        |entry: &String| entry.find('=').is_some_and(|at| at > 0) && !entry.contains('\0');
    ensure!(environment.iter().all(is_good), "an entry of the image's Env is not NAME=VALUE");
    ensure!(
        environment.concat().len() <= LARGEST_ENVIRONMENT,
        "the image's Env may have {LARGEST_ENVIRONMENT} bytes at most"
    );
    Ok(Some(environment))
}

fn unpack_oci(files: &Tree, root: &mut Tree) -> Result<Config> {
    let index: Document = parse(file(files, "index.json")).context("its index.json is bad")?;
    let mut ahead = index.manifests.unwrap_or_default();
    let (mut images, mut documents) = (Images::new(), 0);
    while let Some(Descriptor { digest, platform }) = ahead.pop() {
        if platform.is_some_and(|platform| !images.accepts(&platform)) {
            continue;
        }
        documents += 1;
        ensure!(documents <= MOST_DOCUMENTS, "it may have {MOST_DOCUMENTS} manifests at most");
        let document: Document = parse(blob(files, &digest)).context("a manifest is bad")?;
        ahead.extend(document.manifests.into_iter().flatten());
        if let Some(Descriptor { digest, .. }) = document.config {
            let layers = document.layers.into_iter().flatten().map(|layer| layer.digest);
            images.offer(blob(files, &digest), digest, layers.collect())?;
        }
    }
    let (config, layers) = images.the_one()?;
    for digest in layers {
        apply(blob(files, &digest)?, root).with_context(|| format!("the layer {digest}"))?;
    }
    Ok(config)
}

fn unpack_saved(files: &Tree, saved: &[Saved], root: &mut Tree) -> Result<Config> {
    ensure!(saved.len() <= MOST_DOCUMENTS, "it may have {MOST_DOCUMENTS} manifests at most");
    let mut images = Images::new();
    for Saved { config, layers } in saved {
        images.offer(file(files, config), config.clone(), layers.clone())?;
    }
    let (mut config, layers) = images.the_one()?;
    let digests = config.rootfs.take().and_then(|contents| contents.diff_ids).unwrap_or_default();
    ensure!(digests.len() == layers.len(), "its configuration lacks a digest for each layer");
    for (name, digest) in layers.iter().zip(digests) {
        let layer = file(files, name)?;
        // Unpacking goes first, because it stops at the limits.
        apply(layer, root).with_context(|| format!("the layer {name:?}"))?;
        check_digest(decompress(layer)?, &digest)?;
    }
    Ok(config)
}

fn apply(layer: &[u8], root: &mut Tree) -> Result<()> {
    Layer::read(layer, root)?.apply_whiteouts(root).unpack(root)
}

/// The images that an archive holds.
struct Images {
    /// Those for arm64 Linux, with their layers, by the names of their configurations.
    ours: BTreeMap<String, (Config, Vec<String>)>,
    /// The platform of some other one.
    other: Option<String>,
}

impl Images {
    fn new() -> Self {
        Self { ours: BTreeMap::new(), other: None }
    }

    fn accepts(&mut self, Platform { os, architecture }: &Platform) -> bool {
        let os = os.as_deref().unwrap_or("linux");
        let architecture = architecture.as_deref().unwrap_or("arm64");
        let is_ours = (os, architecture) == ("linux", "arm64");
        if !is_ours {
            self.other = Some(format!("{os}/{architecture}"));
        }
        is_ours
    }

    fn offer(&mut self, config: Result<&[u8]>, name: String, layers: Vec<String>) -> Result<()> {
        let config: Config = parse(config).context("an image's configuration is bad")?;
        ensure!(layers.len() <= MOST_LAYERS, "an image may have {MOST_LAYERS} layers at most");
        if self.accepts(&config.platform) {
            self.ours.insert(name, (config, layers));
        }
        Ok(())
    }

    fn the_one(mut self) -> Result<(Config, Vec<String>)> {
        ensure!(self.ours.len() < 2, "it holds several images for linux/arm64: save only one");
        match (self.ours.pop_first(), self.other) {
            (Some((_, image)), _) => Ok(image),
            (None, Some(other)) => {
                bail!("it holds an image for {other:?}, and none for linux/arm64")
            }
            (None, None) => bail!("its index names no image"),
        }
    }
}

fn file<'a>(files: &'a Tree, name: &str) -> Result<&'a [u8]> {
    let place = files.resolve(Path::new(name), Escapes::Refuse)?;
    match files.get(&place).map(|node| &node.kind) {
        Some(Kind::File(content)) => Ok(content),
        _ => bail!("it lacks the file {name:?}"),
    }
}

fn blob<'a>(files: &'a Tree, digest: &str) -> Result<&'a [u8]> {
    let content = file(files, &format!("blobs/{}", digest.replace(':', "/")))?;
    check_digest(content, digest).map(|()| content)
}

fn check_digest(content: impl Read, digest: &str) -> Result<()> {
    let (actual, expected) = match digest.split_once(':') {
        Some(("sha256", expected)) => (hash::<Sha256>(content)?, expected),
        Some(("sha512", expected)) => (hash::<Sha512>(content)?, expected),
        _ => bail!("the digest {digest:?} is neither sha256 nor sha512"),
    };
    ensure!(actual == expected, "a part of the image does not match its digest, {digest:?}");
    Ok(())
}

fn hash<D: Digest>(mut content: impl Read) -> io::Result<String> {
    let (mut digest, mut buffer) = (D::new(), vec![0; 1 << 16]);
    while let length @ 1.. = content.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(hex::encode(digest.finalize()))
}

fn parse<T: DeserializeOwned>(document: Result<&[u8]>) -> Result<T> {
    let document = document?;
    ensure!(document.len() <= LARGEST_DOCUMENT, "it may have {LARGEST_DOCUMENT} bytes at most");
    Ok(serde_json::from_slice(document)?)
}
