//! The records of a dump, decrypted and in order.

use std::{
    fs::File,
    io::{BufReader, Seek},
};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Result, anyhow, ensure};
use redoubt_abi::movable::nonce;
use redoubt_abi::movable::transfer::{Header, Label, Purpose};
use redoubt_abi::ultra::personalization;
use redoubt_identity::Owner;
use redoubt_protocol::transfer::file::{Item, Reader};
use redoubt_protocol::transfer::{self, Part, RECORD_SIZE, Tag};
use zerocopy::{FromBytes, transmute};
use zeroize::Zeroizing;

const CHANGED: &str = "the file has been changed: the monitor did not write it so";

/// A dump whose header has been checked.
pub(crate) struct Records<'a> {
    reader: Reader<BufReader<&'a File>>,
    cipher: Aes256Gcm,
    next: u64,
}

impl<'a> Records<'a> {
    /// Reads `file` from its start.
    pub fn open(mut file: &'a File, owner: &Owner) -> Result<(Self, Header)> {
        file.rewind()?;
        let (reader, header, _) = Reader::new(BufReader::new(file))?;
        let header = Header::read_from_bytes(&header.monitor).map_err(|_| anyhow!(CHANGED))?;
        ensure!(header.format == Header::FORMAT, "its records have format {}", header.format);
        ensure!(
            header.purpose == Purpose::Dump as u64,
            "it is a suspended realm, which only a monitor can read"
        );
        ensure!(
            header.rpv == personalization(&owner.public_key()),
            "it is encrypted to another owner: name that owner's key with --key"
        );
        let key = header.key(&owner.agree(&header.ephemeral), &owner.agree(&header.source));
        let mut this = Self { reader, cipher: Aes256Gcm::new((&*key).into()), next: 0 };
        this.decrypt(Label::Header, &mut [], transmute!(header.tag))?;
        Ok((this, header))
    }

    /// Gives `take` each record, up to and with the closing one.
    pub fn each(mut self, mut take: impl FnMut(Label, &[u8]) -> Result<()>) -> Result<()> {
        let mut text = Zeroizing::new([0; RECORD_SIZE]);
        loop {
            match self.reader.next_item()? {
                Item::Part(Part::Records(records)) => {
                    for (label, tag, ciphertext) in records.each()? {
                        *text = *ciphertext;
                        self.decrypt(bound(label), &mut *text, tag)?;
                        take(bound(label), &*text)?;
                    }
                }
                Item::Closing(closing) if closing.ciphertext.len() == RECORD_SIZE => {
                    text.copy_from_slice(&closing.ciphertext);
                    self.decrypt(Label::Closing, &mut *text, closing.tag)?;
                    return take(Label::Closing, &*text);
                }
                Item::Closing(_) | Item::Part(Part::Host(_)) => return Err(anyhow!(CHANGED)),
            }
        }
    }

    fn decrypt(&mut self, label: Label, text: &mut [u8], tag: Tag) -> Result<()> {
        let (nonce, label) = (nonce(self.next).into(), label.encode());
        self.next += 1;
        let opened = self.cipher.decrypt_inout_detached(&nonce, &label, text.into(), &tag.into());
        opened.map_err(|_| anyhow!(CHANGED))
    }
}

/// The part of a label that the monitor binds to its record.
fn bound(label: transfer::Label) -> Label {
    match label {
        transfer::Label::Page(ipa) => Label::Page(ipa),
        transfer::Label::Rec(part) => Label::Rec(part),
        transfer::Label::Map { base, .. } => Label::Map(base),
    }
}
