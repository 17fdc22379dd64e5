//! NVIDIA's run-time compiler. No one version serves every card: 12.4 does not know Blackwell, and 13
//! has dropped Volta. So each one that is installed is asked what it can do.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use super::card::{Card, dotted};
use super::toolkit::{self, Library, Version};
use crate::error::{Error, Result, ensure};

/// `nvrtcProgram`.
type Program = *mut c_void;
type Strings = *const *const c_char;

/// What one NVRTC can do.
#[derive(Clone, Debug)]
pub struct Abilities {
    pub version: Version,
    /// The compute capabilities that it compiles for, in rising order. 90 is 9.0.
    pub capabilities: Vec<usize>,
}

impl Display for Abilities {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [oldest, newest] =
            [self.capabilities.first(), self.capabilities.last()].map(|end| dotted(*end.unwrap_or(&0)));
        write!(f, "{}, for compute capability {oldest} to {newest}", self.version)
    }
}

impl Abilities {
    /// Refuses a card that this NVRTC does not know, or whose driver cannot load its code.
    pub fn check(&self, card: &Card) -> Result<()> {
        ensure!(
            self.capabilities.contains(&card.capability),
            "NVRTC {self}, cannot compile for {card}, which has {}",
            dotted(card.capability);
            "{}", remedy(Some(card))
        );
        // Machine code loads on an older driver, but only within one major version.
        ensure!(
            self.version.major <= card.cuda_version.major,
            "NVRTC {} is too new for the driver, which runs CUDA {}", self.version, card.cuda_version;
            "update the driver, or {}", remedy(Some(card))
        );
        Ok(())
    }
}

fn remedy(card: Option<&Card>) -> String {
    // CUDA 13 begins with compute capability 7.5.
    let takes_13 = card.is_some_and(|card| card.capability >= 75 && card.cuda_version.major >= 13);
    let (major, package) = if takes_13 { (13, "nvidia-cuda-nvrtc") } else { (12, "nvidia-cuda-nvrtc-cu12") };
    format!(
        "install the newest CUDA {major} toolkit, or `pip install --upgrade {package}`. \
         A strehl that pip installed finds pip's NVRTC; otherwise add its lib folder to LD_LIBRARY_PATH"
    )
}

/// The calls that are used, as nvrtc.h declares them. Each returns an `nvrtcResult`.
struct Calls {
    create:
        unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Output,
    code: Output,
}

/// The pair of calls that gives one of a program's outputs.
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    copy: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
}

