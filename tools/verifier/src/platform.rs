//! A platform token, and the chain of checks from an anchor to the key that the monitor signs with.

use redoubt_abi::boot::BootFlags;
use redoubt_abi::token::lifecycle;
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::cbor::{self, within};
use crate::cose::Sign1;
use crate::{Anchors, Check, Failure, PlatformClaims};

/// Which machines will do although they are not secured. By default, none.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Tolerance {
    /// One with secure boot off. It runs any firmware.
    pub debug: bool,
    /// A traced one. Whoever runs it reads the arguments of its realms' calls.
    pub traced: bool,
    /// One with a debugger.
    pub debugger: bool,
}

/// A platform token that has passed the format check, and no other.
#[derive(Clone, Debug)]
pub(crate) struct PlatformToken {
    message: Sign1,
    pub claims: PlatformClaims,
}

impl PlatformToken {
    pub fn decode(bytes: &[u8]) -> cbor::Result<Self> {
        within("the platform token", || {
            let message = Sign1::decode(bytes)?;
            Ok(Self { claims: PlatformClaims::decode(&message.payload)?, message })
        })
    }

    /// Checks that a secured machine among the `anchors` vouches for `realm_key`, a `COSE_Key`, by
    /// its digest under the algorithm called `hash`.
    pub fn verify(
        &self,
        anchors: &Anchors,
        tolerance: Tolerance,
        realm_key: &[u8],
        hash: &str,
    ) -> Result<(), Failure> {
        let life_cycle = check_life_cycle(&self.claims, tolerance);
        // No anchor can exist for a machine without a root of trust, so say what is really wrong.
        let key =
            anchors.key_of(&self.claims).or_else(|unknown| life_cycle.clone().and(Err(unknown)))?;
        if !self.message.is_signed_by(key) {
            return Err(
                Check::PlatformSignature.failed("the machine's key did not sign this token")
            );
        }
        life_cycle?;
        check_binding(&self.claims, realm_key, hash)
    }
}

fn check_life_cycle(platform: &PlatformClaims, tolerated: Tolerance) -> Result<(), Failure> {
    let (is_traced, is_debugged) = (platform.is_traced(), platform.is_debugged());
    let secure_boot = platform.boot_flags().contains(BootFlags::SECURE_BOOT);
    let cause = match platform.life_cycle.state() {
        lifecycle::SECURED => return Ok(()),
        lifecycle::RECOVERABLE_DEBUG if tolerated.debug => return Ok(()),
        lifecycle::RECOVERABLE_DEBUG if is_traced && !tolerated.traced => ", as it is traced",
        lifecycle::RECOVERABLE_DEBUG if is_debugged && !tolerated.debugger => {
            ", as it has a debugger"
        }
        lifecycle::RECOVERABLE_DEBUG if (is_traced || is_debugged) && secure_boot => return Ok(()),
        lifecycle::RECOVERABLE_DEBUG => ", as with secure boot off",
        lifecycle::ASSEMBLY_AND_TEST => ", as with no root of trust",
        _ => "",
    };
    let state = platform.life_cycle;
    Err(Check::LifeCycle.failed(format!("the machine is not secured: its state is {state}{cause}")))
}

fn check_binding(platform: &PlatformClaims, realm_key: &[u8], hash: &str) -> Result<(), Failure> {
    let digest = match hash {
        "sha-256" => Sha256::digest(realm_key).to_vec(),
        "sha-384" => Sha384::digest(realm_key).to_vec(),
        "sha-512" => Sha512::digest(realm_key).to_vec(),
        name => return Err(Check::Binding.failed(format!("there is no hash algorithm {name:?}"))),
    };
    if digest != platform.challenge {
        return Err(Check::Binding.failed("the platform token vouches for another realm key"));
    }
    Ok(())
}
