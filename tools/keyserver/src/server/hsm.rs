//! The PKCS#11 key under which seeds are kept: AES-256, which never leaves its token.

use std::{
    env,
    fs::{self, File},
    io::{Read, Write},
    os::{fd::IntoRawFd, unix::fs::OpenOptionsExt},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    mechanism::{Mechanism, aead::GcmParams},
    object::{Attribute, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    slot::Slot,
    types::AuthPin,
};
use redoubt_identity::random_secret;
use rusqlite::{Connection, OptionalExtension};
use zeroize::Zeroizing;

const SOFTHSM: [&str; 3] = [
    "/usr/lib/softhsm/libsofthsm2.so",
    "/usr/lib64/pkcs11/libsofthsm2.so",
    "/usr/local/lib/softhsm/libsofthsm2.so",
];
/// The server's own token is in this part of its folder, with the next two files.
pub const OWN: &str = "softhsm";
const CONFIGURATION: &str = "softhsm2.conf";
const PIN: &str = "pin";
const OWN_LABEL: &str = "redoubt";

const KEY_LABEL: &str = "redoubt seeds";
const KEY_CHECK: &[u8] = b"redoubt key check";
const NONCE_SIZE: usize = 12;
const TAG_BITS: u64 = 128;
const LONGEST_PIN: usize = 256;

/// A PKCS#11 token that has been initialized.
pub struct Token {
    /// The library that drives it.
    pub module: PathBuf,
    /// Its label.
    pub label: String,
    /// A file with its user's PIN.
    pub pin: PathBuf,
}

/// Has SoftHSM2 look in a server's `folder`. It can be told only through the environment.
///
/// # Safety
///
/// The process has no other thread.
pub unsafe fn use_own_softhsm(folder: &Path) -> Result<()> {
    let configuration = path::absolute(folder)?.join(OWN).join(CONFIGURATION);
    // SAFETY: no other thread can be reading the environment.
    unsafe { env::set_var("SOFTHSM2_CONF", configuration) };
    Ok(())
}

pub struct Hsm {
    session: Session,
    key: ObjectHandle,
}

impl Hsm {
    /// Logs in. Until the database has a key check nothing depends on the key, so only then is
    /// anything made or replaced.
    pub fn open(folder: &Path, token: Option<&Token>, database: &Connection) -> Result<Self> {
        let query = "SELECT encrypted FROM key_check";
        let check: Option<Vec<u8>> = database.query_row(query, [], |row| row.get(0)).optional()?;
        let session = match token {
            Some(token) => log_in(&load(&token.module)?, &token.label, &token.pin)?,
            None => open_own(&folder.join(OWN), check.is_none())?,
        };
        let wanted =
            [Attribute::Class(ObjectClass::SECRET_KEY), Attribute::Label(KEY_LABEL.into())];
        let key = match session.find_objects(&wanted)?.first() {
            Some(&key) => key,
            None if check.is_none() => generate_key(&session)?,
            None => bail!("the token lacks the key `{KEY_LABEL}`"),
        };
        let this = Self { session, key };
        match check {
            Some(check) => ensure!(
                this.decrypt(KEY_CHECK, &check).is_ok(),
                "its seeds are under another key than this token's"
            ),
            None => {
                // SoftHSM2 flushes nothing, and a power cut must not take the key.
                if token.is_none() {
                    flush(&folder.join(OWN))?;
                }
                let check = this.encrypt(KEY_CHECK, &[0; 32])?;
                database.execute("INSERT INTO key_check VALUES (?)", [check])?;
            }
        }
        Ok(this)
    }

    /// AES-GCM's nonce, ciphertext and tag. `context` is authenticated too.
    pub fn encrypt(&self, context: &[u8], secret: &[u8]) -> Result<Vec<u8>> {
        let mut nonce = random_secret()?[..NONCE_SIZE].to_vec();
        let encrypted = self.session.encrypt(&gcm(&mut nonce, context)?, self.key, secret)?;
        Ok([nonce, encrypted].concat())
    }

    pub fn decrypt(&self, context: &[u8], encrypted: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        let (nonce, encrypted) = encrypted.split_at_checked(NONCE_SIZE).context("it is cut off")?;
        Ok(self.session.decrypt(&gcm(&mut nonce.to_vec(), context)?, self.key, encrypted)?.into())
    }
}

fn gcm<'a>(nonce: &'a mut [u8], context: &'a [u8]) -> Result<Mechanism<'a>> {
    Ok(Mechanism::AesGcm(GcmParams::new(nonce, context, TAG_BITS.into())?))
}

fn load(module: &Path) -> Result<Pkcs11> {
    let load = || {
        let library = Pkcs11::new(module)?;
        library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;
        anyhow::Ok(library)
    };
    load().with_context(|| format!("cannot load the PKCS#11 module {}", module.display()))
}

fn find(library: &Pkcs11, label: &str) -> Result<Slot> {
    let has_label = |&slot: &Slot| library.get_token_info(slot).is_ok_and(|it| it.label() == label);
    let slot = library.get_slots_with_initialized_token()?.into_iter().find(has_label);
    slot.with_context(|| format!("there is no token with the label {label:?}"))
}

fn log_in(library: &Pkcs11, label: &str, pin: &Path) -> Result<Session> {
    let session = library.open_rw_session(find(library, label)?)?;
    session.login(UserType::User, Some(&read_pin(pin)?)).context("the token refuses the PIN")?;
    Ok(session)
}

fn read_pin(path: &Path) -> Result<AuthPin> {
    let mut pin = Zeroizing::new(String::with_capacity(LONGEST_PIN + 1));
    File::open(path)
        .and_then(|file| file.take(LONGEST_PIN as u64).read_to_string(&mut pin))
        .with_context(|| format!("cannot read a PIN from {}", path.display()))?;
    Ok(pin.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn generate_key(session: &Session) -> Result<ObjectHandle> {
    let attributes = [
        Attribute::Label(KEY_LABEL.into()),
        Attribute::ValueLen(32.into()),
        Attribute::Token(true),
        Attribute::Private(true),
        Attribute::Sensitive(true),
        Attribute::Extractable(false),
        Attribute::Encrypt(true),
        Attribute::Decrypt(true),
    ];
    session.generate_key(&Mechanism::AesKeyGen, &attributes).context("the token makes no AES key")
}

fn open_own(folder: &Path, is_new: bool) -> Result<Session> {
    let module = SOFTHSM.iter().map(Path::new).find(|path| path.exists());
    let module = module.context("SoftHSM2 is missing (install the package softhsm2)")?;
    let (tokens, pin) = (folder.join("tokens"), folder.join(PIN));
    if is_new {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(&tokens)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&pin)?;
        file.write_all(Zeroizing::new(hex::encode(&random_secret()?[..])).as_bytes())?;
    }
    // A path may hold what the file's syntax minds, such as `#`. This descriptor stays open.
    let tokens = File::open(tokens).context("its token is missing")?.into_raw_fd();
    let configuration =
        format!("directories.tokendir = /proc/self/fd/{tokens}\nlog.level = ERROR\n");
    fs::write(folder.join(CONFIGURATION), configuration)?;

    let library = load(module)?;
    if is_new {
        let (slot, pin) = (library.get_slots_with_token()?.pop(), read_pin(&pin)?);
        library.init_token(slot.context("SoftHSM2 has no slot")?, &pin, OWN_LABEL)?;
        let session = library.open_rw_session(find(&library, OWN_LABEL)?)?;
        session.login(UserType::So, Some(&pin))?;
        session.init_pin(&pin)?;
    }
    log_in(&library, OWN_LABEL, &pin)
}

/// Puts a file on the disk, or a folder and all in it.
fn flush(path: &Path) -> Result<()> {
    if path.is_dir() {
        path.read_dir()?.try_for_each(|entry| flush(&entry?.path()))?;
    }
    Ok(File::open(path)?.sync_all()?)
}
