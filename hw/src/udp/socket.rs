//! The socket calls that the standard library lacks.
#![allow(unsafe_code)]

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use super::packet::{HEADER_BYTES, MOST_ROWS};
use crate::{DeviceError, Feed, Frame};

/// The size of the receive buffer that is asked for. The kernel grants at most `net.core.rmem_max`.
const BUFFER_BYTES: libc::c_int = 8 << 20;

/// Opens a socket on `address`, with as large a buffer as the system allows.
pub fn listen(address: SocketAddr) -> Result<UdpSocket, DeviceError> {
    let socket = UdpSocket::bind(address)
        .map_err(|cause| DeviceError::new(format!("cannot listen on {address}: {cause}")))?;
    let (size, length) = (BUFFER_BYTES, size_of::<libc::c_int>() as libc::socklen_t);
    // The first option needs a privilege, and is not held to the system's limit.
    _ = [libc::SO_RCVBUFFORCE, libc::SO_RCVBUF].into_iter().find(|&option| {
        // SAFETY: the socket is open, and the option is a live integer of this length.
        unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, (&raw const size).cast(), length)
                == 0
        }
    });
    Ok(socket)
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

/// Takes the next packet: drops its header, and puts each row at its offset in `frame`. Returns its length.
pub(super) fn receive_rows(
    socket: &UdpSocket,
    feed: &mut Feed,
    frame: Frame,
    offsets: impl Iterator<Item = usize>,
) -> io::Result<usize> {
    let mut header = [0u8; HEADER_BYTES];
    let mut parts =
        [libc::iovec { iov_base: header.as_mut_ptr().cast(), iov_len: HEADER_BYTES }; 1 + MOST_ROWS];
    let (format, base, mut count) = (feed.ring().format(), feed.address(frame.slot), 1);
    let row_bytes = format.row_bytes();
    for offset in offsets {
        assert!(offset + row_bytes <= format.bytes());
        parts[count] = libc::iovec { iov_base: base.wrapping_add(offset).cast(), iov_len: row_bytes };
        count += 1;
    }
    // SAFETY: each part lies in `header` or in a slot of `feed`, both borrowed for the call.
    let length = unsafe { libc::readv(socket.as_raw_fd(), parts.as_ptr(), count as libc::c_int) };
    usize::try_from(length).map_err(|_| io::Error::last_os_error())
}
