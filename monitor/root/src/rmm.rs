//! The RMM, as EL3 calls it and is called by it.

use redoubt_abi::Pa;
use redoubt_abi::call::{Outcome, Status, Stop, Words, answer};
use redoubt_abi::el3::{self, ERROR_GRANULE, HOST_ARGUMENTS, HOST_RESULTS};
use redoubt_hal::root::{self, Gpt, World};

use crate::Machine;

type Answer = [u64; HOST_RESULTS];

/// The RMM on this CPU. Between two RMI calls it waits in `NEXT_CALL`.
pub struct Rmm {
    world: World,
    services: Services,
}

impl Rmm {
    /// Boots the RMM on this CPU.
    pub fn start(machine: &'static Machine) -> Self {
        let mut rmm = Self { world: World::realm(machine.ram), services: Services(&machine.gpt) };
        rmm.world.resume();
        rmm.run();
        rmm.world.suspend();
        rmm
    }

    /// Has the RMM answer the RMI call that `host`, the current world, has made. Nothing else of
    /// either world's registers reaches the other.
    #[inline]
    pub fn serve(&mut self, host: &mut World) {
        let call: [u64; HOST_ARGUMENTS] = Words::read(host.call());
        answer(self.world.call(), Status::SUCCESS, call);
        host.suspend();
        self.world.resume();
        let results = self.run();
        self.world.suspend();
        host.resume();
        results.write(host.call());
    }

    /// Runs the RMM until it is ready for the next RMI call.
    #[inline]
    fn run(&mut self) -> Answer {
        loop {
            self.world.run();
            if let Err(results) = el3::dispatch(&mut self.services, self.world.call()) {
                return results;
            }
        }
    }
}

struct Services(&'static Gpt);

impl el3::Handler for Services {
    type Deferral = Answer;

    fn next_call(&mut self, answer: Answer) -> Outcome<[u64; HOST_ARGUMENTS], Answer> {
        Err(Stop::Deferred(answer))
    }

    fn claim_granule(&mut self, granule: Pa) -> Outcome<(), Answer> {
        Ok(ERROR_GRANULE.when("not_non_secure", !self.0.claim(granule))?)
    }

    fn release_granule(&mut self, granule: Pa) -> Outcome<(), Answer> {
        Ok(ERROR_GRANULE.when("not_claimed", !self.0.release(granule))?)
    }

    fn log(&mut self, byte: u64) -> Outcome<(), Answer> {
        root::uart::write(byte as u8);
        Ok(())
    }

    fn power_off(&mut self) -> Outcome<(), Answer> {
        root::power::off()
    }
}
