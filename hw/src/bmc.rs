//! Boston Micromachines' mirrors, through their SDK. It has been tested against a stand-in for the SDK only.
//!
//! Real-time contract: `send` allocates nothing and takes no lock. `BMCSetArray` makes no such promise.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use crate::sdk::{SdkError, SdkMirror, SharedLibrary, c_string, calls, text};
use crate::{Device, DeviceError, Loaded, Mirror};

const FOLDER: &str = "/opt/Boston Micromachines/lib";
const USUAL_FILES: [&str; 3] =
    ["libBMC.so.3", "/opt/Boston Micromachines/lib/libBMC.so.3", "/opt/Boston Micromachines/lib/libBMC.so"];
/// The SDK may use this library's symbols without naming it.
const PCIE: &str = "libBMC_PCIeAPI.so";
const SERIAL_LENGTH: usize = 11;
const MAX_ACTUATORS: u32 = 4096;
/// Room for the SDK's `DM`, which is 17,792 bytes in the release that is known and may have grown.
const DM_BYTES: usize = 64 << 10;
const ACT_COUNT_OFFSET: usize = 28;

calls! { BmcSdk {
    fn BMCOpen(*mut c_void, *const c_char) -> c_int;
    fn BMCLoadMap(*mut c_void, *const c_char, *mut u32) -> c_int;
    fn BMCSetArray(*mut c_void, *const f64, *const u32) -> c_int;
    fn BMCClearArray(*mut c_void) -> c_int;
    fn BMCClose(*mut c_void) -> c_int;
    fn BMCErrorString(c_int) -> *const c_char;
    fn BMCVersionString() -> *const c_char;
}}

/// Which mirror to open, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The SDK's file. By default `libBMC.so.3`, on the library path or where Boston's installer puts it.
    pub library: Option<PathBuf>,
    /// The mirror's serial number, which has 11 characters.
    pub serial: String,
    /// The SDK's file that maps actuators to channels. By default, the one in the mirror's profile.
    pub map: Option<PathBuf>,
    /// If true, commands are fractions of the stroke, and the SDK gets their square roots.
    pub square_root: bool,
    /// Whether to call `BMCClearArray` before closing, if the last command was zero.
    pub reset_on_exit: bool,
}

impl Settings {
    /// The mirror that these settings name.
    pub fn device(&self) -> Device {
        Device::real(format!("bmc {}", self.serial))
    }
}

fn load(file: Option<&Path>) -> Result<(SharedLibrary, BmcSdk), DeviceError> {
    let beside = file.and_then(|file| std::path::absolute(file.with_file_name(PCIE)).ok());
    SharedLibrary::preload(
        beside.map_or_else(|| vec![PCIE.into(), Path::new(FOLDER).join(PCIE)], |file| vec![file]),
    );
    let library = SharedLibrary::load("Boston Micromachines' SDK", file, &USUAL_FILES)?;
    BmcSdk::bind(&library).map(|sdk| (library, sdk))
}

/// Loads the SDK, from `file` or from its usual places. Opens no mirror.
pub fn probe(file: Option<&Path>) -> Result<Loaded, DeviceError> {
    // SAFETY: the version is a static string.
    load(file).map(|(library, sdk)| library.loaded(Some(unsafe { text((sdk.BMCVersionString)()) })))
}

impl BmcSdk {
    /// Turns the code that a call returned into its error.
    fn check(&self, code: c_int) -> Result<(), SdkError<&'static [u8]>> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the answer is null or a static string, in a library that stays loaded.
        let message = unsafe {
            let string = (self.BMCErrorString)(code);
            if string.is_null() { &[] } else { CStr::from_ptr(string).to_bytes() }
        };
        Err(SdkError { code: code.into(), message })
    }
}

/// An open mirror. Commands run from 0 to 1.
///
/// It cannot tell its shape: `BMCGetArray` gives only the SDK's record of what this process has sent.
pub struct BmcMirror {
    sdk: BmcSdk,
    /// The SDK's `DM`. It never moves.
    dm: Vec<u64>,
    mirror: SdkMirror<f64>,
    square_root: bool,
    reset_on_exit: bool,
}

impl BmcMirror {
    /// Opens the mirror, and sends it nothing.
    pub fn open(settings: &Settings) -> Result<Self, DeviceError> {
        if settings.serial.len() != SERIAL_LENGTH {
            let serial = &settings.serial;
            return Err(DeviceError::new(format!(
                "the serial {serial:?} is not {SERIAL_LENGTH} characters long"
            )));
        }
        let (serial, map) = (c_string(&settings.serial)?, settings.map.as_ref().map(c_string).transpose()?);
        let (_, sdk) = load(settings.library.as_deref())?;
        let mut dm = vec![0u64; DM_BYTES / 8];
        // SAFETY: the block is zeroed, aligned and larger than a `DM`, and the serial is a C string.
        let code = unsafe { (sdk.BMCOpen)(dm.as_mut_ptr().cast(), serial.as_ptr()) };
        sdk.check(code).map_err(|error| error.in_call("BMCOpen"))?;
        // SAFETY: the field lies within the block, and is aligned.
        let count = unsafe { dm.as_ptr().byte_add(ACT_COUNT_OFFSET).cast::<u32>().read() };
        // From here on, dropping `bmc` closes the mirror.
        let mut bmc = Self {
            sdk,
            dm,
            mirror: SdkMirror::new(settings.device(), 0.0..=1.0),
            square_root: settings.square_root,
            reset_on_exit: settings.reset_on_exit,
        };
        bmc.mirror.set_actuators(count.into(), MAX_ACTUATORS)?;
        let path = map.as_deref().map_or(null(), CStr::as_ptr);
        // SAFETY: the mirror is open, and the path is null or a C string. The SDK keeps the table.
        let code = unsafe { (sdk.BMCLoadMap)(bmc.dm(), path, null_mut()) };
        sdk.check(code).map_err(|error| error.in_call("BMCLoadMap"))?;
        Ok(bmc)
    }

    fn dm(&mut self) -> *mut c_void {
        self.dm.as_mut_ptr().cast()
    }
}

impl Mirror for BmcMirror {
    fn device(&self) -> Device {
        self.mirror.device.clone()
    }

    fn actuators(&self) -> usize {
        self.mirror.values.len()
    }

    fn range(&self) -> Option<RangeInclusive<f32>> {
        Some(self.mirror.range.clone())
    }

    fn at_power_on(&self) -> Option<f32> {
        Some(0.0)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        let dm = self.dm();
        let voltage = |value| if self.square_root { f64::from(value).sqrt() } else { f64::from(value) };
        self.mirror.send(command, voltage, "BMCSetArray", |voltages| {
            // SAFETY: the mirror is open, its map is loaded, and there is a value for each actuator.
            self.sdk.check(unsafe { (self.sdk.BMCSetArray)(dm, voltages, null()) })
        })
    }
}

impl Drop for BmcMirror {
    fn drop(&mut self) {
        // SAFETY: the mirror is open, and is not used again.
        unsafe {
            if self.reset_on_exit && self.mirror.allows_reset() {
                (self.sdk.BMCClearArray)(self.dm());
            }
            (self.sdk.BMCClose)(self.dm());
        }
    }
}
