//! The format of version 1, and changing a file.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, thread};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit, Nonce};
use hkdf::Hkdf;
use redoubt_abi::esm::{self, Keys, Operand};
use redoubt_identity::Owner;
use redoubt_image::{Image, Lockbox, Manifest};
use redoubt_layout::Role;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use zerocopy::{FromBytes, IntoBytes};

/// An image as the first release wrote it, around a kernel and a loader of a few bytes. Every later
/// release must read it, so it is never made again. Its owner's key was thrown away.
const VERSION_1: &[u8] = include_bytes!("version-1.img");
const SEED: &str = "f4b46c8f303ae04a2e588c0475b6d0f8b553a954ef69d9dcc4eea571deeed04a";
const RIM: &str = "6751f02db45a437d2b11df728fd4557d453550653191438e5bf52047bd9d7ed6";
const MACHINE: &str = "000102030405060708090a0b0c0d0e0f";

/// A part's name and size, and then its digest.
const HEAD: usize = 24;

fn fixture() -> Image {
    Image::decode(VERSION_1).unwrap()
}

fn refusal(file: &[u8]) -> String {
    format!("{:#}", Image::decode(file).err().expect("it was accepted"))
}

/// Each part of a file, as `docs/sealed-images.md` lays them out: its name, and its content.
fn parts(file: &[u8]) -> Vec<(&[u8], Vec<u8>)> {
    let (mut rest, mut parts) = (&file[12..], Vec::new());
    while !rest.is_empty() {
        let size = u64::from_le_bytes(rest[16..HEAD].try_into().unwrap()) as usize;
        parts.push((&rest[..16], rest[HEAD + 32..][..size].to_vec()));
        rest = &rest[HEAD + 32 + size..];
    }
    parts
}

/// The fixture with one part changed, and its digest made to fit.
fn forged(index: usize, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (mut file, mut parts) = (VERSION_1[..12].to_vec(), parts(VERSION_1));
    change(&mut parts[index].1);
    for (name, content) in parts {
        let head = [name, &(content.len() as u64).to_le_bytes()].concat();
        let digest = Sha256::new_with_prefix(&head).chain_update(&content).finalize();
        file.extend([&head[..], &digest, &content].concat());
    }
    file
}

fn decrypt(key: &[u8; 32], nonce: [u8; 12], ciphertext: &[u8], tag: &[u8]) -> Vec<u8> {
    let (mut text, tag) = (ciphertext.to_vec(), tag.try_into().unwrap());
    Aes256Gcm::new(key.into())
        .decrypt_inout_detached(&Nonce::from(nonce), &[], text.as_mut_slice().into(), tag)
        .unwrap();
    text
}

fn on_disk() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("image");
    fs::write(&path, VERSION_1).unwrap();
    (folder, path)
}

#[test]
fn an_image_of_version_1_still_has_its_measurement_its_lockbox_and_its_body() {
    let image = fixture();
    let (header, plan) = (image.header(), image.plan());
    assert_eq!(hex::encode(plan.rim().digest()), RIM);
    assert_eq!(header.rim, plan.rim().value.as_bytes());
    assert_eq!(header.check_form(), Ok(1));
    assert_eq!(image.manifest().secrets, ["example"]);
    assert_eq!(image.lockbox(MACHINE).unwrap().pcr6().unwrap(), [[6; 32]]);

    let keys = Keys::derive(&hex::decode(SEED).unwrap().try_into().unwrap(), &header);
    assert_eq!(keys.seed_check, header.seed_check);
    let tag = &plan.content(Role::Tags)[..16];
    let body = decrypt(&keys.pages, esm::nonce(0), plan.content(Role::Body), tag);
    assert!(body.starts_with(b"an example body\0"));

    let mut written = Vec::new();
    image.encode(&mut written).unwrap();
    assert!(written == VERSION_1);
    let plan = image.into_plan_for(MACHINE).unwrap();
    let operand = Operand::ref_from_bytes(plan.content(Role::Operand)).unwrap();
    assert!(operand.lockbox.check_form().is_ok() && operand.header == header);
}

