//! How many connections and requests one address gets.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::Mutex,
    time::{Duration, Instant},
};

use redoubt_protocol::sync::lock;

use crate::http::Refusal;

const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_OF_ONE: usize = 32;
/// How many addresses are counted in one period. Further ones wait for the next.
const MAX_ADDRESSES: usize = 1 << 16;
const PERIOD: Duration = Duration::from_secs(60);

pub struct Limits {
    rate: u32,
    /// An entry for each open connection.
    connections: Mutex<Vec<IpAddr>>,
    /// When the period began, and the requests since then.
    requests: Mutex<(Instant, HashMap<IpAddr, u32>)>,
}

/// Room for one connection, until it is dropped.
pub struct Place<'a>(&'a Limits, IpAddr);

/// A request beyond the rate.
pub struct Excess {
    pub refusal: Refusal,
    /// Whether it is its address's first in this period.
    pub is_first: bool,
}

impl Limits {
    pub fn new(rate: u32) -> Self {
        let requests = Mutex::new((Instant::now(), HashMap::new()));
        Self { rate, connections: Mutex::default(), requests }
    }

    pub fn enter(&self, address: IpAddr) -> Option<Place<'_>> {
        let (party, mut connections) = (party(address), lock(&self.connections));
        let own = connections.iter().filter(|&&other| other == party).count();
        (connections.len() < MAX_CONNECTIONS && own < MAX_CONNECTIONS_OF_ONE).then(|| {
            connections.push(party);
            Place(self, party)
        })
    }

    pub fn count(&self, address: IpAddr) -> Result<(), Excess> {
        self.count_at(Instant::now(), party(address))
    }

    fn count_at(&self, now: Instant, party: IpAddr) -> Result<(), Excess> {
        let (began, counts) = &mut *lock(&self.requests);
        if now.saturating_duration_since(*began) >= PERIOD {
            (*began, *counts) = (now, HashMap::new());
        }
        let has_room = counts.len() < MAX_ADDRESSES || counts.contains_key(&party);
        let earlier = has_room.then(|| {
            let count = counts.entry(party).or_default();
            std::mem::replace(count, count.saturating_add(1))
        });
        if earlier.is_some_and(|earlier| earlier < self.rate) {
            return Ok(());
        }
        let cause = format!("too many requests: an address may make {} a minute", self.rate);
        Err(Excess { refusal: Refusal(429, cause), is_first: earlier == Some(self.rate) })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut connections = lock(&self.0.connections);
        if let Some(index) = connections.iter().position(|&party| party == self.1) {
            connections.swap_remove(index);
        }
    }
}

/// Whoever has one IPv6 address usually has the whole /64.
fn party(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_its_rate_in_each_period() {
        let limits = Limits::new(2);
        let now = Instant::now();
        let ask = |time, address: &str| {
            limits.count_at(time, party(address.parse().unwrap())).map_err(|excess| excess.is_first)
        };
        let same_network = ["2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8::4"];
        assert_eq!(
            same_network.map(|address| ask(now, address)),
            [Ok(()), Ok(()), Err(true), Err(false)]
        );
        assert_eq!(ask(now, "192.0.2.1"), Ok(()));
        assert_eq!(ask(now + PERIOD, "2001:db8::1"), Ok(()));
    }

    #[test]
    fn connections_are_limited_for_each_address_and_in_all() {
        let limits = Limits::new(1);
        let fill =
            |host| (0..1000).filter_map(|_| limits.enter([192, 0, 2, host].into())).collect();
        let mut places: Vec<Vec<_>> = (0..9).map(fill).collect();
        assert_eq!(
            places.iter().map(Vec::len).collect::<Vec<_>>(),
            [32, 32, 32, 32, 32, 32, 32, 32, 0]
        );
        places[0].pop();
        assert_eq!(fill(8).len(), 1);
    }
}
