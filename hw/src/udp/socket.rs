//! The socket calls that the standard library lacks.
#![allow(unsafe_code)]

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::AsRawFd;

use super::packet::{HEADER_BYTES, MOST_ROWS};
use crate::{DeviceError, Feed, Frame};

/// The size of the receive buffer that is asked for. The kernel grants at most `net.core.rmem_max`.
const BUFFER_BYTES: libc::c_int = 8 << 20;

/// Opens a socket on `address`, with as large a buffer as the system allows.
pub fn listen(address: SocketAddr) -> Result<UdpSocket, DeviceError> {
    let socket = UdpSocket::bind(address)
        .map_err(|cause| DeviceError::new(format!("cannot listen on {address}: {cause}")))?;
    // The first option needs a privilege, and is not held to the system's limit.
    _ = [libc::SO_RCVBUFFORCE, libc::SO_RCVBUF]
        .into_iter()
        .find(|&option| set(&socket, libc::SOL_SOCKET, option, BUFFER_BYTES));
    Ok(socket)
}

/// Sets an option of the socket. Returns false if the system refuses.
fn set(socket: &UdpSocket, level: libc::c_int, option: libc::c_int, value: libc::c_int) -> bool {
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the socket is open, and the value is a live integer of this length.
    unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const value).cast(), length) == 0 }
}

/// Has the kernel cut whatever is sent into packets of `bytes` or, with zero, no longer cut it. Returns false
/// if it cannot.
pub(super) fn cut_into_packets(socket: &UdpSocket, bytes: usize) -> bool {
    set(socket, libc::SOL_UDP, libc::UDP_SEGMENT, bytes as libc::c_int)
}

/// The length of the next packet, which stays in the queue.
pub(super) fn next_length(socket: &UdpSocket) -> io::Result<usize> {
    let mut length: libc::c_int = 0;
    // SAFETY: the socket is open, and this request writes one integer.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONREAD, &raw mut length) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(length as usize)
}

/// Takes the next packet: drops its header, and fills these spans of `frame` with the rest. Returns its length.
pub(super) fn receive_rows(
    socket: &UdpSocket,
    feed: &mut Feed,
    frame: Frame,
    spans: impl Iterator<Item = Range<usize>>,
) -> io::Result<usize> {
    let mut header = [0u8; HEADER_BYTES];
    let mut parts =
        [libc::iovec { iov_base: header.as_mut_ptr().cast(), iov_len: HEADER_BYTES }; 1 + MOST_ROWS];
    let (format, base, mut count) = (feed.ring().format(), feed.address(frame.slot), 1);
    for span in spans {
        assert!(span.start <= span.end && span.end <= format.bytes());
        parts[count] = libc::iovec { iov_base: base.wrapping_add(span.start).cast(), iov_len: span.len() };
        count += 1;
    }
    // SAFETY: each part lies in `header` or in a slot of `feed`, both borrowed for the call.
    let length = unsafe { libc::readv(socket.as_raw_fd(), parts.as_ptr(), count as libc::c_int) };
    usize::try_from(length).map_err(|_| io::Error::last_os_error())
}
