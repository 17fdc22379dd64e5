//! The UDP camera and mirror, on loopback ports that the system picks.

use std::net::{SocketAddr, UdpSocket};

use strehl_hw::udp::{Coding, CommandReceiver, FrameSender, Reception, UdpMirror};
use strehl_hw::*;

use crate::conformance::{self, eventually, whole_frame};

const FORMAT: FrameFormat = FrameFormat { width: 2, height: 4, pixel: PixelType::U8 };

fn listen() -> (UdpSocket, SocketAddr) {
    let socket = udp::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[test]
fn the_camera_conforms_in_every_readout_order() {
    for readout in [Readout::TopDown, Readout::BottomUp, Readout::BothEdges] {
        let ((socket, address), mut reception) = (listen(), Reception::new(FORMAT));
        reception.readout = readout;
        let (mut camera, mut sender) =
            (udp::camera(socket, reception).unwrap(), FrameSender::open(address, FORMAT, readout).unwrap());
        let frame = |first: u8| std::array::from_fn::<u8, 8, _>(|index| first.wrapping_add(index as u8));
        conformance::offered_camera(
            &mut camera,
            |pixels| pixels == frame(pixels[0]),
            |id| {
                sender.send(id, &frame(id as u8), 0, 1);
                sender.send(id, &frame(id as u8), 1, 3);
            },
        );
    }
}

/// A packet of two rows, built as the manual says and with none of the driver's help.
fn packet(id: u32, first: u32, pixel: u8) -> Vec<u8> {
    [
        &b"STRL\x01\x01\x01\0\x02\0\x04\0"[..],
        &id.to_le_bytes(),
        &first.to_le_bytes(),
        &2u32.to_le_bytes(),
        &[pixel; 4],
    ]
    .concat()
}

#[test]
fn rows_show_as_they_land_and_no_bad_packet_touches_a_frame() {
    let ((socket, address), (device, _), (stranger, _)) = (listen(), listen(), listen());
    let mut camera = udp::camera(socket, Reception::new(FORMAT)).unwrap();
    let send = |packet: &[u8]| assert_eq!(device.send_to(packet, address).unwrap(), packet.len());
    camera.start().unwrap();
    let frame = eventually(|| {
        send(&packet(7, 0, 1));
        if let Ok(Arrival::Frame(frame)) = camera.newest() { Some(frame) } else { None }
    });
    assert_eq!(camera.progress(frame), Progress::Rows(2));
    for bad in [
        &packet(7, 2, 9)[..27],
        &[packet(7, 2, 9), vec![9]].concat(),
        &[],
        b"hello",
        &packet(7, 3, 9),
        &packet(7, 0, 9),
    ] {
        send(bad);
    }
    stranger.send_to(&packet(7, 2, 9), address).unwrap();
    send(&packet(7, 2, 2));
    eventually(|| matches!(camera.progress(frame), Progress::Whole(_)).then_some(()));
    assert_eq!(camera.ring().view(frame.slot).to_vec(), [1, 1, 1, 1, 2, 2, 2, 2]);

    send(&packet(8, 0, 3));
    let unfinished =
        eventually(|| if let Ok(Arrival::Frame(frame)) = camera.newest() { Some(frame) } else { None });
    [packet(9, 0, 4), packet(9, 2, 4)].iter().for_each(|packet| send(packet));
    let (whole, pixels) = whole_frame(&mut camera);
    assert_eq!((whole.id - frame.id, pixels, camera.progress(unfinished)), (2, vec![4; 8], Progress::Lost));
    let count = |name| camera.counters().iter().find(|counter| counter.name() == name).unwrap().get();
    assert_eq!(
        ["short_packets", "foreign_packets", "lost_rows", "incomplete_frames"].map(count),
        [3, 3, 2, 1]
    );
    assert!(count("repeated_packets") >= 1);
}

#[test]
fn the_mirror_conforms_in_both_codings_and_in_several_packets() {
    for (coding, tolerance) in [(Coding::F32, 0.0), (Coding::U16 { low: -1.0, high: 1.0 }, 1.6e-5)] {
        let (socket, address) = listen();
        let (mut receiver, mut shape) = (CommandReceiver::new(socket, 97, coding).unwrap(), vec![0.0; 97]);
        let mut wanted = 3;
        conformance::mirror(Box::new(UdpMirror::open(address, 97, coding, 100).unwrap()), tolerance, || {
            eventually(|| (receiver.receive(&mut shape) > 0 || wanted <= 0).then_some(()));
            wanted -= 1;
            shape.clone()
        });
    }
}

#[test]
fn a_command_of_more_packets_than_one_call_sends_arrives_as_those_packets() {
    let (socket, address) = listen();
    let command: Vec<f32> = (0..701).map(|actuator| actuator as f32).collect();
    UdpMirror::open(address, 701, Coding::F32, 66).unwrap().send(&command).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    for (index, values) in command.chunks(10).enumerate() {
        let mut packet = [0; 1000];
        let length = socket.recv(&mut packet).unwrap();
        assert_eq!(packet[16..24], [10 * index as u32, values.len() as u32].map(u32::to_le_bytes).concat());
        assert_eq!(
            packet[24..length],
            values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_second_controller_is_heard_from_its_first_command() {
    let (socket, address) = listen();
    let (mut receiver, mut shape) = (CommandReceiver::new(socket, 2, Coding::F32).unwrap(), [0.0; 2]);
    let mut mirrors = [(); 2].map(|()| UdpMirror::open(address, 2, Coding::F32, 1472).unwrap());
    for (mirror, command) in mirrors.iter_mut().zip([[0.25; 2], [0.5; 2]]) {
        mirror.send(&command).unwrap();
        eventually(|| (receiver.receive(&mut shape) == 1 && shape == command).then_some(()));
    }
}

#[test]
fn every_command_to_a_closed_port_fails_once_one_has() {
    // A port that is connected elsewhere refuses us, and nobody else can take it meanwhile.
    let ((closed, address), (_other, elsewhere)) = (listen(), listen());
    closed.connect(elsewhere).unwrap();
    let mut mirror = UdpMirror::open(address, 2, Coding::F32, 1472).unwrap();
    assert!(eventually(|| mirror.send(&[0.0; 2]).err()).to_string().contains("nothing listens"));
    assert!((0..5).all(|_| mirror.send(&[0.0; 2]).is_err()));
}

fn mirror_at(address: &str) -> Result<UdpMirror, DeviceError> {
    UdpMirror::open(address.parse().unwrap(), 2, Coding::F32, 1472)
}

#[test]
fn every_spelling_of_an_address_names_the_same_mirror() {
    let (_socket, address) = listen();
    for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "[::FFFF:7f00:1]", "[::ffff:127.0.0.1%1]"] {
        let name = mirror_at(&format!("{host}:{}", address.port())).unwrap().device().name;
        assert_eq!(name, format!("udp 127.0.0.1:{}", address.port()));
    }
    let refusal = mirror_at(&format!("[::ffff:0.0.0.0]:{}", address.port())).err().unwrap();
    assert!(refusal.to_string().contains("not the address and port of one device"));

    // Some machines have no IPv6, even on loopback.
    let Ok(socket) = UdpSocket::bind("[::1]:0") else { return };
    let port = socket.local_addr().unwrap().port();
    for host in ["[::1]", "[0:0:0:0:0:0:0:1]", "[::1%1]"] {
        assert_eq!(mirror_at(&format!("{host}:{port}")).unwrap().device().name, format!("udp [::1]:{port}"));
    }
}

#[test]
fn the_range_of_a_u16_mirror_is_its_scale() {
    let (_socket, address) = listen();
    let range = |coding| UdpMirror::open(address, 2, coding, 1472).unwrap().range();
    assert_eq!((range(Coding::U16 { low: -0.5, high: 2.0 }), range(Coding::F32)), (Some(-0.5..=2.0), None));
}
