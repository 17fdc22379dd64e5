//! `strehl bench`

use std::fmt::Write;
use std::path::PathBuf;

use clap::builder::PossibleValue;

use super::options::{Overrides, preset};
use super::{Exit, Terminal};
use crate::acceptance::bench::{Benchmark, Method};
use crate::acceptance::transport::{self, Transport};
use crate::config::{Config, Origin, Preset};
use crate::error::Result;

/// Time the engines alone, beside conventional baselines, and recommend one. No device is opened
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl bench\n  strehl bench --config rig.toml\n  strehl bench --transport --in 6MB --out 6MB"
)]
pub struct BenchCommand {
    /// Your own rig
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// It can be repeated [default: lab, xao, elt and max]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = preset())]
    preset: Vec<Preset>,
    #[command(flatten)]
    overrides: Overrides,
    /// It can be repeated [default: all but cpu-f16 and cpu-streamed]
    #[arg(long, value_delimiter = ',')]
    method: Vec<Method>,
    /// Frames for each row [default: 4000, or what fits in 3 s]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    frames: Option<u64>,
    /// Show where the time goes in four ways of moving data to a GPU and back
    #[arg(long, conflicts_with_all = ["config", "preset", "method"])]
    transport: bool,
    /// With --transport: the bytes that go in
    #[arg(long = "in", value_name = "SIZE", value_parser = size, default_value = "128KB", requires = "transport")]
    bytes_in: usize,
    /// With --transport: the bytes that come out
    #[arg(long = "out", value_name = "SIZE", value_parser = size, default_value = "64KB", requires = "transport")]
    bytes_out: usize,
}

impl clap::ValueEnum for Method {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        const STREAMED: &str = "Working during the readout; timed from the last row";
        Some(match self {
            Self::Cpu => PossibleValue::new("cpu"),
            Self::CpuF16 => PossibleValue::new("cpu-f16"),
            Self::CpuStreamed => PossibleValue::new("cpu-streamed").help(STREAMED),
            Self::Gpu => PossibleValue::new("gpu"),
            Self::GpuF16 => PossibleValue::new("gpu-f16"),
            Self::GpuStreamed => PossibleValue::new("gpu-streamed").help(STREAMED),
            Self::Cublas => {
                PossibleValue::new("cublas").help("Pinned copy, slopes kernel, cuBLAS, copy back")
            }
            Self::CublasGraph => PossibleValue::new("cublas-graph").help("The same as a CUDA graph"),
        })
    }
}

/// Parses a size in bytes, and rounds it up to a multiple of 16. A KB is 1,024 bytes here, as in a frame of
/// 128 KB.
fn size(text: &str) -> Result<usize, String> {
    let text = text.to_uppercase();
    let number = text.trim_end_matches(|c: char| c.is_alphabetic());
    let unit = match &text[number.len()..] {
        "" | "B" => Some(1.0),
        "K" | "KB" | "KIB" => Some(1024.0),
        "M" | "MB" | "MIB" => Some(1024.0 * 1024.0),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit);
    let bytes = bytes
        .filter(|bytes| (16.0..=f64::from(1 << 26)).contains(bytes))
        .ok_or("give a size from 16 to 64MB, such as 128KB")?;
    Ok((bytes as usize).next_multiple_of(16))
}

impl BenchCommand {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let settings = self.overrides.settings();
        if self.transport {
            let config = Config::default().with(&settings)?;
            let table = transport::measure(&config, self.bytes_in, self.bytes_out, self.frames)?;
            terminal.result(&table, describe_transport(&table))?;
            return Ok(Exit::failed_if(table.rows.iter().any(|row| !row.verified)));
        }
        let mut origins: Vec<_> = self
            .config
            .map(Origin::File)
            .into_iter()
            .chain(self.preset.into_iter().map(Origin::Preset))
            .collect();
        if origins.is_empty() {
            origins = [Preset::Lab, Preset::Xao, Preset::Elt, Preset::Max].map(Origin::Preset).into();
        }
        let rigs = origins
            .iter()
            .map(|origin| Ok((origin.to_string(), Config::load(origin, &settings)?)))
            .collect::<Result<Vec<_>>>()?;
        let benchmark = Benchmark::run(&rigs, &self.method, self.frames, &mut terminal.progress("timing"))?;
        terminal.result(&benchmark, describe(&benchmark))?;
        Ok(Exit::failed_if(benchmark.rows.iter().any(|row| !row.verified)))
    }
}

fn describe(benchmark: &Benchmark) -> String {
    let width = benchmark.rows.iter().map(|row| row.preset.len()).max().unwrap_or(0).max(3);
    let mut text = format!(
        "{}\nmicroseconds, from the frame in host memory to the command in host memory\n\n",
        benchmark.host
    );
    _ = writeln!(
        text,
        "{:width$}  {:13}{:>9}{:>9}{:>9}{:>9}{:>8}  slopes + product + output",
        "rig", "method", "p50", "p99", "p99.9", "max", "frames"
    );
    for row in &benchmark.rows {
        let latency = row.latency_us;
        let stages = row.stages_us.map_or(String::new(), |[slopes, product, output]| {
            format!("{slopes:.1} + {product:.1} + {output:.1}")
        });
        let after = row.after_send_us.map_or(String::new(), |us| format!(", and {us:.0} after the send"));
        let wrong = if row.verified { "" } else { "  WRONG RESULTS" };
        let line = format!(
            "{:width$}  {:13}{:9.1}{:9.1}{:9.1}{:9.1}{:8}  {stages}{after}{wrong}",
            row.preset,
            row.method.to_string(),
            latency.p50,
            latency.p99,
            latency.p999,
            latency.max,
            row.frames
        );
        _ = writeln!(text, "{}", line.trim_end());
    }
    text.push('\n');
    benchmark.skipped.iter().for_each(|skipped| _ = writeln!(text, "some methods were left out: {skipped}"));
    benchmark.recommended.iter().for_each(|advice| _ = writeln!(text, "{advice}"));
    text
}

fn describe_transport(table: &Transport) -> String {
    let mut text = format!(
        "{}\n{} bytes in, {} out; median microseconds\n\n",
        table.host, table.bytes_in, table.bytes_out
    );
    _ = writeln!(
        text,
        "{:16}{:>9}{:>9}{:>9}{:>11}{:>11}",
        "method", "in", "compute", "out", "whole p50", "whole p99"
    );
    for row in &table.rows {
        let ([inward, compute, outward], whole) = ([row.in_us, row.compute_us, row.out_us], row.latency_us);
        let wrong = if row.verified { "" } else { "  WRONG RESULTS" };
        _ = writeln!(
            text,
            "{:16}{inward:9.1}{compute:9.1}{outward:9.1}{:11.1}{:11.1}{wrong}",
            row.method, whole.p50, whole.p99
        );
    }
    text + "\nEach part is waited for before the next is timed; the whole is timed apart, with one wait."
}
