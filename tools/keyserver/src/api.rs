//! The requests and their replies. Each is a `POST` with a JSON body, in which bytes are in hex.

use std::fmt;

use redoubt_identity::{Challenge, Enrolment, FirmwareKeys, Hex, VendorKey};
use redoubt_protocol::message::printable;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zeroize::Zeroize;

/// The most items in one reply.
pub const PAGE: usize = 1000;

/// A request's body.
pub trait Request: Serialize + DeserializeOwned {
    /// Where it is sent.
    const PATH: &str;
    /// The body of the reply, if the server agrees.
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! routes {
    ($($path:literal: $request:ty => $reply:ty;)*) => {
        $(impl Request for $request {
            const PATH: &str = $path;
            type Reply = $reply;
        })*
    };
}

routes! {
    "/v1/trust": FirmwareKeys => ();
    "/v1/distrust": Distrust => ();
    "/v1/allow": Allow => ();
    "/v1/challenge": Enrolment => Challenge;
    "/v1/enrol": Enrol => ();
    "/v1/revoke": Revoke => ();
    "/v1/machines": ListMachines => Vec<MachineRecord>;
    "/v1/log": ReadLog => Vec<Decision>;
    "/v1/deposit": Deposit => ();
    "/v1/withdraw": Withdraw => ();
    "/v1/lockbox": MakeLockbox => Lockbox;
}

/// An owner's public key, which is also what a client signs its requests with.
pub type Key = Hex<32>;
/// A machine's serial number.
pub type Serial = Hex<16>;
/// An image's ID. It names an image only together with the owner's key.
pub type ImageId = Hex<16>;

/// Forgets a vendor's list, so that none of its machines gets a lockbox.
#[derive(Serialize, Deserialize)]
pub struct Distrust {
    /// The vendor.
    pub vendor: VendorKey,
}

/// Lets an owner deposit seeds, or ends that.
#[derive(Serialize, Deserialize)]
pub struct Allow {
    /// The owner.
    pub owner: Key,
    /// If not, the owner's seeds are deleted too.
    pub allowed: bool,
}

/// Completes an enrolment.
#[derive(Serialize, Deserialize)]
pub struct Enrol {
    /// The machine that was challenged.
    pub machine: Serial,
    /// What its TPM has read in the challenge.
    pub answer: Hex<32>,
}

/// Refuses a machine from now on, for good.
#[derive(Serialize, Deserialize)]
pub struct Revoke {
    /// The machine, which need not be enrolled.
    pub machine: Serial,
}

/// Asks for a page of the machines, in the order of their serial numbers.
#[derive(Serialize, Deserialize)]
pub struct ListMachines {
    /// The last of the page before.
    pub after: Option<Serial>,
}

/// A machine that the server knows.
#[derive(Serialize, Deserialize)]
pub struct MachineRecord {
    /// Its serial number.
    pub machine: Serial,
    /// If not, it is enrolled.
    pub revoked: bool,
}

impl fmt::Display for MachineRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.machine, if self.revoked { "revoked" } else { "enrolled" })
    }
}

/// Asks for a page of the log, oldest first.
#[derive(Serialize, Deserialize)]
pub struct ReadLog {
    /// The last number of the page before, or 0.
    pub after: i64,
}

/// An entry of the log.
#[derive(Serialize, Deserialize)]
pub struct Decision {
    /// It rises with each entry.
    pub number: i64,
    /// In UTC, as RFC 3339 writes it.
    pub time: String,
    /// The client's IP address.
    pub address: String,
    /// The client's key, if the request was authenticated.
    pub client: Option<Key>,
    /// The request's path, if the server has that route.
    pub path: Option<String>,
    /// The reply's HTTP status.
    pub status: u16,
    /// What was done, or why not.
    pub outcome: String,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { time, address, status, outcome, .. } = self;
        let client = self.client.map_or("-".into(), String::from);
        let path = self.path.as_deref().unwrap_or("-");
        f.write_str(&printable(&format!("{time} {address} {client} {path} {status} {outcome}")))
    }
}

/// Hands over the seed of an image that the client owns. It replaces an earlier deposit.
#[derive(Serialize, Deserialize)]
pub struct Deposit {
    /// The image.
    pub image: ImageId,
    /// Its seed.
    #[serde(with = "hex")]
    pub seed: [u8; 32],
    /// Who may ask for its lockboxes, besides the owner.
    pub launchers: Vec<Key>,
    /// The values of PCR 6 that they accept. With none, it is the machine's after a secure boot.
    pub pcr6: Vec<Hex<32>>,
}

impl Drop for Deposit {
    fn drop(&mut self) {
        self.seed.zeroize();
    }
}

/// Deletes the seed of an image that the client owns.
#[derive(Serialize, Deserialize)]
pub struct Withdraw {
    /// The image.
    pub image: ImageId,
}

/// Asks for an image's lockbox for an enrolled machine.
#[derive(Serialize, Deserialize)]
pub struct MakeLockbox {
    /// The image's owner.
    pub owner: Key,
    /// The image.
    pub image: ImageId,
    /// The machine.
    pub machine: Serial,
}

/// An image's seed, wrapped for one machine.
#[derive(Serialize, Deserialize)]
pub struct Lockbox {
    /// What the monitor gets.
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}

/// The body of every reply whose status is not 200.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    /// The cause, for people.
    pub error: String,
}
