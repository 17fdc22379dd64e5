//! `strehl._native`: the library's binding, with the GIL released around every call into it.
//! `strehl/_native.pyi` has the types, and the Python beside that is the interface.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use strehl::binding;

pyo3::import_exception!(strehl._error, Error);

/// How long a wait goes on before Python's signal handlers get a turn.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

fn raise(error: binding::Error) -> PyErr {
    Error::new_err((error.message, error.help))
}

/// For work that is soon done.
fn briefly<T: Send>(py: Python, work: impl FnOnce() -> binding::Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

/// For work that Ctrl-C need not wait for. It has a thread of its own, on which it then ends unseen.
fn interruptibly<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> binding::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    let worker =
        thread::Builder::new().name("strehl-python".into()).spawn(move || _ = sender.send(work()))?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_PERIOD)) {
            Ok(outcome) => return outcome.map_err(raise),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => resume_unwind(worker.join().expect_err("it sent nothing")),
        }
    }
}

/// The arguments of `numpy.ndarray`: a shape, a type and a buffer.
type Parts<'py> = (Vec<usize>, &'static str, Bound<'py, PyByteArray>);

fn parts(py: Python, array: binding::Array) -> PyResult<Parts> {
    let bytes = PyByteArray::new_with(py, array.bytes().len(), |bytes| {
        bytes.copy_from_slice(array.bytes());
        Ok(())
    })?;
    Ok((array.shape, array.dtype, bytes))
}

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::io::Write;
    use std::path::PathBuf;
    use std::process::ExitCode;
    use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

    use super::*;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `strehl` command, and returns the exit status that the binary would have.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        const PANICKED: u8 = 101;
        let exit = py.detach(|| std::panic::catch_unwind(|| strehl::main(arguments))).ok();
        _ = std::io::stdout().flush();
        (0..=u8::MAX).find(|&status| Some(ExitCode::from(status)) == exit).unwrap_or(PANICKED)
    }

    /// Says where to look for NVIDIA's packages.
    #[pyfunction]
    fn set_package_folders(folders: Vec<PathBuf>) {
        binding::set_package_folders(folders);
    }

    #[pyfunction]
    fn look_up(key: &str) -> PyResult<(String, bool)> {
        binding::look_up(key).map_err(raise)
    }

    #[pyfunction]
    fn read_array(py: Python, path: PathBuf) -> PyResult<Parts> {
        parts(py, interruptibly(py, move || binding::Array::read(&path))?)
    }

    /// Threads take turns. The lock is only ever waited for without the GIL.
    #[pyclass(frozen)]
    struct Controller(Mutex<binding::Controller>);

    impl Controller {
        fn turn(&self) -> MutexGuard<'_, binding::Controller> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }

    #[pymethods]
    impl Controller {
        #[new]
        fn new(
            py: Python,
            file: Option<PathBuf>,
            preset: Option<String>,
            settings: Vec<String>,
        ) -> PyResult<Self> {
            binding::log_warnings();
            let make = move || binding::Controller::new(file, preset.as_deref(), &settings);
            Ok(Self(interruptibly(py, make)?.into()))
        }

        fn step<'py>(&self, py: Python<'py>, pixels: &[u8]) -> PyResult<Parts<'py>> {
            parts(py, briefly(py, || self.turn().step(pixels))?)
        }

        fn array<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Parts<'py>>> {
            briefly(py, || self.turn().array(name))?.map(|array| parts(py, array)).transpose()
        }

        fn rig(&self, py: Python) -> PyResult<String> {
            briefly(py, || self.turn().rig())
        }

        fn ask(&self, py: Python, words: Vec<String>) -> PyResult<String> {
            briefly(py, || self.turn().ask(&words))
        }
    }

    #[pyclass(frozen)]
    struct Loop(Arc<binding::Loop>);

    #[pymethods]
    impl Loop {
        #[new]
        fn new(py: Python, pid: Option<u32>) -> PyResult<Self> {
            Ok(Self(briefly(py, || binding::Loop::find(pid))?.into()))
        }

        fn address(&self) -> (u32, &str, &str) {
            self.0.address()
        }

        fn ask(&self, py: Python, words: Vec<String>) -> PyResult<String> {
            let remote = self.0.clone();
            interruptibly(py, move || remote.ask(&words))
        }
    }

    #[pyclass(frozen)]
    struct Recording(Arc<binding::Recording>);

    #[pymethods]
    impl Recording {
        #[new]
        fn new(py: Python, folder: PathBuf) -> PyResult<Self> {
            Ok(Self(briefly(py, || binding::Recording::open(&folder))?.into()))
        }

        fn lengths(&self) -> Vec<u64> {
            self.0.lengths.clone()
        }

        fn manifest(&self, py: Python) -> PyResult<String> {
            briefly(py, || self.0.manifest())
        }

        fn rig(&self, py: Python) -> PyResult<String> {
            briefly(py, || self.0.rig())
        }

        fn events(&self, py: Python) -> PyResult<String> {
            briefly(py, || self.0.events())
        }

        fn check(&self, py: Python) -> PyResult<()> {
            let recording = self.0.clone();
            interruptibly(py, move || recording.check())
        }

        fn read<'py>(
            &self,
            py: Python<'py>,
            name: &str,
            segment: usize,
            rows: Vec<u64>,
        ) -> PyResult<Parts<'py>> {
            parts(py, briefly(py, || self.0.read(name, segment, &rows))?)
        }
    }
}
