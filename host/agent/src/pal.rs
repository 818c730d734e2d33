//! Doing a launcher's job with a PAL, as an ordinary process. It dies with the launcher's stream,
//! and so does its PAL.

use std::io;

use anyhow::Result;
use redoubt_pal_host::{End, Input, Options, Pal};
use redoubt_protocol::message::{receive, receive_first, send_reply};
use redoubt_protocol::pal::{Job, Killed, Report};

pub fn serve() -> io::Result<()> {
    match work(receive_first(&mut io::stdin())?) {
        Ok(report) => send_reply(&mut io::stdout(), Ok(report)),
        Err(error) => send_reply::<Report>(&mut io::stdout(), Err(&error)),
    }
}

fn work(job: Job) -> Result<Report> {
    match job {
        Job::Run { file, arguments, data, state, nonce, limit } => {
            let mut options = Options::default();
            options.reads_kernel = true;
            let mut pal = Pal::load(&file, &Input::new(&arguments, &data)?, &state, &options)?;
            let killed = match pal.run(limit, store)? {
                End::Freed(_) => None,
                End::Faulted(class) => Some(Killed::Faulted(class)),
                End::Overdue => Some(Killed::Overdue),
            };
            Ok(Report::Ended { killed, output: pal.output()?, quote: pal.quote(nonce)? })
        }
        Job::Slots(unwanted) => {
            unwanted.map(redoubt_pal_host::free_slot).transpose()?;
            Ok(Report::Slots(redoubt_pal_host::slots()?))
        }
    }
}

fn store(state: &[u8]) -> io::Result<()> {
    send_reply(&mut io::stdout(), Ok(Report::Sealed(state.to_vec())))?;
    receive(&mut io::stdin())
}