#[test]
fn the_seed_is_wrapped_as_documented_and_only_its_owner_gets_it_back() {
    let folder = TempDir::new().unwrap();
    let [owner, other] =
        ["a", "b"].map(|name| Owner::open(Some(&folder.path().join(name))).unwrap());
    let image = Image::seal(fixture().plan().clone(), b"", Manifest::default(), &owner).unwrap();
    let seed = image.seed(&owner).unwrap();
    assert_eq!(Keys::derive(&seed, &image.header()).seed_check, image.header().seed_check);
    assert!(image.seed(&other).unwrap_err().to_string().contains("not the image's owner's"));

    let key_file = fs::read_to_string(folder.path().join("a")).unwrap();
    let secret = key_file.lines().find_map(|line| line.strip_prefix("secret ")).unwrap();
    let (mut key, mut file) = ([0; 32], Vec::new());
    Hkdf::<Sha256>::new(Some(b"redoubt owner's keys 1"), &hex::decode(secret).unwrap())
        .expand_multi_info(&[b"image seed\0", &image.header().salt], &mut key)
        .unwrap();
    image.encode(&mut file).unwrap();
    let wrapped = &parts(&file)[2].1;
    assert_eq!(decrypt(&key, [0; 12], &wrapped[..32], &wrapped[32..]), *seed);
}

#[test]
fn no_byte_of_an_image_changes_unnoticed() {
    let size = VERSION_1.len();
    for at in (0..300).chain((300..size).step_by(211)) {
        let mut changed = VERSION_1.to_vec();
        changed[at] ^= 0x80;
        refusal(&changed);
        assert!(refusal(&VERSION_1[..at + 1]).contains("truncated"), "{at}");
    }
    assert!(refusal(&[VERSION_1, &[0]].concat()).contains("bytes follow"));
}

#[test]
fn fitting_digests_do_not_hide_a_forged_image() {
    assert!(forged(0, |_| {}) == VERSION_1);
    for part in 0..4 {
        let forged = forged(part, |content| *content.last_mut().unwrap() ^= 1);
        assert!(refusal(&forged).contains("signature is wrong"), "{part}");
    }
    let lockbox = |machine: &str| format!(r#"{{"machine":"{machine}","bytes":""}}"#);
    for (text, cause) in [
        ("[".repeat(100_000), "malformed"),
        (r#"[{"\u001b[2J":1}]"#.to_owned(), "` [2J`"),
        (format!("[{}]", lockbox("../a")), "serial number"),
        (format!("[{}]", vec![lockbox("00"); 1025].join(",")), "up to 1024"),
    ] {
        let refusal = refusal(&forged(4, |content| *content = text.into_bytes()));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn updates_of_an_image_at_once_lose_none_and_a_failed_one_changes_nothing() {
    let (folder, path) = on_disk();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o440)).unwrap();
    fs::write(folder.path().join(".image.draft"), "what a killed writer left").unwrap();
    let link = folder.path().join("link");
    std::os::unix::fs::symlink(&path, &link).unwrap();
    thread::scope(|scope| {
        for (number, path) in [&path, &link].repeat(8).into_iter().enumerate() {
            let add = move |image: &mut Image| {
                image.add_lockbox(Lockbox { machine: format!("{number:02x}"), bytes: Vec::new() });
                Ok(())
            };
            scope.spawn(move || Image::update(path, add).unwrap());
        }
    });
    let failed = Image::update::<()>(&path, |image| {
        image.lockboxes.clear();
        anyhow::bail!("no")
    });
    assert!(failed.is_err() && link.is_symlink());
    assert_eq!(Image::read(&path).unwrap().lockboxes.len(), 1 + 16);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o440);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
