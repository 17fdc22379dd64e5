//! `strehl._native`: the library's types for Python, with the GIL released around every call into them.
//! `strehl/_native.pyi` has the types, and the Python beside that is the interface.

mod requests;
mod stage;

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use strehl::binding::{self, NumpyArray};

pyo3::import_exception!(strehl._error, Error);

/// How long a wait goes on before Python's signal handlers get a turn.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

fn raise(error: strehl::Error) -> PyErr {
    let kind = binding::json(&error.kind).unwrap_or_default();
    Error::new_err((error.message, error.help, kind.trim_matches('"').to_owned()))
}

/// For work that is soon done.
fn briefly<T: Send>(py: Python, work: impl FnOnce() -> strehl::Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

/// For work that Ctrl-C need not wait for. It has a thread of its own, on which it then ends unseen.
fn interruptibly<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> strehl::Result<T> + Send + 'static,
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
type ArrayParts<'py> = (Vec<usize>, &'static str, Bound<'py, PyByteArray>);

fn parts(py: Python, array: NumpyArray) -> PyResult<ArrayParts> {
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
    use std::sync::{Arc, Mutex, PoisonError};

    use strehl::Rig;

    use super::*;
    #[pymodule_export]
    use crate::requests::PyRequest;
    use crate::requests::{KeyValues, settings};
    #[pymodule_export]
    use crate::stage::PyStagePort;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `strehl` command, and returns the exit status that the binary would have.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        const PANICKED: u8 = 101;
        binding::quiet_decoder_panics();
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
    fn read_array(py: Python, path: PathBuf) -> PyResult<ArrayParts> {
        parts(py, interruptibly(py, move || NumpyArray::read(&path))?)
    }

    /// Threads take turns. The lock is only ever waited for without the GIL.
    #[pyclass(frozen, name = "Controller")]
    struct PyController(Mutex<strehl::Controller>);

    impl PyController {
        /// Waits for this thread's turn, and then does `work`.
        fn with<T: Send>(
            &self,
            py: Python,
            work: impl FnOnce(&mut strehl::Controller) -> strehl::Result<T> + Send,
        ) -> PyResult<T> {
            briefly(py, || work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
        }
    }

    #[pymethods]
    impl PyController {
        #[new]
        fn new(py: Python, file: Option<PathBuf>, preset: Option<String>, keys: KeyValues) -> PyResult<Self> {
            binding::log_warnings();
            let make = move || {
                let rig = match (file, preset) {
                    (Some(file), _) => Rig::load(file)?,
                    (None, Some(preset)) => Rig::preset(preset.parse()?),
                    (None, None) => Rig::default(),
                };
                strehl::Controller::new(&rig.with(&settings(keys))?)
            };
            Ok(Self(interruptibly(py, make)?.into()))
        }

        /// Takes the bytes of a frame of f32.
        fn step<'py>(
            &self,
            py: Python<'py>,
            frames: Vec<Bound<'py, pyo3::types::PyBytes>>,
        ) -> PyResult<ArrayParts<'py>> {
            let values = |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect();
            let frames: Vec<Vec<f32>> = frames.iter().map(|frame| values(frame.as_bytes())).collect();
            let frames: Vec<_> = frames.iter().map(Vec::as_slice).collect();
            parts(py, self.with(py, |controller| NumpyArray::vector(controller.step_cameras(&frames)?))?)
        }

        /// Returns the answer as JSON.
        fn request(&self, py: Python, request: &PyRequest) -> PyResult<String> {
            self.with(py, |controller| binding::json(&controller.request(request.0.clone())?))
        }

        fn slopes<'py>(&self, py: Python<'py>) -> PyResult<ArrayParts<'py>> {
            parts(py, self.with(py, |controller| NumpyArray::vector(controller.slopes()))?)
        }

        fn flux<'py>(&self, py: Python<'py>) -> PyResult<ArrayParts<'py>> {
            parts(py, self.with(py, |controller| NumpyArray::vector(controller.flux()))?)
        }

        fn command<'py>(&self, py: Python<'py>) -> PyResult<ArrayParts<'py>> {
            parts(py, self.with(py, |controller| NumpyArray::vector(controller.command()))?)
        }

        fn array<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Option<ArrayParts<'py>>> {
            let array = self.with(py, |controller| binding::array_in_force(controller, key))?;
            array.map(|array| parts(py, array)).transpose()
        }

        fn rig(&self, py: Python) -> PyResult<String> {
            self.with(py, |controller| binding::keys_in_force(controller))
        }

        fn cameras(&self, py: Python) -> PyResult<Vec<(String, (usize, usize))>> {
            self.with(py, |controller| Ok(binding::cameras(controller)))
        }

        fn frames(&self, py: Python) -> PyResult<u64> {
            self.with(py, |controller| Ok(controller.frames()))
        }

        fn engine(&self, py: Python) -> PyResult<String> {
            self.with(py, |controller| Ok(controller.engine().into()))
        }

        fn state(&self, py: Python) -> PyResult<String> {
            self.with(py, |controller| Ok(controller.state().to_string()))
        }

        /// Returns JSON, which is null if no trip stands.
        fn trip(&self, py: Python) -> PyResult<String> {
            self.with(py, |controller| binding::json(&controller.trip()))
        }
    }

    #[pyclass(frozen, name = "Loop")]
    struct PyLoop(Arc<binding::RemoteLoop>);

    impl PyLoop {
        fn with<T: Send + 'static>(
            &self,
            py: Python,
            work: impl FnOnce(&binding::RemoteLoop) -> strehl::Result<T> + Send + 'static,
        ) -> PyResult<T> {
            let remote = self.0.clone();
            interruptibly(py, move || work(&remote))
        }
    }

    /// A status and an answer come as JSON.
    #[pymethods]
    impl PyLoop {
        #[new]
        fn new(py: Python, pid: Option<u32>) -> PyResult<Self> {
            Ok(Self(briefly(py, || binding::RemoteLoop::find(pid))?.into()))
        }

        fn address(&self) -> (u32, &str, &str) {
            self.0.address()
        }

        fn console_link(&self) -> String {
            self.0.console_link()
        }

        fn status(&self, py: Python) -> PyResult<String> {
            self.with(py, binding::RemoteLoop::status)
        }

        fn request(&self, py: Python, request: &PyRequest) -> PyResult<String> {
            let request = request.0.clone();
            self.with(py, move |remote| binding::json(&remote.request(&request)?))
        }

        fn snapshot(&self, py: Python, folder: PathBuf) -> PyResult<String> {
            self.with(py, move |remote| binding::json(&remote.snapshot(&folder)?))
        }

        fn attach(
            &self,
            py: Python,
            name: String,
            after_send: bool,
            budget_us: Option<f64>,
            pixels: bool,
            most_misses: u32,
        ) -> PyResult<PyStagePort> {
            let mut options = strehl::StageOptions::default();
            options.name = name;
            options.after_send = after_send;
            options.budget_us = budget_us;
            options.pixels = pixels;
            options.most_misses = most_misses;
            self.with(py, move |remote| PyStagePort::new(binding::PythonStage::attach(remote, &options)?))
        }

        fn stop(&self, py: Python) -> PyResult<()> {
            self.with(py, binding::RemoteLoop::stop)
        }
    }

    #[pyclass(frozen, name = "Recording")]
    struct PyRecording(Arc<strehl::Recording>);

    #[pymethods]
    impl PyRecording {
        #[new]
        fn new(py: Python, folder: PathBuf) -> PyResult<Self> {
            Ok(Self(briefly(py, || strehl::Recording::open(&folder))?.into()))
        }

        /// The sensors and then the mirrors, each with its name and with where its part of a row starts and ends.
        fn parts(&self) -> [Vec<(String, [usize; 2])>; 2] {
            [self.0.sensors(), self.0.mirrors()]
                .map(|parts| parts.into_iter().map(|(name, part)| (name, [part.start, part.end])).collect())
        }

        fn frames_name(&self, camera: &str) -> PyResult<&'static str> {
            binding::frames_name(&self.0, camera).map_err(raise)
        }

        fn lengths(&self) -> Vec<u64> {
            binding::segment_lengths(&self.0).into()
        }

        fn manifest(&self, py: Python) -> PyResult<String> {
            briefly(py, || binding::manifest(&self.0))
        }

        fn rig(&self, py: Python) -> PyResult<String> {
            briefly(py, || binding::recorded_keys(&self.0))
        }

        fn events(&self, py: Python) -> PyResult<String> {
            briefly(py, || binding::json(&self.0.events()?))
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
        ) -> PyResult<ArrayParts<'py>> {
            parts(py, briefly(py, || binding::read_rows(&self.0, name, segment, &rows))?)
        }
    }
}
