//! Opening a lockbox through a host that may read, change, drop or invent any message.
//!
//! Nothing here waits: the caller carries each command to the TPM, and its response back. What
//! stays loaded in the TPM afterwards is of no use without the monitor, and the host flushes it.

use redoubt_abi::boot::digest;
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::{Blob, Failure, Lockbox, Policy, Seed, StorageKey, name_of};
use tpm2_protocol::data::{TpmAlgId, TpmCc, TpmRc, TpmRcBase, TpmSe};
use zerocopy::{FromZeros, Immutable, IntoBytes, KnownLayout};
use zeroize::{Zeroize, Zeroizing};

use crate::session::{CONTINUE, ENCRYPT, Nonce, Session, Use, command_digest, response_digest};
use crate::wire::{Reader, Writer};

/// The commands, in order.
#[derive(Clone, Copy, PartialEq, Eq, FromZeros, IntoBytes, Immutable)]
#[repr(u8)]
enum Step {
    StartHmacSession = 0,
    StartPolicySession,
    Import,
    /// The policy session takes part only to show that it is the monitor's, and to give a nonce
    /// that the host cannot have chosen.
    Load,
    PolicyPcr,
    /// Only if the lockbox accepts several values.
    PolicyOr,
    /// It names that nonce, so the host cannot put a session of its own behind the handle.
    PolicySecret,
    Unseal,
}

impl Step {
    fn code(self) -> TpmCc {
        match self {
            Self::StartHmacSession | Self::StartPolicySession => TpmCc::StartAuthSession,
            Self::Import => TpmCc::Import,
            Self::Load => TpmCc::Load,
            Self::PolicyPcr => TpmCc::PolicyPcr,
            Self::PolicyOr => TpmCc::PolicyOr,
            Self::PolicySecret => TpmCc::PolicySecret,
            Self::Unseal => TpmCc::Unseal,
        }
    }

    /// The attributes of the HMAC session and of the policy session, where they take part.
    fn sessions(self) -> [Option<u8>; 2] {
        match self {
            Self::Import => [Some(CONTINUE), None],
            Self::Load => [Some(CONTINUE), Some(CONTINUE | ENCRYPT)],
            Self::PolicySecret => [Some(0), None],
            Self::Unseal => [None, Some(ENCRYPT)],
            _ => [None, None],
        }
    }

    /// The likely cause of an error. The TPM authenticates none, so the host can name any cause.
    fn failure(self, code: u32) -> Failure {
        // The bits that mark an error in a handle, a session or a parameter, and the last of these.
        const ARGUMENT: u32 = 1 << 7;
        const PARAMETER: u32 = ARGUMENT | 1 << 6;
        let is_value = TpmRc::try_from(code).is_ok_and(|code| code.base() == TpmRcBase::Value);
        let in_parameter = code & PARAMETER == PARAMETER;
        match self {
            Self::PolicyPcr | Self::PolicyOr if in_parameter && is_value => Failure::Pcr,
            Self::Import | Self::Load if in_parameter => Failure::DamagedLockbox,
            _ if code & ARGUMENT != 0 => Failure::TpmTampered,
            _ => Failure::TpmRefused,
        }
    }
}

/// A lockbox on its way through the TPM. It holds session keys, so wipe it when it has ended.
#[derive(FromZeros, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Opening {
    step: Step,
    lockbox: Lockbox,
    /// The monitor's nonce in the last command.
    nonce: Nonce,
    /// Proves the storage key's password.
    hmac: Session,
    /// Meets the lockbox's policy.
    policy: Session,
    /// The lockbox as the TPM has imported it.
    private: Blob<256>,
    /// Its handle, once it is loaded.
    object: [u8; 4],
}

impl Opening {
    /// Checks all that needs no TPM.
    pub fn new(lockbox: &Lockbox, access: &StorageAccess) -> Result<Self, Failure> {
        lockbox.check_form()?;
        if lockbox.storage_key != access.name {
            return Err(Failure::OtherMachine);
        }
        Ok(Self { step: Step::StartHmacSession, lockbox: *lockbox, ..Self::new_zeroed() })
    }

    /// The next command. `nonce` must be random.
    pub fn command(&mut self, access: &StorageAccess, nonce: Nonce) -> Writer {
        self.nonce = nonce;
        let (key, session, public) =
            (StorageKey::HANDLE, self.policy.handle(), self.lockbox.public);
        let mut parameters = Writer::default();
        match self.step {
            Step::StartHmacSession => Session::start(TpmSe::Hmac, access, &nonce),
            Step::StartPolicySession => Session::start(TpmSe::Policy, access, &nonce),
            Step::Import => {
                let (inner_key, inner_cipher) = (&[], TpmAlgId::Null.value());
                parameters.sized(inner_key).sized(public.content());
                parameters.sized(self.lockbox.duplicate.content());
                parameters.sized(self.lockbox.wrapping_seed.content()).u16(inner_cipher);
                self.finish(access, &[key], &[&access.name], &parameters)
            }
            Step::Load => {
                parameters.sized(self.private.content()).sized(public.content());
                self.finish(access, &[key], &[&access.name], &parameters)
            }
            Step::PolicyPcr => {
                // With no digest the TPM takes the PCR as it is, and `PolicyOR` does the checking.
                match self.rules().pcr_values() {
                    [only] => parameters.sized(&digest(only)),
                    _ => parameters.sized(&[]),
                };
                self.finish(access, &[session], &[], parameters.put(&Policy::PCR_SELECTION))
            }
            Step::PolicyOr => {
                let rules = self.rules();
                parameters.u32(rules.pcr_values().len() as u32);
                rules.branches().for_each(|branch| _ = parameters.sized(&branch));
                self.finish(access, &[session], &[], &parameters)
            }
            Step::PolicySecret => {
                // An expiration below zero would yield a ticket, which any session could use.
                let (only_for_command, reference, expiration) = (&[], &[], 0);
                parameters.sized(&self.policy.nonce).sized(only_for_command);
                parameters.sized(reference).u32(expiration);
                let names = [&access.name[..], &session.to_be_bytes()];
                self.finish(access, &[key, session], &names, &parameters)
            }
            Step::Unseal => {
                let object = u32::from_be_bytes(self.object);
                self.finish(access, &[object], &[&name_of(public.content())], &parameters)
            }
        }
    }

