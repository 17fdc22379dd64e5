//! A camera and a mirror over UDP, for an FPGA or a home-built device. docs/drivers/udp.md has the protocol.

mod assembly;
mod camera;
mod device;
mod mirror;
mod packet;
mod socket;

pub use camera::{Reception, camera};
#[doc(hidden)]
pub use device::{CommandReceiver, FrameSender};
pub use mirror::UdpMirror;
pub use packet::{Coding, PACKET_BYTES};
pub use socket::listen;