impl Output {
    /// # Safety
    ///
    /// `program` must be a live program of the same library.
    unsafe fn of(&self, program: Program) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller vouches for the program, and the buffer has the size that NVRTC gave.
        unsafe {
            succeeded((self.size)(program, &mut size))?;
            let mut bytes = vec![0u8; size];
            succeeded((self.copy)(program, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

fn succeeded(result: c_int) -> Result<()> {
    ensure!(result == 0, "NVRTC failed with error {result}");
    Ok(())
}

pub struct Nvrtc {
    pub abilities: Abilities,
    pub file: PathBuf,
    calls: Calls,
}

impl Nvrtc {
    /// Finds the first installed NVRTC that suits the card or, without a card, the first one that loads.
    pub fn find(card: Option<&Card>) -> Result<Self> {
        let libraries = toolkit::candidates("nvrtc", "cuda_nvrtc").into_iter().filter_map(Library::load);
        first_suitable(libraries.map(Self::bind), |nvrtc| &nvrtc.abilities, card)
    }

    fn bind(library: Library) -> Result<Self> {
        type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
        type VersionQuery = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the signatures are those of nvrtc.h. Each pointer is to a live integer, or to as many
        // as NVRTC has just said that it will write.
        let capabilities = unsafe {
            succeeded(library.function::<VersionQuery>("nvrtcVersion")?(&mut major, &mut minor))?;
            succeeded(library.function::<Query>("nvrtcGetNumSupportedArchs")?(&mut count))?;
            let mut capabilities = vec![0; count as usize];
            succeeded(library.function::<Query>("nvrtcGetSupportedArchs")?(capabilities.as_mut_ptr()))?;
            capabilities.into_iter().map(|capability| capability as usize).collect()
        };
        // SAFETY: the fields have the signatures of nvrtc.h.
        let calls = unsafe {
            Calls {
                create: library.function("nvrtcCreateProgram")?,
                compile: library.function("nvrtcCompileProgram")?,
                destroy: library.function("nvrtcDestroyProgram")?,
                log: Output {
                    size: library.function("nvrtcGetProgramLogSize")?,
                    copy: library.function("nvrtcGetProgramLog")?,
                },
                code: Output {
                    size: library.function("nvrtcGetCUBINSize")?,
                    copy: library.function("nvrtcGetCUBIN")?,
                },
            }
        };
        let abilities = Abilities { version: Version { major, minor }, capabilities };
        // NVRTC opens this library by name when it compiles, and pip's 13.0 does not look beside itself.
        Library::load(library.file.with_file_name(format!("libnvrtc-builtins.so.{}", abilities.version)));
        Ok(Self { abilities, file: library.file, calls })
    }

    /// Compiles an empty kernel, since an NVRTC that loads can still lack its other files.
    pub fn try_out(&self) -> Result<()> {
        let target =
            self.abilities.capabilities.last().map(|newest| format!("--gpu-architecture=sm_{newest}"));
        self.compile("__global__ void nothing() {}", target.as_slice()).map(drop)
    }

    /// Returns machine code, or fails with the compiler's log.
    pub fn compile(&self, source: &str, options: &[String]) -> Result<Vec<u8>> {
        let c_string = |text: &str| CString::new(text).map_err(Error::new);
        let source = c_string(source)?;
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (calls, mut program) = (&self.calls, null_mut());
        // SAFETY: the strings outlive the program, which is used only between its creation and its end.
        let (compiled, log, code) = unsafe {
            succeeded((calls.create)(&mut program, source.as_ptr(), null(), 0, null(), null()))?;
            let compiled = (calls.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let (log, code) = (calls.log.of(program), calls.code.of(program));
            (calls.destroy)(&mut program);
            (compiled, log?, code)
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        ensure!(
            compiled == 0,
            "NVRTC {} failed with error {compiled}: {}",
            self.abilities.version,
            log.trim()
        );
        code
    }
}

/// Returns the first of `installed` that suits the card. If none does, the error is that of the first one.
fn first_suitable<T>(
    installed: impl IntoIterator<Item = Result<T>>,
    abilities: impl Fn(&T) -> &Abilities,
    card: Option<&Card>,
) -> Result<T> {
    let mut first_refusal = None;
    for nvrtc in installed {
        let checked = nvrtc.map_err(|error| error.help(remedy(card))).and_then(|nvrtc| {
            card.map_or(Ok(()), |card| abilities(&nvrtc).check(card))?;
            Ok(nvrtc)
        });
        match checked {
            Ok(nvrtc) => return Ok(nvrtc),
            Err(refusal) => _ = first_refusal.get_or_insert(refusal),
        }
    }
    let none = || Error::new("there is no NVRTC (no libnvrtc.so can be loaded)").help(remedy(card));
    Err(first_refusal.unwrap_or_else(none))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::made_up_card;

    fn choose(installed: &[&Abilities], capability: usize, driver: i32) -> Result<String> {
        let card = Card { capability, cuda_version: Version { major: driver, minor: 0 }, ..made_up_card() };
        let chosen = first_suitable(installed.iter().copied().map(Ok), |abilities| abilities, Some(&card))?;
        Ok(chosen.version.to_string())
    }

    #[test]
    fn the_nvrtc_that_is_taken_knows_the_card_and_is_not_too_new_for_the_driver() {
        let old = Abilities { version: Version { major: 12, minor: 4 }, capabilities: vec![50, 70, 90] };
        let new = Abilities { version: Version { major: 13, minor: 0 }, capabilities: vec![75, 90, 120] };
        assert_eq!(choose(&[&old, &new], 120, 13).unwrap(), "13.0");
        assert_eq!(choose(&[&new, &old], 70, 13).unwrap(), "12.4");
        assert_eq!(choose(&[&new, &old], 90, 12).unwrap(), "12.4");
        assert_eq!(choose(&[&new, &old], 90, 13).unwrap(), "13.0");
        for (refused, cause, package) in [
            (
                choose(&[&old], 120, 13),
                "5.0 to 9.0, cannot compile for H100 at PCI 0000:41:00.0, which has 12.0",
                "nvrtc`",
            ),
            (
                choose(&[&new], 70, 13),
                "NVRTC 13.0, for compute capability 7.5 to 12.0, cannot",
                "nvrtc-cu12`",
            ),
            (choose(&[&new], 90, 12), "too new for the driver, which runs CUDA 12.0", "nvrtc-cu12`"),
            (choose(&[], 90, 13), "there is no NVRTC", "nvrtc`"),
        ] {
            let error = refused.unwrap_err();
            assert!(
                error.message.contains(cause) && error.help.as_ref().unwrap().contains(package),
                "{error}"
            );
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_says_which_cards_it_knows_and_what_is_wrong_with_a_source() {
        let nvrtc = Nvrtc::find(None).unwrap();
        let Abilities { version, capabilities } = &nvrtc.abilities;
        assert!(capabilities.is_sorted() && capabilities.contains(&80));
        assert_eq!(capabilities.contains(&70), version.major < 13);
        assert_eq!(capabilities.contains(&120), *version >= Version { major: 12, minor: 8 });
        nvrtc.try_out().unwrap();
        let error = nvrtc.compile("int x = undeclared;", &[]).unwrap_err();
        assert!(error.message.contains("undeclared"), "{error}");
    }
}
