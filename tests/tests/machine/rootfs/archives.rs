//! Tar files and container images, written entry by entry so that they can be hostile.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Folder(&'a str),
    File(&'a str, &'a [u8]),
    Link(&'a str, &'a str),
    HardLink(&'a str, &'a str),
    Device(&'a str),
    /// Only the header of an entry of this kind and size.
    Claim(EntryType, u64),
}

pub fn tar(entries: &[Entry]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &entry in entries {
        let (kind, name, target, content): (_, _, _, &[u8]) = match entry {
            Entry::Folder(name) => (EntryType::Directory, name, "", b""),
            Entry::File(name, content) => (EntryType::Regular, name, "", content),
            Entry::Link(name, target) => (EntryType::Symlink, name, target, b""),
            Entry::HardLink(name, target) => (EntryType::Link, name, target, b""),
            Entry::Device(name) => (EntryType::Char, name, "", b""),
            Entry::Claim(kind, _) => (kind, "claim", "", b""),
        };
        let mut header = Header::new_gnu();
        // The crate's own setters refuse a name that climbs.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_uid(1000);
        header.set_size(if let Entry::Claim(_, size) = entry {
            size
        } else {
            content.len() as u64
        });
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn config(architecture: &str, layers: &[Vec<u8>], environment: &[&str]) -> Value {
    let digests: Vec<_> = layers.iter().map(|layer| digest(layer)).collect();
    json!({
        "architecture": architecture, "os": "linux", "config": { "Env": environment },
        "rootfs": { "type": "layers", "diff_ids": digests },
    })
}

/// An OCI image archive in the making.
#[derive(Default)]
pub struct Oci {
    blobs: Vec<(String, Vec<u8>)>,
    manifests: Vec<Value>,
}

impl Oci {
    /// Its first layer is gzipped, and the others are not.
    pub fn with(mut self, architecture: &str, layers: &[Vec<u8>], environment: &[&str]) -> Self {
        let config = config(architecture, layers, environment).to_string();
        let config = self.blob("config.v1+json", config.into());
        let mut stored = vec![self.blob("layer.v1.tar+gzip", gzip(&layers[0]))];
        stored.extend(layers[1..].iter().map(|layer| self.blob("layer.v1.tar", layer.clone())));
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": stored });
        let mut manifest = self.blob("manifest.v1+json", manifest.to_string().into());
        manifest["platform"] = json!({ "architecture": architecture, "os": "linux" });
        self.manifests.push(manifest);
        self
    }

    /// The archive, in which one index leads to another, as it does for several platforms.
    pub fn finish(mut self) -> Vec<u8> {
        let index = |manifests| json!({ "schemaVersion": 2, "manifests": manifests }).to_string();
        let inner = self.blob("index.v1+json", index(self.manifests.clone()).into());
        let outer = index(vec![inner]);
        let mut entries: Vec<_> =
            self.blobs.iter().map(|blob| Entry::File(&blob.0, &blob.1)).collect();
        entries.push(Entry::File("index.json", outer.as_bytes()));
        entries.push(Entry::File("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#));
        tar(&entries)
    }

    fn blob(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let (kind, digest) = (format!("application/vnd.oci.image.{kind}"), digest(&bytes));
        let descriptor = json!({ "mediaType": kind, "digest": digest, "size": bytes.len() });
        self.blobs.push((format!("blobs/{}", digest.replace(':', "/")), bytes));
        descriptor
    }
}

/// An image of one layer, as `docker save` wrote it before it took up the OCI layout.
pub fn docker_save(layer: &[u8]) -> Vec<u8> {
    let manifest = json!([{ "Config": "config.json", "Layers": ["one/layer.tar"] }]);
    tar(&[
        Entry::File("config.json", config("arm64", &[layer.to_vec()], &[]).to_string().as_bytes()),
        Entry::File("shared.tar", layer),
        Entry::Link("one/layer.tar", "../shared.tar"),
        Entry::File("manifest.json", manifest.to_string().as_bytes()),
    ])
}
