//! The control API and the console, on a thread of their own. docs/control.md lists the routes.

mod access;
mod client;
mod connections;
mod console;
mod messages;
mod metrics;
mod packet;
mod refusal;
mod registry;
mod routes;
mod setup;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use client::Client;
use console::Console;
use registry::{LoopEntry, Registration};

use tokio::sync::oneshot;

use crate::error::{About, Error, Result};
use crate::rig::LoopHandle;

/// A bound address that is not served yet. It is bound before the loop starts, so that a bad address fails
/// before the mirror moves.
pub struct Listener {
    socket: TcpListener,
    entry: LoopEntry,
    registration: Registration,
    read_only: bool,
}

/// The running API and console. They are served until this is dropped.
pub struct Server {
    pub url: String,
    /// The console's address, with the token.
    pub link: String,
    console: Option<Console>,
    shutdown: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _registration: Registration,
}

impl Listener {
    /// Binds the address, makes a token and registers the loop for `strehl ctl`. `rig` names the loop when
    /// there are several.
    pub fn bind(address: SocketAddr, rig: String) -> Result<Self> {
        let socket = TcpListener::bind(address).about(format_args!("cannot listen on {address}"))?;
        socket.set_nonblocking(true)?;
        let mut reachable = socket.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "the API on {reachable} is not encrypted: whoever can see its token can move the mirror"
            );
        }
        if address.ip().is_unspecified() {
            reachable.set_ip(if address.is_ipv4() {
                std::net::Ipv4Addr::LOCALHOST.into()
            } else {
                std::net::Ipv6Addr::LOCALHOST.into()
            });
        }
        let mut secret = [0u8; 32];
        getrandom::fill(&mut secret).map_err(|cause| Error::new(format!("cannot make a token: {cause}")))?;
        let token = secret.iter().map(|byte| format!("{byte:02x}")).collect();
        let entry = LoopEntry {
            version: registry::VERSION,
            pid: std::process::id(),
            url: format!("http://{reachable}"),
            token,
            rig,
        };
        Ok(Self { socket, registration: Registration::new(&entry)?, entry, read_only: false })
    }

    /// Makes the server refuse everything but the status and the console's files and pictures.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    pub fn serve(self, handle: Arc<LoopHandle>) -> Result<Server> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
        let link = self.entry.link();
        let (console, pages) = Console::start(handle.clone(), self.entry.rig, self.read_only)?;
        let policy = access::Policy {
            token: self.entry.token,
            loopback: self.socket.local_addr()?.ip().is_loopback(),
            read_only: self.read_only,
        };
        let socket = {
            let _runtime = runtime.enter();
            tokio::net::TcpListener::from_std(self.socket)?
        };
        let (shutdown, asked) = oneshot::channel();
        let work = move || {
            runtime.spawn(connections::serve(socket, routes::router(handle, policy, pages)));
            // After a shutdown, answers that are on their way get a moment to go out. The server waits for no
            // client.
            runtime.block_on(async {
                _ = asked.await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            });
            runtime.shutdown_background();
        };
        let thread =
            thread::Builder::new().name("strehl-api".into()).spawn(work).about("cannot start the API")?;
        Ok(Server {
            url: self.entry.url,
            link,
            console: Some(console),
            shutdown: Some((shutdown, thread)),
            _registration: self.registration,
        })
    }
}

impl Server {
    /// The most viewers that the console has had at once.
    pub fn most_viewers(&self) -> usize {
        self.console.as_ref().map_or(0, Console::most_viewers)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The console is dropped first, so that viewers get its last picture, which says how the loop ended.
        drop(self.console.take());
        if let Some((shutdown, thread)) = self.shutdown.take() {
            drop(shutdown);
            _ = thread.join();
        }
    }
}
