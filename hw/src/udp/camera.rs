//! Receives frames. Each header is looked at first, so that the kernel can put the rows behind it
//! straight into their slot, and a packet that is refused touches no pixel.
//!
//! The rows are left in this core's cache. Moving them out takes longer than a GPU then saves in reading them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use super::assembly::Assembly;
use super::packet::{HEADER_BYTES, Payload};
use super::socket;
use crate::{Device, DeviceError, FedCamera, Feed, Frame, FrameFormat, Readout, Stamps, clock};

/// What a UDP camera listens for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reception {
    /// The frames' format. Packets of any other are foreign.
    pub format: FrameFormat,
    /// The order of the rows.
    pub readout: Readout,
    /// If it is given, packets from any other host are refused.
    pub sender: Option<IpAddr>,
    /// How many frames the ring holds.
    pub slots: usize,
    /// The receiving thread's core.
    pub core: Option<usize>,
    /// Whether the thread spins between packets instead of sleeping, which saves the time that waking takes.
    pub spins: bool,
}

impl Reception {
    /// Expects rows from the top down, from any one sender.
    pub fn new(format: FrameFormat) -> Self {
        Self { format, readout: Readout::TopDown, sender: None, slots: 4, core: None, spins: false }
    }
}

/// Makes the camera whose packets come to `socket`.
pub fn camera(socket: UdpSocket, reception: Reception) -> Result<FedCamera, DeviceError> {
    let failure = |cause: io::Error| DeviceError::new(format!("cannot receive frames: {cause}"));
    let Reception { format, sender, slots, core, .. } = reception;
    let device = Device::real(format!("udp {}", socket.local_addr().map_err(failure)?));
    let assembly = Assembly::new(Payload::Frame(format), sender);
    let counters = assembly.counts.all();
    let fill = move |feed: &mut Feed| receive(&socket, reception, assembly, feed).map_err(failure);
    Ok(FedCamera::new(device, format, slots, core, fill)?.counting(counters))
}

fn receive(
    socket: &UdpSocket,
    reception: Reception,
    mut assembly: Assembly,
    feed: &mut Feed,
) -> io::Result<()> {
    let Reception { format, readout, spins, .. } = reception;
    let (mut header, mut landing) = ([0; HEADER_BYTES], None::<Frame>);
    // What has waited since the socket was opened is stale.
    socket.set_nonblocking(true)?;
    while !feed.is_stopped() && socket.recv(&mut header).is_ok() {}
    socket.set_nonblocking(spins)?;
    socket.set_read_timeout(Some(Duration::from_millis(50)))?;
    while !feed.is_stopped() {
        let sender = match socket.peek_from(&mut header) {
            Ok((_, sender)) => sender,
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => continue,
            Err(cause) => return Err(cause),
        };
        let (length, now_ns) = (socket::next_length(socket)?, clock::now_ns());
        let decision = assembly.decide(&header, length, sender, now_ns);
        if let Some(frame) = landing.take_if(|_| decision.abandons) {
            feed.withdraw(frame.slot);
        }
        let Some((id, part)) = decision.takes else {
            socket.recv(&mut header)?;
            continue;
        };
        let frame = *landing.get_or_insert_with(|| feed.begin(id));
        let landed = part.first + part.count;
        let spans = readout.spans(part.first..landed, format);
        if socket::receive_rows(socket, feed, frame, spans)? != length {
            return Err(io::Error::other("another reader took a packet from the socket"));
        }
        feed.publish(frame, landed, Stamps { published_ns: Some(now_ns), due_ns: None });
        if landed == format.height {
            landing = None;
        }
    }
    Ok(())
}
