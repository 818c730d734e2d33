//! What a lockbox lets a TPM do, tried with `tpm2-tools` by someone who has all that a monitor has.

use std::{
    fs::{self, File},
    process::Command,
};

use redoubt_abi::esm::{Lockbox, Seed, StorageKey};
use redoubt_identity::Swtpm;
use tempfile::TempDir;
use zerocopy::FromBytes;

const SEED: &Seed = b"thirty-two bytes that are a seed";

/// swtpm has room for three objects, and nothing here manages them.
const FUNCTIONS: &str = "
    t() { tpm2_flushcontext -t; tpm2 \"$@\"; }
    session() { tpm2_flushcontext -s; t startauthsession --policy-session -S session; }
    satisfy() { session; t policypcr -S session -l sha256:6; t policysecret -S session -c $KEY $1; }
    duplicate() { t duplicate -C elsewhere -c $1 -G null -p \"$2\" -r moved -s moved.seed; }
";

struct Bench {
    _tpm: Swtpm,
    folder: TempDir,
}

impl Bench {
    /// A TPM with a storage key, and with a lockbox loaded as `box`. PCR 6 is zero.
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let (_tpm, _) = Swtpm::scratch(&File::open(&folder).unwrap()).unwrap();
        let this = Self { _tpm, folder };
        let path = |name| this.folder.path().join(name);
        fs::write(path("admin"), StorageKey::policy()).unwrap();
        this.run(&format!(
            "t createprimary -G ecc256:aes128cfb -a {:#x} -L admin -p password -c key
            t evictcontrol -c key $KEY
            t readpublic -c $KEY -o key.public
            t createprimary -C n -G ecc256:aes128cfb -c elsewhere",
            StorageKey::ATTRIBUTES
        ))
        .unwrap();
        let key =
            StorageKey::from_public_area(&fs::read(path("key.public")).unwrap()[2..]).unwrap();

        let bytes = redoubt_lockbox::make(SEED, &key, &[[0; 32]]).unwrap();
        assert!(!bytes.windows(SEED.len()).any(|window| window == SEED));
        let lockbox = Lockbox::read_from_bytes(&bytes).unwrap();
        lockbox.check_form().unwrap();
        for (name, part) in [
            ("public", lockbox.public.content()),
            ("duplicate", lockbox.duplicate.content()),
            ("seed", lockbox.wrapping_seed.content()),
        ] {
            fs::write(path(name), [&(part.len() as u16).to_be_bytes(), part].concat()).unwrap();
        }
        this.run(
            "t import -C $KEY -P password -u public -i duplicate -s seed -r private
            t load -C $KEY -P password -u public -r private -c box",
        )
        .unwrap();
        this
    }

    /// Returns the script's stdout, or its stderr if it fails.
    fn run(&self, script: &str) -> Result<Vec<u8>, String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{FUNCTIONS}{script}")]).current_dir(&self.folder);
        shell
            .env("TPM2TOOLS_TCTI", "swtpm:path=tpm")
            .env("KEY", format!("{:#x}", StorageKey::HANDLE));
        let output = shell.output().unwrap();
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        }
    }

    #[track_caller]
    fn assert_fails(&self, script: &str, command: &str, code: &str) {
        let error = self.run(script).unwrap_err();
        assert!(error.contains(&format!("Esys_{command}({code})")), "{error}");
    }
}

#[test]
fn a_lockbox_opens_only_by_its_policy_and_cannot_be_duplicated_onward() {
    let (policy_fail, no_password) = ("0x99D", "0x12F");
    let bench = Bench::new();
    let unseal = "t unseal -c box -p session:session";
    assert!(bench.run(&format!("satisfy password; {unseal}")).unwrap().ends_with(SEED));
    bench.assert_fails("t unseal -c box", "Unseal", no_password);
    let pcr_alone = format!("session; t policypcr -S session -l sha256:6; {unseal}");
    bench.assert_fails(&pcr_alone, "Unseal", policy_fail);

    let name_it = "t policycommandcode -S session -L policy TPM2_CC_Duplicate";
    let duplicate = "duplicate box session:session";
    bench.assert_fails(&format!("satisfy password; {duplicate}"), "Duplicate", policy_fail);
    bench.assert_fails(
        &format!("satisfy password; {name_it}; {duplicate}"),
        "Duplicate",
        policy_fail,
    );
    // The control: the same steps move an object whose policy names the command.
    let control = format!(
        "satisfy password; {name_it}
        echo x | t create -C $KEY -P password -i - -L policy -a {:#x} -u public -r private
        t load -C $KEY -P password -u public -r private -c movable
        duplicate movable session:session",
        Lockbox::ATTRIBUTES
    );
    bench.run(&control).unwrap();

    let extended = format!("t pcrextend 6:sha256={:064}; satisfy password; {unseal}", 0);
    bench.assert_fails(&extended, "Unseal", policy_fail);
}
