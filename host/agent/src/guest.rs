//! A running guest: its VMM, its network and the link to its agent.

use std::io::{self, PipeReader, Read};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::thread::{Builder, Scope};

use anyhow::{Result, anyhow, ensure};
use redoubt_protocol::host::{Ending, Event};
use redoubt_protocol::message::{MAX_CHUNK, send};
use redoubt_protocol::mux::Stream;
use redoubt_protocol::stream::Duplex;

use crate::agent_link::AgentLink;
use crate::launch::Launch;
use crate::network::Network;
use crate::upload::GuestFolder;
use crate::vmm::Vmm;

pub struct Guest {
    pub vmm: Vmm,
    pub network: Network,
    arriving: bool,
    /// Set once the VMM listens on its sockets, or has ended.
    listening: OnceLock<()>,
    /// The link to its agent, or why there will never be one.
    agent: OnceLock<Result<AgentLink>>,
    freed: OnceLock<()>,
}

impl Guest {
    /// Starts the VMM, and returns the console's output too. The calling thread moves to the
    /// guest's network, and must outlive the VMM, which ends when its parent does.
    pub fn start(
        launch: &Launch,
        folder: &GuestFolder,
        disks: Vec<UnixStream>,
    ) -> Result<(Self, PipeReader)> {
        let network = Network::enter_new()?;
        let (vmm, console) = Vmm::start(launch, folder, disks)?;
        let (listening, agent, freed) = Default::default();
        Ok((Self { vmm, network, arriving: launch.arriving, listening, agent, freed }, console))
    }

    /// Starts the threads that serve the guest. Those in `scope` end once the VMM has.
    pub fn attend<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        client: &'scope Stream,
        console: PipeReader,
    ) -> io::Result<()> {
        Builder::new().spawn_scoped(scope, || self.connect_agent())?;
        Builder::new().spawn_scoped(scope, || forward_console(console, client))?;
        let (vmm, client) = (self.vmm.process.clone(), client.clone());
        Builder::new().spawn(move || {
            // The client has nothing more to say, so this returns when it has gone.
            let _ = client.receive(&mut [0]);
            vmm.kill_group();
        })?;
        Ok(())
    }

    /// Waits for the guest to end, which is at once if it could not be `attended`.
    pub fn wait(&self, attended: io::Result<()>) -> Ending {
        if attended.is_err() {
            self.vmm.process.kill_group();
        }
        let ending = self.vmm.wait();
        self.network.abort_connections();
        let _ = self.listening.set(());
        let _ = self.agent.set(Err(anyhow!("the guest has ended")));
        attended.map_or_else(|error| Ending::Failed(error.to_string()), |()| ending)
    }

    /// Lets [`Self::stop`] return.
    pub fn mark_freed(&self) {
        let _ = self.freed.set(());
    }

    /// Waits for the agent, and opens a stream to it for the launcher.
    pub fn open_session(&self) -> Result<Stream> {
        match self.agent.wait() {
            Ok(link) => link.open(),
            Err(error) => Err(anyhow!("the guest's agent did not start: {error:#}")),
        }
    }

    /// Refuses a guest whose agent could not be reached after a move.
    pub fn check_link(&self) -> Result<()> {
        ensure!(
            !matches!(self.agent.get(), Some(Ok(AgentLink::Uart(_)))),
            "its kernel has no vsock, and its agent's link on a UART would not outlast the move"
        );
        Ok(())
    }

    /// Waits for the VMM's control socket, and connects to it.
    pub fn connect_vmm(&self) -> Result<UnixStream> {
        self.listening.wait();
        self.vmm.connect_control()
    }

    /// Kills the guest, and waits until it has been freed.
    pub fn stop(&self) {
        self.vmm.kill();
        self.freed.wait();
    }

    fn connect_agent(&self) {
        let uart = self.vmm.accept_uart();
        let _ = self.listening.set(());
        let link = uart.and_then(|uart| {
            self.network.configure_tap()?;
            match self.arriving {
                true => AgentLink::of_arrival(uart, &self.vmm.vsock),
                false => AgentLink::connect(uart, &self.vmm.vsock),
            }
        });
        let _ = self.agent.set(link);
    }
}

fn forward_console(mut console: PipeReader, mut client: &Stream) {
    let mut buffer = vec![0; MAX_CHUNK];
    while let Ok(length @ 1..) = console.read(&mut buffer) {
        if send(&mut client, &Event::Console(buffer[..length].to_vec())).is_err() {
            return;
        }
    }
}
