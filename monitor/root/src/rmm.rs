//! The RMM, as EL3 calls it and is called by it.

use redoubt_abi::call::{Outcome, Refusal, Registers, Status, Stop, Words, answer};
use redoubt_abi::el3::{self, ERROR_INDEX, ERROR_NO_ROOT_OF_TRUST};
use redoubt_abi::el3::{HOST_ARGUMENTS, HOST_RESULTS, INCOMPLETE};
use redoubt_abi::{Pa, movable, ultra};
use redoubt_hal::root::{self, RealmWorld, World};
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::Machine;
use crate::identity::Job;
use crate::trace::{self, TRACED};

type Answer = [u64; HOST_RESULTS];

/// The RMM on this CPU. Between two RMI calls it waits in `NEXT_CALL`.
pub struct Rmm {
    world: RealmWorld,
    services: Services,
}

impl Rmm {
    /// Boots the RMM on this CPU.
    pub fn start(machine: &'static Machine) -> Self {
        let mut services = Services(machine);
        let world = RealmWorld::start(machine.ram, |world| _ = services.serve(world));
        Self { world, services }
    }

    /// Has the RMM answer the host's RMI call in `registers`. Nothing else of either world's
    /// general registers reaches the other.
    #[inline]
    pub fn serve(&mut self, registers: &mut Registers) {
        self.world.visit(|world| {
            let call: [u64; HOST_ARGUMENTS] = Words::read(registers);
            answer(world.call(), Status::SUCCESS, call);
            self.services.serve(world).write(registers);
        });
    }
}

struct Services(&'static Machine);

impl Services {
    /// Runs the RMM until it is ready for the next RMI call.
    #[inline(always)]
    fn serve(&mut self, world: &mut World) -> Answer {
        loop {
            world.run();
            if let Err(results) = el3::dispatch(self, world.call()) {
                return results;
            }
        }
    }
}

impl el3::Handler for Services {
    type Deferral = Answer;

    fn next_call(&mut self, answer: Answer) -> Outcome<[u64; HOST_ARGUMENTS], Answer> {
        Err(Stop::Deferred(answer))
    }

    fn claim_granules(&mut self, base: Pa, count: u64) -> Outcome<u64, Answer> {
        Ok(self.0.gpt.claim(base, count))
    }

    fn release_granules(&mut self, base: Pa, count: u64) -> Outcome<u64, Answer> {
        Ok(self.0.gpt.release(base, count))
    }

    fn read_evidence(&mut self, index: u64) -> Outcome<[u64; 8], Answer> {
        Ok(part(self.0.identity.evidence.as_bytes(), index)?)
    }

    fn sign(&mut self, digest: [u64; 6], half: u64) -> Outcome<[u64; 6], Answer> {
        let signature = self.0.identity.work(Job::Sign(transmute!(digest)), half != 0).flatten();
        Ok(part(signature.ok_or(INCOMPLETE.because("interrupted"))?.as_flattened(), half)?)
    }

    fn sealing_key(&mut self, context: [u64; 4]) -> Outcome<[u64; 4], Answer> {
        let key = self.0.identity.sealing_key(context.as_bytes());
        Ok(transmute!(*key.ok_or(ERROR_NO_ROOT_OF_TRUST.because("root_of_trust"))?))
    }

    fn read_storage_access(&mut self, index: u64) -> Outcome<[u64; 8], Answer> {
        match &self.0.storage_access {
            Ok(access) => Ok(part(access.as_bytes(), index)?),
            Err(failure) => Err(failure.status().because("storage_key").into()),
        }
    }

    fn agree(&mut self, peer: [u64; 4]) -> Outcome<[u64; 4], Answer> {
        let shared = self.0.identity.agree(transmute!(peer));
        Ok(transmute!(*shared.ok_or(ultra::ERROR_NO_ROOT_OF_TRUST.because("root_of_trust"))?))
    }

    /// A machine that opens no sealed image opens no program, and for the same reasons.
    fn processor_secret(&mut self, peer: [u64; 6]) -> Outcome<[u64; 6], Answer> {
        self.0.storage_access.as_ref().map_err(|failure| failure.status().because("trusted"))?;
        let product = self.0.identity.work(Job::Agree(transmute!(peer)), true);
        let product = product.ok_or(movable::AGAIN.because("interrupted"))?;
        Ok(transmute!(product.ok_or(ultra::ERROR_INPUT.because("peer_valid"))?[0]))
    }

    fn read_vendor(&mut self) -> Outcome<[u64; 4], Answer> {
        Ok(transmute!(self.0.identity.vendor))
    }

    fn read_record(&mut self, index: u64) -> Outcome<u64, Answer> {
        Ok(self.0.counters.read(index)?.into())
    }

    fn raise_record(&mut self, index: u64, count: u64) -> Outcome<u64, Answer> {
        Ok(self.0.counters.raise(index, count)?.into())
    }

    fn read_slot(&mut self, index: u64) -> Outcome<[u64; 6], Answer> {
        Ok(self.0.counters.read_slot(index)?)
    }

    fn write_slot(&mut self, index: u64, content: [u64; 6]) -> Outcome<(), Answer> {
        Ok(self.0.counters.write_slot(index, content)?)
    }

    fn has_engine(&mut self) -> Outcome<u64, Answer> {
        Ok(self.0.has_engine.into())
    }

    fn log(&mut self, byte: u64) -> Outcome<(), Answer> {
        root::uart::write(byte as u8);
        Ok(())
    }

    fn power_off(&mut self) -> Outcome<(), Answer> {
        root::power::off()
    }

    fn trace(&mut self, half: [u64; 7]) -> Outcome<(), Answer> {
        Status::NOT_SUPPORTED.when("traced", !TRACED)?;
        trace::take(half);
        Ok(())
    }
}

/// Part number `index` of something that is too long for one call's registers.
fn part<T: FromBytes>(whole: &[u8], index: u64) -> Result<T, Refusal> {
    let bytes = whole.chunks(size_of::<T>()).nth(index as usize);
    bytes.and_then(|bytes| T::read_from_bytes(bytes).ok()).ok_or(ERROR_INDEX.because("index"))
}
