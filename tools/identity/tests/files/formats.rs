//! Known answers, from Python's `cryptography`. If one changes, users' files have lost their meaning.

use std::fs;

use redoubt_abi::boot::digest;
use redoubt_identity::{Machine, Owner, Vendor};
use tempfile::TempDir;

use crate::{build, tree};

/// The file of the key whose 32 bytes are all `byte`.
fn key_file(kind: &str, byte: u8, public: &str) -> String {
    format!("redoubt {kind} key 1\nsecret {}\npublic {public}\n", hex::encode([byte; 32]))
}

#[test]
fn a_known_owner_has_a_known_personalization_value_and_signature() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("key");
    let public = "8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c";
    fs::write(&path, key_file("owner", 1, public)).unwrap();
    let owner = Owner::open(Some(&path)).unwrap();
    assert_eq!(hex::encode(owner.public_key()), public);
    assert_eq!(
        hex::encode(owner.personalization()),
        "3784728ae7309eab0a5db90cb18b80bdff8eb3f3baef030e14d5c4144f3635a8\
         58e1be40c1fe52b703da97d03696fcb4ae54a5f2c40e42e088feb02ff512e345"
    );
    assert_eq!(
        hex::encode(owner.sign(b"message")),
        "826d388801756aa414c6a674847ac6c4d03307582a0b1cdd09fd7f368c249462\
         4af2cc68082f1e6760c80fb612107efe05327c44c75ba882d2d99f16f023f909"
    );
}

#[test]
fn a_known_vendor_makes_a_known_flash_and_folder() {
    let (vendor, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let public = "8139770ea87d175f56a35466c34c7ecccb8d8a91b4ee37a25df60f5b8fc9b394";
    fs::write(vendor.path().join("key"), key_file("vendor", 2, public)).unwrap();
    let vendor = Vendor::open(Some(vendor.path())).unwrap();
    let build = build("el3").with_security_version(7);
    Machine::create(folder.path(), &vendor, &build, true).unwrap();

    let read = |name| fs::read(folder.path().join(name)).unwrap();
    let flash = "b864f069a919c0179ab2854c805ddcb3792627d7a6efca12c397f3ccb5dd2bda";
    let signer = "6a3803d5f059902a1c6dafbc9ba4729212f7caac08634cc3ae76b27529f03827";
    assert_eq!(hex::encode(digest(&read("flash"))), flash);
    assert_eq!(read("installed"), format!("{flash}\n").as_bytes());
    assert_eq!(read("version"), b"redoubt machine 2\n");
    let fuses = read("fuses");
    assert_eq!(fuses[..24], *b"RDBTFUSE\x01\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0");
    assert_eq!(hex::encode(&fuses[56..]), format!("{signer}{:0128}", 0));

    let tree = tree(folder.path());
    let names =
        tree.keys().skip(1).map(|path| path.strip_prefix(&folder).unwrap().to_str().unwrap());
    assert_eq!(
        names.collect::<Vec<_>>().join(" "),
        "attestation.pem endorsement.pem flash fuses installed processor.pem rom rom.sha256 \
         tpm tpm/.lock tpm/tpm2-00.permall vendor.pem version"
    );
}
