//! Compiles the kernels with NVRTC. Their sources are inside the binary.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use cudarc::nvrtc::{result, sys};

use crate::error::{Error, Result, ensure};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../kernels/", $name)))),*] };
}

const SOURCES: [(&str, &str); 12] = sources![
    "baseline.cu",
    "ferry.cu",
    "control_loop.cu",
    "signals.cuh",
    "links.cuh",
    "exchange.cuh",
    "sense.cuh",
    "reconstruct.cuh",
    "filter.cuh",
    "limit.cuh",
    "actuators.cuh",
    "report.cuh"
];

/// NVRTC's version, such as `12.4`.
pub fn version() -> Result<String> {
    ensure!(
        // SAFETY: it only tries to load the library. Without this question cudarc would panic.
        unsafe { sys::is_culib_present() },
        "there is no NVRTC (libnvrtc.so cannot be loaded)";
        "install the CUDA toolkit or `pip install nvidia-cuda-nvrtc-cu12`, and add its lib folder to LD_LIBRARY_PATH"
    );
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(Error::new)?;
    Ok(format!("{major}.{minor}"))
}

/// A source with its includes in place.
fn expand(name: &str) -> String {
    let text = SOURCES.iter().find(|source| source.0 == name).expect("a source of this crate").1;
    let line = |(number, line): (usize, &str)| match line.strip_prefix("#include ") {
        Some(header) => format!("{}#line {} \"{name}\"\n", expand(header.trim_matches('"')), number + 2),
        None => format!("{}\n", line.replace("#pragma once", "")),
    };
    format!("#line 1 \"{name}\"\n{}", text.lines().enumerate().map(line).collect::<String>())
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it came from `create_program`, and nothing uses it after this.
        _ = unsafe { result::destroy_program(self.0) };
    }
}

/// Machine code for compute capability `capability` (90 is 9.0). Unlike PTX, it loads on a driver
/// that is older than NVRTC.
pub fn compile(name: &str, constants: &[(&str, String)], capability: usize) -> Result<Vec<u8>> {
    let version = version()?;
    let mut options: Vec<_> = constants.iter().map(|(name, value)| format!("-D{name}={value}")).collect();
    // A product and a sum are fused only where the source says `fmaf`, as on the CPU.
    options.extend([
        "--std=c++17".into(),
        "--fmad=false".into(),
        format!("--gpu-architecture=sm_{capability}"),
    ]);
    let source = CString::new(expand(name)).map_err(Error::new)?;
    let program = Program(result::create_program(&source, None).map_err(Error::new)?);
    // SAFETY: the program and its source are alive, and the code's buffer has the size NVRTC gave.
    unsafe {
        if result::compile_program(program.0, &options).is_err() {
            let log = result::get_program_log(program.0).unwrap_or_default();
            let log =
                CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default().to_string_lossy();
            return Err(Error::new(format!(
                "NVRTC {version} cannot compile for sm_{capability}: {}",
                log.trim()
            ))
            .help("use an NVRTC that knows this GPU: 12.x covers compute capability 7.0 and up"));
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(Error::new)?;
        let mut code = vec![0u8; size];
        sys::nvrtcGetCUBIN(program.0, code.as_mut_ptr().cast()).result().map_err(Error::new)?;
        Ok(code)
    }
}
