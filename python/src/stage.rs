//! The native end of a Python function that is a loop's stage.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyEOFError;
use pyo3::prelude::*;
use strehl::binding::{PythonStage, StageTurn};

use crate::briefly;

/// The port is gone once it has been closed.
#[pyclass(frozen, name = "StagePort")]
pub struct PyStagePort {
    port: Mutex<Option<PythonStage>>,
    #[pyo3(get)]
    descriptor: i32,
    #[pyo3(get)]
    arrays: Vec<(Vec<usize>, &'static str, usize)>,
}

impl PyStagePort {
    pub fn new(port: PythonStage) -> strehl::Result<Self> {
        Ok(Self { descriptor: port.descriptor(), arrays: port.arrays()?, port: Some(port).into() })
    }

    fn port(&self) -> MutexGuard<'_, Option<PythonStage>> {
        self.port.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl PyStagePort {
    /// Hands back an answer, if there is one, and returns the next frame's id or, after a moment without one, `None`.
    /// It raises `EOFError` once the loop has ended.
    fn next_frame(&self, py: Python, has_answer: bool) -> PyResult<Option<u64>> {
        match briefly(py, || {
            self.port().as_mut().map_or(Ok(StageTurn::LoopEnded), |port| port.next_turn(has_answer))
        })? {
            StageTurn::Frame(id) => Ok(Some(id)),
            StageTurn::NoneYet => Ok(None),
            StageTurn::LoopEnded => Err(PyEOFError::new_err("the loop has ended")),
        }
    }

    fn close(&self, py: Python) {
        py.detach(|| *self.port() = None);
    }
}
