//! Reaches one camera, or lists them. Nothing is broadcast unless the caller asks for it.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::Path;

use super::api::{AravisApi, GObject, Interface};
use crate::DeviceError;
use crate::sdk::{c_string, text};

/// GigE Vision's control port.
const CONTROL_PORT: u16 = 3956;
pub(super) const FAKE: &str = "Fake_1";

/// A camera that answered a [`search`].
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Found {
    /// The value of [`Settings::device`](super::Settings::device) that opens this camera.
    pub device: String,
    /// Aravis's name for it.
    pub name: String,
    /// Its maker.
    pub vendor: String,
    /// Its model.
    pub model: String,
    /// `GigEVision`, `USB3Vision` or `Fake`.
    pub protocol: String,
}

/// Lists the cameras on these interfaces. [`Interface::GigE`] broadcasts on every network.
pub fn search(library: Option<&Path>, interfaces: &[Interface]) -> Result<Vec<Found>, DeviceError> {
    let (api, _) = AravisApi::load(library)?;
    let calls = api.calls;
    // SAFETY: each index is in the list, which nothing of ours changes while the interfaces are locked.
    Ok(api.only_on(interfaces, || unsafe {
        (calls.arv_update_device_list)();
        let found = |index| {
            let (name, address) =
                (text((calls.arv_get_device_id)(index)), text((calls.arv_get_device_address)(index)));
            let protocol = text((calls.arv_get_device_protocol)(index));
            Found {
                device: if protocol == "GigEVision" { address } else { name.clone() },
                name,
                vendor: text((calls.arv_get_device_vendor)(index)),
                model: text((calls.arv_get_device_model)(index)),
                protocol,
            }
        };
        (0..(calls.arv_get_n_devices)()).map(found).collect()
    }))
}

/// How a camera is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CameraLocator<'a> {
    Address(Ipv4Addr),
    Name(Interface, &'a str),
}

impl<'a> CameraLocator<'a> {
    pub(super) fn to(device: &'a str) -> Result<Self, DeviceError> {
        let route = match (device.parse::<Ipv4Addr>(), device.strip_prefix("gige:")) {
            (Ok(address), _) => Self::Address(address),
            (_, Some(name)) => Self::Name(Interface::GigE, name),
            _ if device == FAKE => Self::Name(Interface::Fake, device),
            _ => Self::Name(Interface::Usb, device),
        };
        match route {
            Self::Name(_, name) if name.trim().is_empty() => {
                Err(DeviceError::new("a camera needs its address or its name, since Aravis would take any"))
            }
            Self::Address(address)
                if address.is_broadcast() || address.is_multicast() || address.is_unspecified() =>
            {
                Err(DeviceError::new(format!("{address} is not the address of one camera")))
            }
            _ => Ok(route),
        }
    }

    pub(super) fn open(self, api: &AravisApi) -> Result<GObject, DeviceError> {
        match self {
            Self::Address(address) => open_at(api, address),
            Self::Name(interface, name) => {
                let what = match interface {
                    Interface::Usb => {
                        "cannot open it on USB (for GigE give an address, or gige:NAME to search)"
                    }
                    _ => "cannot open it",
                };
                let name = c_string(name)?;
                // SAFETY: the name is a C string.
                let open = |error| unsafe { (api.calls.arv_camera_new)(name.as_ptr(), error) };
                api.only_on(&[interface], || api.create(what, open))
            }
        }
    }
}

/// Opens the GigE camera at this address, and sends nothing to any other.
fn open_at(api: &AravisApi, camera: Ipv4Addr) -> Result<GObject, DeviceError> {
    // Connecting a datagram socket sends nothing, and shows which of our addresses the route starts at.
    let route = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))
        .and_then(|socket| socket.connect((camera, CONTROL_PORT)).and_then(|()| socket.local_addr()));
    let local = route.map_err(|cause| DeviceError::new(format!("there is no route to it: {cause}")))?.ip();
    let address = |address: IpAddr| {
        let address = c_string(address.to_string())?;
        // SAFETY: the address is a C string.
        api.create("bad address", |_| unsafe { (api.calls.g_inet_address_new_from_string)(address.as_ptr()) })
    };
    let (local, camera) = (address(local)?, address(camera.into())?);
    // SAFETY: both addresses are alive. The device takes references of its own.
    let device = api.create("cannot open it", |error| unsafe {
        (api.calls.arv_gv_device_new)(local.pointer, camera.pointer, error)
    })?;
    // SAFETY: the device is alive, and the camera takes a reference of its own.
    api.create("cannot open it", |error| unsafe {
        (api.calls.arv_camera_new_with_device)(device.pointer, error)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_asks_for_it_is_looked_for_on_the_network() {
        assert_eq!(CameraLocator::to("127.0.0.1"), Ok(CameraLocator::Address(Ipv4Addr::LOCALHOST)));
        assert_eq!(CameraLocator::to("Basler-123"), Ok(CameraLocator::Name(Interface::Usb, "Basler-123")));
        assert_eq!(
            CameraLocator::to("gige:Basler-123"),
            Ok(CameraLocator::Name(Interface::GigE, "Basler-123"))
        );
        assert_eq!(CameraLocator::to("Fake_1"), Ok(CameraLocator::Name(Interface::Fake, "Fake_1")));
        for nobody in ["", " ", "gige:", "0.0.0.0", "255.255.255.255", "224.0.0.1"] {
            assert!(CameraLocator::to(nobody).is_err(), "{nobody}");
        }
    }
}
