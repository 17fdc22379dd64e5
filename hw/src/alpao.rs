//! ALPAO's mirrors, through their SDK. It has been tested against a stand-in for the SDK only.
//!
//! Real-time contract: `send` allocates nothing and takes no lock. `asdkSend` does as it pleases, and
//! waits for the transfer unless `SyncMode` is 1.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::sdk::{Failures, Library, Travel, Words, c_string, calls};
use crate::{Device, DeviceError, Loaded, Mirror};

/// These would throw through Rust, or make the mirror jump.
const RESERVED: [&str; 3] = ["UseException", "ResetOnClose", "DacReset"];

calls! { Sdk {
    fn asdkInit(*const c_char) -> *mut c_void;
    fn asdkGet(*mut c_void, *const c_char, *mut f64) -> c_int;
    fn asdkSet(*mut c_void, *const c_char, f64) -> c_int;
    fn asdkSend(*mut c_void, *const f64) -> c_int;
    fn asdkReset(*mut c_void) -> c_int;
    fn asdkRelease(*mut c_void) -> c_int;
    fn asdkGetLastError(*mut u32, *mut c_char, usize) -> c_int;
}}

/// Which mirror to open, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The SDK's file. `libasdk.so` on the library path, by default.
    pub library: Option<PathBuf>,
    /// Such as `BAL002`.
    pub serial: String,
    /// Keys for `asdkSet`, such as `SyncMode`.
    pub parameters: Vec<(String, f64)>,
    /// Call `asdkReset` before the release, if the last command was zero.
    pub reset_on_exit: bool,
}

impl Settings {
    /// The mirror that these name.
    pub fn device(&self) -> Device {
        Device::real(format!("alpao {}", self.serial))
    }
}

fn load(file: Option<&Path>) -> Result<(Library, Sdk), DeviceError> {
    let library = Library::load("ALPAO's SDK", file, &["libasdk.so"])?;
    Sdk::bind(&library).map(|sdk| (library, sdk))
}

/// Loads the SDK, from `file` or from its usual place. Opens no mirror.
pub fn probe(file: Option<&Path>) -> Result<Loaded, DeviceError> {
    load(file).map(|(library, _)| library.loaded(None))
}

/// The top of the SDK's stack of errors.
struct LastError {
    code: u32,
    message: [u8; 512],
}

impl Display for LastError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (error {})", Words(&self.message), self.code)
    }
}

impl Sdk {
    /// Only its code says whether there was one: the call's own status does not.
    fn last_error(&self) -> LastError {
        let mut error = LastError { code: 0, message: [0; 512] };
        // SAFETY: both places are ours, and the buffer is a byte longer than the SDK is told.
        unsafe { (self.asdkGetLastError)(&mut error.code, error.message.as_mut_ptr().cast(), 511) };
        error
    }

    fn forget_errors(&self) {
        _ = (0..64).find(|_| self.last_error().code == 0);
    }
}

/// An open mirror. Commands run from -1 to 1.
pub struct AlpaoMirror {
    sdk: Sdk,
    handle: *mut c_void,
    device: Device,
    travel: Travel,
    values: Vec<f64>,
    failures: Failures,
    reset_on_exit: bool,
    reset_on_close_refusal: Option<DeviceError>,
}

// SAFETY: the handle is ours alone, and is used by one thread at a time.
unsafe impl Send for AlpaoMirror {}

impl AlpaoMirror {
    /// Opens the mirror, and sends it nothing.
    pub fn open(settings: &Settings) -> Result<Self, DeviceError> {
        if let Some((key, _)) = settings.parameters.iter().find(|(key, _)| RESERVED.contains(&key.as_str())) {
            return Err(DeviceError::new(format!("the parameter {key} cannot be set")));
        }
        let (serial, (_, sdk)) = (c_string(&settings.serial)?, load(settings.library.as_deref())?);
        let refused = |error: LastError| {
            DeviceError::new(format!(
                "asdkInit: {error}; the SDK needs {}.acfg in $ACECFG or in the working folder",
                settings.serial
            ))
        };
        sdk.forget_errors();
        // SAFETY: the serial is a C string.
        let (handle, error) = (unsafe { (sdk.asdkInit)(serial.as_ptr()) }, sdk.last_error());
        if handle.is_null() {
            return Err(refused(error));
        }
        // From here on, dropping it releases the handle.
        let mut mirror = Self {
            sdk,
            handle,
            device: settings.device(),
            travel: Travel::new(0, -1.0..=1.0),
            values: Vec::new(),
            failures: Failures::new(),
            reset_on_exit: settings.reset_on_exit,
            reset_on_close_refusal: None,
        };
        if error.code != 0 {
            return Err(refused(error));
        }
        mirror.set(c"UseException", 0.0)?;
        // An SDK that has this key would reset at the release, from any shape.
        mirror.reset_on_close_refusal = mirror.set(c"ResetOnClose", 0.0).err();
        for (key, value) in &settings.parameters {
            mirror.set(&c_string(key)?, *value)?;
        }
        mirror.travel.actuators = mirror.count()?;
        mirror.values = vec![0.0; mirror.travel.actuators];
        Ok(mirror)
    }

    /// The SDK's words, if it would not turn `ResetOnClose` off. The mirror may then jump to zero when it
    /// is released.
    pub fn reset_on_close_refusal(&self) -> Option<&DeviceError> {
        self.reset_on_close_refusal.as_ref()
    }

    fn set(&mut self, key: &CStr, value: f64) -> Result<(), DeviceError> {
        // SAFETY: the handle is open, and the key is a C string.
        match unsafe { (self.sdk.asdkSet)(self.handle, key.as_ptr(), value) } {
            0 => Ok(()),
            _ => Err(DeviceError::new(format!("asdkSet {key:?}: {}", self.sdk.last_error()))),
        }
    }

    fn count(&mut self) -> Result<usize, DeviceError> {
        let mut count = 0.0;
        // SAFETY: the handle is open, and this key's value is one double.
        if unsafe { (self.sdk.asdkGet)(self.handle, c"NbOfActuator".as_ptr(), &mut count) } != 0 {
            return Err(DeviceError::new(format!("asdkGet \"NbOfActuator\": {}", self.sdk.last_error())));
        }
        if !(1.0..=65_536.0).contains(&count) || count.fract() != 0.0 {
            return Err(DeviceError::new(format!("the SDK says that the mirror has {count} actuators")));
        }
        Ok(count as usize)
    }
}

impl Mirror for AlpaoMirror {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn actuators(&self) -> usize {
        self.travel.actuators
    }

    fn range(&self) -> Option<RangeInclusive<f32>> {
        Some(self.travel.range.clone())
    }

    fn at_power_on(&self) -> Option<f32> {
        Some(0.0)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        self.values.iter_mut().zip(self.travel.admit(command)?).for_each(|(to, value)| *to = value.into());
        // SAFETY: the handle is open, and there is a value for each of its actuators.
        if unsafe { (self.sdk.asdkSend)(self.handle, self.values.as_ptr()) } != 0 {
            return Err(self.failures.report(format_args!("asdkSend: {}", self.sdk.last_error())));
        }
        self.travel.reached(command);
        Ok(())
    }
}

impl Drop for AlpaoMirror {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe {
            if self.reset_on_exit && self.travel.allows_reset() {
                (self.sdk.asdkReset)(self.handle);
            }
            (self.sdk.asdkRelease)(self.handle);
        }
    }
}
