//! Measures where the time goes when data is sent to a GPU and back, with almost nothing to compute.

use serde::Serialize;
use strehl_hw::clock;

use super::bench::Pacer;
use super::host::Host;
use crate::config::Config;
use crate::engine::gpu::{Route, Transfer};
use crate::error::Result;
use crate::realtime::Cores;
use crate::telemetry::{Durations, Percentiles};

#[derive(Serialize)]
pub struct TransportRow {
    pub method: &'static str,
    /// The median times of the three parts, when each part is waited for before the next begins.
    pub in_us: f64,
    pub compute_us: f64,
    pub out_us: f64,
    /// The time of the whole round trip, with a single wait at its end.
    pub latency_us: Percentiles,
    pub verified: bool,
}

#[derive(Serialize)]
pub struct Transport {
    pub bytes_in: usize,
    pub bytes_out: usize,
    pub rows: Vec<TransportRow>,
    pub host: Host,
}

pub fn measure(config: &Config, bytes_in: usize, bytes_out: usize, frames: Option<u64>) -> Result<Transport> {
    let routes = [
        ("pageable", Route::Pageable),
        ("pinned", Route::Pinned),
        ("mapped-launch", Route::Mapped),
        ("resident", Route::Resident),
    ];
    let mut rows = Vec::new();
    for (method, route) in routes {
        let mut transfer = Transfer::new(config.r#loop.gpu, route, bytes_in, bytes_out)?;
        let pacer = Pacer::new(config, Cores::choose(config)?.r#loop, frames.or(Some(1000)));
        let (mut parts, mut whole, mut verified) = (<[Durations; 3]>::default(), Durations::default(), true);
        for in_parts in [true, false] {
            pacer.run(|due_ns, number| {
                transfer.load();
                let start_ns = clock::spin_until(due_ns);
                if in_parts {
                    let times_ns = transfer.cross_in_parts()?;
                    if number.is_some() {
                        for (part, ns) in parts.iter_mut().zip(times_ns) {
                            part.add(ns);
                        }
                    }
                } else {
                    transfer.cross()?;
                    if number.is_some() {
                        whole.add(clock::now_ns() - start_ns);
                    }
                }
                verified &= number.is_none_or(|number| number % 100 != 0) || transfer.arrived();
                Ok(())
            })?;
        }
        let [in_us, compute_us, out_us] = parts.map(|part| part.quantile_us(0.5));
        rows.push(TransportRow {
            method,
            in_us,
            compute_us,
            out_us,
            latency_us: whole.percentiles(),
            verified,
        });
    }
    Ok(Transport { bytes_in, bytes_out, rows, host: Host::find(Some(config.r#loop.gpu)) })
}
