//! ALPAO's mirrors, through their SDK. It has been tested against a stand-in for the SDK only.
//!
//! Real-time contract: `send` allocates nothing and takes no lock. `asdkSend` makes no such promise, and
//! waits for the transfer unless `SyncMode` is 1.
#![allow(unsafe_code)]
#![expect(clippy::result_large_err, reason = "to box the SDK's message would allocate on the loop thread")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::sdk::{SdkError, SdkMirror, SharedLibrary, c_string, calls};
use crate::{Device, DeviceError, Loaded, Mirror};

const MAX_ACTUATORS: u32 = 65_536;
/// The user may not set these parameters: they would make the SDK throw through Rust, or the mirror jump.
const RESERVED: [&str; 3] = ["UseException", "ResetOnClose", "DacReset"];

calls! { AlpaoSdk {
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
    /// The SDK's file. The default is `libasdk.so` on the library path.
    pub library: Option<PathBuf>,
    /// The mirror's serial number, such as `BAL002`.
    pub serial: String,
    /// Keys and values for `asdkSet`, such as `SyncMode`.
    pub parameters: Vec<(String, f64)>,
    /// Whether to call `asdkReset` before the release, if the last command was zero.
    pub reset_on_exit: bool,
}

impl Settings {
    /// The mirror that these settings name.
    pub fn device(&self) -> Device {
        Device::real(format!("alpao {}", self.serial))
    }
}

fn load(file: Option<&Path>) -> Result<(SharedLibrary, AlpaoSdk), DeviceError> {
    let library = SharedLibrary::load("ALPAO's SDK", file, &["libasdk.so"])?;
    AlpaoSdk::bind(&library).map(|sdk| (library, sdk))
}

/// Loads the SDK, from `file` or from its usual place. Opens no mirror.
pub fn probe(file: Option<&Path>) -> Result<Loaded, DeviceError> {
    load(file).map(|(library, _)| library.loaded(None))
}

impl AlpaoSdk {
    /// Takes the top of the SDK's stack of errors. Its code is zero if there was none. The status that
    /// `asdkGetLastError` itself returns does not tell that.
    fn last_error(&self) -> SdkError<[u8; 512]> {
        let (mut code, mut message) = (0, [0u8; 512]);
        // SAFETY: both places are ours, and the buffer is a byte longer than the SDK is told.
        unsafe { (self.asdkGetLastError)(&mut code, message.as_mut_ptr().cast(), 511) };
        SdkError { code: code.into(), message }
    }

    /// Turns the status that a call returned into its error.
    fn check(&self, status: c_int) -> Result<(), SdkError<[u8; 512]>> {
        if status == 0 { Ok(()) } else { Err(self.last_error()) }
    }

    fn forget_errors(&self) {
        _ = (0..64).find(|_| self.last_error().code == 0);
    }
}

/// An open mirror. Commands run from -1 to 1.
pub struct AlpaoMirror {
    sdk: AlpaoSdk,
    handle: *mut c_void,
    mirror: SdkMirror<f64>,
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
        let serial = c_string(&settings.serial)?;
        let (_, sdk) = load(settings.library.as_deref())?;
        let refused = |error: SdkError<_>| {
            DeviceError::new(format!(
                "asdkInit: {error}; the SDK needs {}.acfg in $ACECFG or in the working folder",
                settings.serial
            ))
        };
        sdk.forget_errors();
        // SAFETY: the serial is a C string.
        let handle = unsafe { (sdk.asdkInit)(serial.as_ptr()) };
        let error = sdk.last_error();
        if handle.is_null() {
            return Err(refused(error));
        }
        // From here on, dropping the mirror releases the handle.
        let mut alpao = Self {
            sdk,
            handle,
            mirror: SdkMirror::new(settings.device(), -1.0..=1.0),
            reset_on_exit: settings.reset_on_exit,
            reset_on_close_refusal: None,
        };
        if error.code != 0 {
            return Err(refused(error));
        }
        alpao.set(c"UseException", 0.0)?;
        // An SDK that has this key would reset at the release, from any shape.
        alpao.reset_on_close_refusal = alpao.set(c"ResetOnClose", 0.0).err();
        for (key, value) in &settings.parameters {
            alpao.set(&c_string(key)?, *value)?;
        }
        let count = alpao.actuator_count()?;
        alpao.mirror.set_actuators(count, MAX_ACTUATORS)?;
        Ok(alpao)
    }

    /// The SDK's error, if it would not turn `ResetOnClose` off. The mirror may then jump to zero when it
    /// is released.
    pub fn reset_on_close_refusal(&self) -> Option<&DeviceError> {
        self.reset_on_close_refusal.as_ref()
    }

    fn set(&mut self, key: &CStr, value: f64) -> Result<(), DeviceError> {
        // SAFETY: the handle is open, and the key is a C string.
        let status = unsafe { (self.sdk.asdkSet)(self.handle, key.as_ptr(), value) };
        self.sdk.check(status).map_err(|error| error.in_call(format_args!("asdkSet {key:?}")))
    }

    fn actuator_count(&mut self) -> Result<f64, DeviceError> {
        let mut count = 0.0;
        // SAFETY: the handle is open, and this key's value is one double.
        let status = unsafe { (self.sdk.asdkGet)(self.handle, c"NbOfActuator".as_ptr(), &mut count) };
        self.sdk.check(status).map_err(|error| error.in_call("asdkGet \"NbOfActuator\""))?;
        Ok(count)
    }
}

impl Mirror for AlpaoMirror {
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
        self.mirror.send(command, f64::from, "asdkSend", |values| {
            // SAFETY: the handle is open, and there is a value for each of its actuators.
            self.sdk.check(unsafe { (self.sdk.asdkSend)(self.handle, values) })
        })
    }
}

impl Drop for AlpaoMirror {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe {
            if self.reset_on_exit && self.mirror.allows_reset() {
                (self.sdk.asdkReset)(self.handle);
            }
            (self.sdk.asdkRelease)(self.handle);
        }
    }
}
