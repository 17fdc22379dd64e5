//! Named locks that hold among all the processes of a machine, whoever runs them.
//!
//! A lock is an abstract socket. It leaves no file behind, and the kernel releases it when its
//! process ends, however that happens. Processes in different network namespaces, as containers
//! usually are, do not see each other's locks.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Dropping it releases the lock.
#[derive(Debug)]
pub struct MachineLock {
    _socket: UnixDatagram,
}

fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("strehl/{name}"))
}

impl MachineLock {
    /// Returns `None` if the lock is held already, by this process or another. `name` has at most 100 bytes.
    pub fn take(name: &str) -> io::Result<Option<Self>> {
        match UnixDatagram::bind_addr(&address(name)?) {
            Ok(socket) => Ok(Some(Self { _socket: socket })),
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Asks without taking the lock, so that the question never makes another process fail to take it.
    pub fn is_held(name: &str) -> io::Result<bool> {
        match UnixDatagram::unbound()?.connect_addr(&address(name)?) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Ok(false),
            Err(cause) => Err(cause),
        }
    }
}
