//! The device's end of the protocol, for a simulated bench.

use std::net::{SocketAddr, UdpSocket};

use super::assembly::Assembly;
use super::mirror::connect;
use super::packet::{Coding, HEADER_BYTES, LARGEST_PACKET, MOST_ROWS, Part, Payload};
use crate::{Counter, DeviceError, FrameFormat, Readout, clock};

/// Sends frames, as a camera would.
pub struct FrameSender {
    socket: UdpSocket,
    format: FrameFormat,
    readout: Readout,
    packet: Vec<u8>,
}

impl FrameSender {
    /// Opens a socket to the address `to`, and sends nothing yet.
    pub fn open(to: SocketAddr, format: FrameFormat, readout: Readout) -> Result<Self, DeviceError> {
        Ok(Self { socket: connect(to)?, format, readout, packet: Vec::with_capacity(LARGEST_PACKET) })
    }

    /// The most rows that a packet holds.
    pub fn most_rows(&self) -> usize {
        ((LARGEST_PACKET - HEADER_BYTES) / self.format.row_bytes()).min(MOST_ROWS)
    }

    /// Sends `count` rows of a frame, skipping `first` rows of the readout. Like a camera, it does not
    /// care whether anyone listens.
    pub fn send(&mut self, id: u32, pixels: &[u8], first: usize, count: usize) {
        let row_bytes = self.format.row_bytes();
        self.packet.clear();
        self.packet.extend(Part { id, first, count }.header(Payload::Frame(self.format)));
        for turn in first..first + count {
            self.packet
                .extend(&pixels[self.readout.row(turn, self.format.height) * row_bytes..][..row_bytes]);
        }
        _ = self.socket.send(&self.packet);
    }
}

/// Takes commands, as a mirror would.
pub struct CommandReceiver {
    socket: UdpSocket,
    coding: Coding,
    assembly: Assembly,
    packet: Vec<u8>,
    landing: Vec<f32>,
}

impl CommandReceiver {
    /// Makes a receiver for commands of this length and coding.
    pub fn new(socket: UdpSocket, actuators: usize, coding: Coding) -> Result<Self, DeviceError> {
        socket.set_nonblocking(true).map_err(|cause| DeviceError::new(cause.to_string()))?;
        let assembly = Assembly::new(coding.payload(actuators), None);
        Ok(Self { socket, coding, assembly, packet: vec![0; 1 << 16], landing: vec![0.0; actuators] })
    }

    /// The packets and commands that could not be used.
    pub fn counters(&self) -> Vec<Counter> {
        self.assembly.counts.all()
    }

    /// Puts the newest whole command in `command`. Returns how many have come since the last call.
    pub fn receive(&mut self, command: &mut [f32]) -> u64 {
        let mut whole = 0;
        while let Ok((length, sender)) = self.socket.recv_from(&mut self.packet) {
            let Some((_, part)) = self.assembly.decide(&self.packet, length, sender, clock::now_ns()).takes
            else {
                continue;
            };
            self.coding.decode(&self.packet[HEADER_BYTES..length], &mut self.landing[part.first..]);
            if part.first + part.count == command.len() {
                command.copy_from_slice(&self.landing);
                whole += 1;
            }
        }
        whole
    }
}
