//! Sends commands.
//!
//! Real-time contract: `send` allocates nothing and never waits. It hands the kernel many packets in one
//! system call or, where the network cannot take them so, one in each.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;

use super::packet::{Coding, HEADER_BYTES, LARGEST_PACKET, Part};
use super::socket::cut_into_packets;
use crate::mirror::check_command;
use crate::{Device, DeviceError, Mirror};

/// The most packets that every kernel cuts from one send.
const MOST_PACKETS_PER_CALL: usize = 64;

/// Opens a socket that sends to `address` alone.
pub(super) fn connect(mut address: SocketAddr) -> Result<UdpSocket, DeviceError> {
    // `::ffff:192.168.7.2` is the IPv4 address, and must be checked and named as that.
    address.set_ip(address.ip().to_canonical());
    let open = || {
        if address.port() == 0 || address.ip().is_unspecified() || address.ip().is_multicast() {
            return Err(io::Error::other("it is not the address and port of one device"));
        }
        let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
        socket.connect(address)?;
        Ok(socket)
    };
    open().map_err(|cause| DeviceError::new(format!("cannot send to {address}: {cause}")))
}

/// A mirror behind a UDP port. It cannot tell its shape.
pub struct UdpMirror {
    socket: UdpSocket,
    address: SocketAddr,
    actuators: usize,
    coding: Coding,
    /// The packets of one command, back to back. All but the last have `packet_bytes`.
    packets: Vec<u8>,
    packet_bytes: usize,
    /// How many packets one system call sends.
    packets_per_call: usize,
    next_id: u32,
    /// Whether the last command could not be sent.
    last_send_failed: bool,
}

impl UdpMirror {
    /// Opens the socket, and sends nothing yet. A command is cut into packets of at most `packet_bytes`.
    pub fn open(
        address: SocketAddr,
        actuators: usize,
        coding: Coding,
        packet_bytes: usize,
    ) -> Result<Self, DeviceError> {
        let socket = connect(address)?;
        socket.set_nonblocking(true).map_err(fixed_error)?;
        // The mirror is claimed by this name. The kernel drops a scope that makes no difference, as in `::1%1`.
        let address = socket.peer_addr().map_err(fixed_error)?;
        let value_bytes = coding.payload(actuators).items().1;
        let per_packet = (packet_bytes.clamp(HEADER_BYTES + 4, LARGEST_PACKET) - HEADER_BYTES) / value_bytes;
        let packet_bytes = HEADER_BYTES + per_packet * value_bytes;
        let packets = vec![0; actuators.div_ceil(per_packet) * HEADER_BYTES + actuators * value_bytes];
        let most = (LARGEST_PACKET / packet_bytes).min(MOST_PACKETS_PER_CALL);
        let is_cut = most > 1 && actuators > per_packet && cut_into_packets(&socket, packet_bytes);
        let packets_per_call = if is_cut { most } else { 1 };
        Ok(Self {
            socket,
            address,
            actuators,
            coding,
            packets,
            packet_bytes,
            packets_per_call,
            next_id: 0,
            last_send_failed: false,
        })
    }

    fn transmit(&mut self, id: u32, command: &[f32]) -> io::Result<()> {
        let payload = self.coding.payload(self.actuators);
        let per_packet = (self.packet_bytes - HEADER_BYTES) / payload.items().1;
        for (index, (values, packet)) in
            command.chunks(per_packet).zip(self.packets.chunks_mut(self.packet_bytes)).enumerate()
        {
            let (header, body) = packet.split_at_mut(HEADER_BYTES);
            header.copy_from_slice(
                &Part { id, first: index * per_packet, count: values.len() }.header(payload),
            );
            self.coding.encode(values, body);
        }
        let mut unsent = &self.packets[..];
        while !unsent.is_empty() {
            let (batch, rest) = unsent.split_at(unsent.len().min(self.packets_per_call * self.packet_bytes));
            match self.socket.send(batch) {
                Ok(_) => unsent = rest,
                // The kernel cuts no packets that exceed the route's MTU, nor any for some interfaces. It has
                // then sent nothing.
                Err(cause)
                    if self.packets_per_call > 1
                        && matches!(
                            cause.raw_os_error(),
                            Some(libc::EINVAL | libc::EIO | libc::EMSGSIZE)
                        ) =>
                {
                    cut_into_packets(&self.socket, 0);
                    self.packets_per_call = 1;
                }
                Err(cause) => return Err(cause),
            }
        }
        // The kernel reports a refused packet at the next send, so every second command would seem to work.
        // After a failure the socket is therefore asked at once.
        if self.last_send_failed { self.socket.take_error()?.map_or(Ok(()), Err) } else { Ok(()) }
    }
}

/// Gives the error a fixed message, so that the loop thread allocates nothing.
fn fixed_error(cause: io::Error) -> DeviceError {
    DeviceError::new(match cause.kind() {
        ErrorKind::ConnectionRefused => "nothing listens on the mirror's UDP port",
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown => {
            "the mirror's address cannot be reached"
        }
        ErrorKind::WouldBlock => "the network cannot take the commands as fast as they come",
        _ => "a command could not be sent to the mirror's UDP port",
    })
}

impl Mirror for UdpMirror {
    fn device(&self) -> Device {
        Device::real(format!("udp {}", self.address))
    }

    fn actuators(&self) -> usize {
        self.actuators
    }

    fn range(&self) -> Option<RangeInclusive<f32>> {
        match self.coding {
            Coding::F32 => None,
            Coding::U16 { low, high } => Some(low..=high),
        }
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        check_command(command, self.actuators)?;
        if let Some(range) = self.range()
            && !command.iter().fold(true, |within, value| within & range.contains(value))
        {
            return Err(DeviceError::new("the command lies outside the scale of its u16 values"));
        }
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        let outcome = self.transmit(id, command);
        self.last_send_failed = outcome.is_err();
        outcome.map_err(fixed_error)
    }
}