    /// Takes the response to the last command. Returns the seed, or `None` if a command is due.
    pub fn respond(
        &mut self,
        access: &StorageAccess,
        response: &[u8],
    ) -> Result<Option<Zeroizing<Seed>>, Failure> {
        if response.is_empty() {
            return Err(Failure::TpmSilent);
        }
        match Reader::response(response, self.step.sessions() != [None; 2]) {
            Some((0, response)) => self.advance(access, response).ok_or(Failure::TpmTampered),
            Some((code, _)) => Err(self.step.failure(code)),
            None => Err(Failure::TpmTampered),
        }
    }

    /// Forgets the sessions' keys.
    pub fn wipe(&mut self) {
        self.hmac.as_mut_bytes().zeroize();
        self.policy.as_mut_bytes().zeroize();
    }

    /// `None` if the response is not the TPM's.
    fn advance(
        &mut self,
        access: &StorageAccess,
        mut response: Reader,
    ) -> Option<Option<Zeroizing<Seed>>> {
        self.step = match self.step {
            Step::StartHmacSession => {
                self.hmac.started(response, access, &self.nonce)?;
                Step::StartPolicySession
            }
            Step::StartPolicySession => {
                self.policy.started(response, access, &self.nonce)?;
                Step::Import
            }
            Step::Import => {
                self.private = Blob::new(self.verify(access, response)?.sized()?)?;
                Step::Load
            }
            Step::Load => {
                // No HMAC covers a handle. But that of `Unseal` covers the name behind it.
                self.object = response.array()?;
                self.verify(access, response)?;
                Step::PolicyPcr
            }
            // A false success gains nothing: the TPM itself checks the policy, at `Unseal`.
            Step::PolicyPcr | Step::PolicyOr => {
                response.end()?;
                let needs_or = self.step == Step::PolicyPcr && self.rules().pcr_values().len() > 1;
                if needs_or { Step::PolicyOr } else { Step::PolicySecret }
            }
            Step::PolicySecret => {
                self.verify(access, response)?;
                Step::Unseal
            }
            Step::Unseal => {
                let seed = self.verify(access, response)?.sized_32()?;
                return Some(Some(self.policy.decrypt(&seed, &self.nonce)));
            }
        };
        Some(None)
    }

    fn rules(&self) -> Policy<'_> {
        self.lockbox.check_form().expect("`new` has checked it")
    }

    /// This step's command, with the HMACs of its sessions.
    fn finish(
        &self,
        access: &StorageAccess,
        handles: &[u32],
        names: &[&[u8]],
        parameters: &Writer,
    ) -> Writer {
        let code = self.step.code();
        let digest = command_digest(code, names, parameters.bytes());
        let [hmac, policy] = uses(self.step, access, &self.nonce);
        let mut sessions = Writer::default();
        if let Some(how) = hmac {
            let encrypting: &[u8] = if policy.is_some() { &self.policy.nonce } else { &[] };
            self.hmac.sign(&mut sessions, &digest, how, encrypting);
        }
        if let Some(how) = policy {
            self.policy.sign(&mut sessions, &digest, how, &[]);
        }
        Writer::command(code, handles, sessions.bytes(), parameters.bytes())
    }

    /// The response's parameters, if the HMACs of all this step's sessions are right.
    fn verify<'a>(
        &mut self,
        access: &StorageAccess,
        mut response: Reader<'a>,
    ) -> Option<Reader<'a>> {
        let parameters = response.parameters()?;
        let digest = response_digest(self.step.code(), parameters);
        let uses = uses(self.step, access, &self.nonce);
        for (session, how) in [&mut self.hmac, &mut self.policy].into_iter().zip(uses) {
            if let Some(how) = how {
                session.verify(&mut response, &digest, how)?;
            }
        }
        response.end().map(|()| Reader(parameters))
    }
}

/// How `step` uses the HMAC session and the policy session.
fn uses<'a>(step: Step, access: &'a StorageAccess, nonce: &'a Nonce) -> [Option<Use<'a>>; 2] {
    let [hmac, policy] = step.sessions();
    let using = |password| move |attributes| Use { nonce, attributes, password };
    [hmac.map(using(&access.password[..])), policy.map(using(&[]))]
}
