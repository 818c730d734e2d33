//! Taking the TPM's platform, owner and lockout hierarchies before the host can.
//!
//! The platform's password is empty after each start-up. The other two last, so a boot may find
//! them empty, its own, or set under the other position of the secure-boot switch.

use redoubt_abi::keys::{FirmwareSecret, Purpose};
use tpm2_protocol::data::{TpmRcBase, TpmRh};

use crate::{Bus, Error, Tpm};

/// The hierarchies whose passwords last, with the bit of `TPMA_PERMANENT` that says one is set.
/// The owner comes last: having its password then shows that both were taken.
const LASTING: [(TpmRh, u32); 2] = [(TpmRh::Lockout, 1 << 2), (TpmRh::Owner, 1 << 0)];

/// Gives the three hierarchies passwords that derive from `secret`, and disables `TPM2_Clear`.
///
/// The TPM must have been started, and not used by the host since. If power fails on the way, the
/// next boot finishes the job.
pub fn take_hierarchies<B: Bus>(
    tpm: &mut Tpm<B>,
    secret: &FirmwareSecret,
    secure_boot: bool,
) -> Result<(), Error> {
    if secure_boot {
        take_from_anyone(tpm, secret)?;
    } else {
        take_those_without_password(tpm, secret)?;
    }
    tpm.disable_clear(true)?;
    tpm.change_password(TpmRh::Platform, &[], password(secret, TpmRh::Platform).as_ref())
}

/// Passwords that are set are those of secure boot, or of this same secret. They stay, so that the
/// storage seed is still there when secure boot is back on.
fn take_those_without_password<B: Bus>(
    tpm: &mut Tpm<B>,
    secret: &FirmwareSecret,
) -> Result<(), Error> {
    let flags = tpm.permanent_flags()?;
    LASTING.into_iter().filter(|(_, is_set)| flags & is_set == 0).try_for_each(|(hierarchy, _)| {
        tpm.change_password(hierarchy, &[], password(secret, hierarchy).as_ref())
    })
}

fn take_from_anyone<B: Bus>(tpm: &mut Tpm<B>, secret: &FirmwareSecret) -> Result<(), Error> {
    // Only the owner's password is tried. The host can block the lockout's with one wrong guess.
    let owner = password(secret, TpmRh::Owner);
    if was_authorized(tpm.change_password(TpmRh::Owner, owner.as_ref(), owner.as_ref()))?
        || was_authorized(take_both(tpm, secret))?
    {
        return Ok(());
    }
    // Firmware that nobody verified set a password, so the host may know it. Only clearing resets
    // it. That also replaces a storage seed which was never in safe hands.
    tpm.disable_clear(false)?;
    tpm.clear()?;
    take_both(tpm, secret)
}

/// Succeeds if each password is empty or ours.
fn take_both<B: Bus>(tpm: &mut Tpm<B>, secret: &FirmwareSecret) -> Result<(), Error> {
    let flags = tpm.permanent_flags()?;
    for (hierarchy, is_set) in LASTING {
        let ours = password(secret, hierarchy);
        let current = if flags & is_set == 0 { &[] } else { ours.as_ref() };
        // Unverified firmware may have left a policy, which works whatever the password is.
        tpm.remove_policy(hierarchy, current)?;
        tpm.change_password(hierarchy, current, ours.as_ref())?;
    }
    Ok(())
}

pub(crate) fn password(secret: &FirmwareSecret, hierarchy: TpmRh) -> impl AsRef<[u8]> + use<> {
    secret.derive(Purpose::TpmAuthorization, &hierarchy.value().to_be_bytes())
}

/// Tells a refused password from every other failure, none of which may lead to clearing the TPM.
fn was_authorized(result: Result<(), Error>) -> Result<bool, Error> {
    use TpmRcBase::{AuthFail, BadAuth, Lockout};
    match result {
        Err(Error::Refused(_, code)) if matches!(code.base(), AuthFail | BadAuth | Lockout) => {
            Ok(false)
        }
        other => other.map(|()| true),
    }
}
