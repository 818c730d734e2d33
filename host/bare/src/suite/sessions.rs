//! `SESSION_KEY`. That it gives the owner's key is the machine suite's business.

use redoubt_abi::call::Status;
use redoubt_abi::movable::{AGAIN, ERROR_TICKET_SPENT};
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_abi::session::Session;
use redoubt_abi::ultra::ERROR_INPUT;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;

use crate::arch::Smc;
use crate::realm::{self, Realm};
use crate::rec::Rec;

/// P-384 has a point with this x coordinate.
const PEER: [u64; 6] = [0; 6];
/// This is beyond its field.
const NO_POINT: [u64; 6] = [u64::MAX; 6];

fn realm_of(ticket: u64) -> Rec {
    let mut params = realm::params();
    params.rpv = Session::new(ticket, [7; 32]).personalization();
    Realm::create(params).boot()
}

fn key(rec: &mut Rec, peer: [u64; 6]) -> Result<[u64; 4], Status> {
    let mut tries = core::iter::repeat_with(|| rec.call(move || Smc.session_key(peer)).ok());
    tries.find(|outcome| *outcome != Err(AGAIN)).unwrap()
}

pub fn a_session_gives_one_key_to_one_realm_and_a_refusal_spends_nothing() {
    let [first, second] = [(); 2].map(|()| Smc.ticket_issue().ok().unwrap());
    assert_eq!(key(&mut Realm::running().1, PEER), Err(ERROR_STATE));
    for never_issued in [0, first + (2 << 16), second + 1, u64::MAX] {
        assert_eq!(key(&mut realm_of(never_issued), PEER), Err(ERROR_TICKET_SPENT));
    }
    let (mut rec, mut twin) = (realm_of(first), realm_of(first));
    assert_eq!(key(&mut rec, NO_POINT), Err(ERROR_INPUT));

    let granted = key(&mut rec, PEER).unwrap();
    assert_eq!([key(&mut rec, PEER), key(&mut twin, PEER)], [Err(ERROR_TICKET_SPENT); 2]);
    assert_ne!(key(&mut realm_of(second), PEER).unwrap(), granted);
}
