//! An acceptance run, from its start to its files.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use strehl_hw::{Device, clock};

use super::baseline::BaselineReport;
use super::check::Checker;
use super::host::Host;
use super::meter::LatencyMeter;
use super::report::{AcceptanceVerdict, Audience, Check, DeviceUsed, FORMAT, Report, Run, Spread, VERSION};
use super::stalls::StallExplainer;
use super::{html, verdict};
use crate::config::Config;
use crate::error::{About, Result};
use crate::formats::{Draft, ImageWriter, Sample, refuse_existing};
use crate::realtime::{System, Tick};
use crate::rig::{LoopHandle, OpenRig, Session, SessionOptions};

const FILES: [&str; 3] = ["report.json", "report.html", "samples.fits"];
const SAMPLE_COLUMNS: usize = 13;

pub struct TrialOptions {
    /// The rig's name.
    pub rig: String,
    pub duration: Duration,
    pub out: PathBuf,
    pub samples: bool,
    pub closed: bool,
    pub record: Option<PathBuf>,
}

impl TrialOptions {
    /// Checks that no output file exists yet, and loads the baseline, so that such errors come before the run
    /// and not after it.
    pub fn check(&self, baseline: Option<&Path>) -> Result<Option<BaselineReport>> {
        FILES.iter().try_for_each(|name| refuse_existing(&self.out.join(name)))?;
        baseline.map(BaselineReport::load).transpose()
    }
}

pub struct Trial {
    session: Session,
    config: Config,
    run: Run,
    host: Host,
    length: Duration,
    meter: LatencyMeter,
    checker: Checker,
    earlier: Option<BaselineReport>,
    reports: [(Draft, File); 2],
    samples: Option<(Draft, ImageWriter)>,
}

/// Returns a turn's row of `samples.fits`. A missing time is written as -1.
fn sample(Tick { frame, skipped, fate, sent, times, .. }: &Tick) -> [i64; SAMPLE_COLUMNS] {
    let [slopes_ns, product_ns, output_ns] = times.stages_ns.map(u64::from);
    let counts = [*frame, *skipped, *fate as u64].map(Some);
    let stamps = [
        times.due_ns,
        times.published_ns,
        Some(times.noticed_ns),
        Some(times.answered_ns),
        sent.then_some(times.guarded_ns),
        sent.then_some(times.sent_ns),
    ];
    let mut columns = counts
        .into_iter()
        .chain(stamps)
        .chain([times.stalled_ns, slopes_ns, product_ns, output_ns].map(Some));
    std::array::from_fn(|_| columns.next().flatten().map_or(-1, |value| value as i64))
}

impl Trial {
    pub fn start(
        rig: OpenRig,
        options: TrialOptions,
        earlier: Option<BaselineReport>,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (config, plan, seeded_matrix) = (rig.config.clone(), rig.plan.clone(), rig.seeded_matrix);
        let reports =
            [Draft::create(&options.out.join(FILES[0]))?, Draft::create(&options.out.join(FILES[1]))?];
        let open_samples = || {
            let (draft, file) = Draft::create(&options.out.join(FILES[2]))?;
            ImageWriter::new(file, Sample::I64, &[SAMPLE_COLUMNS]).map(|writer| (draft, writer))
        };
        let samples = options.samples.then(open_samples).transpose()?;
        let length = options.duration + config.r#loop.period().mul_f64(config.accept.warm_up_frames as f64);
        let (checker, tap) = Checker::new(&plan, (length.as_secs_f64() * config.r#loop.rate_hz) as u64)?;
        // These calls are slow, so they must finish before the loop starts.
        let (host, calibration_sha256) = (Host::find(Some(config.r#loop.gpu)), plan.hash());
        let (closed, record) = (options.closed, options.record);
        let session = Session::start(
            rig,
            SessionOptions {
                frames: None,
                duration: Some(length),
                closed,
                record,
                counts_misses: true,
                rig: None,

                tap: Some(tap),
                stop,
            },
        )?;
        let used = |device: &Device| DeviceUsed { name: device.name.clone(), simulated: device.simulated };
        let run = Run {
            strehl: env!("CARGO_PKG_VERSION").into(),
            command: std::env::args_os().map(|argument| argument.to_string_lossy().into()).collect(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            rig: options.rig,
            frame: plan.formats()[0],
            slopes: plan.slopes(),
            actuators: plan.actuators(),
            precision: plan.matrix.precision(),
            readout_us: config.camera_at(0).readout_us,
            landing: session.camera.simulated.then_some(config.camera_at(0).landing),
            calibration_sha256,
            seeded_matrix,
            engine: session.engine.clone(),
            camera: used(&session.camera),
            mirror: used(&session.mirror),
            state: Default::default(),
            trip: None,
            changes: 0,
            recording: None,
            console: None,
            scheduling: session.scheduling().clone(),
            usage: Default::default(),
        };
        let meter = LatencyMeter::new(&config, options.duration.as_secs_f64(), session.engine.on_host_thread);
        Ok(Self { session, config, run, host, length, meter, checker, earlier, reports, samples })
    }

    pub fn handle(&self) -> Arc<LoopHandle> {
        self.session.handle.clone()
    }

    /// Runs to the end and writes the files. `on_progress` is called during the run with the time that is
    /// left, and `audience` is called once at the end.
    pub fn run(
        self,
        audience: impl FnOnce() -> Option<Audience>,
        mut on_progress: impl FnMut(&LoopHandle, Duration),
    ) -> Result<Report> {
        let Self {
            mut session,
            config,
            mut run,
            host,
            length,
            mut meter,
            mut checker,
            earlier,
            reports,
            mut samples,
        } = self;
        let (handle, started) = (session.handle.clone(), Instant::now());
        let (mut stalls, period_ns) = (session.take_stalls(), config.r#loop.period().as_nanos() as u64);
        let explainer = RefCell::new(StallExplainer::new(System::at("/"), stalls.threads.clone(), period_ns));
        let mut explain_stalls = || explainer.borrow_mut().add_stalls(stalls.take().collect(), clock::now_ns);
        let on_tick = |tick: &Tick| {
            run.changes = tick.changes;
            let misses_before = meter.tally.counts.misses();
            let Some(counted) = meter.add(tick) else { return };
            explainer.borrow_mut().add_turn(&counted, meter.tally.counts.misses() - misses_before);
            if let Some((draft, writer)) = &mut samples
                && let Err(error) = writer.append(&sample(&counted))
            {
                tracing::error!("{} is given up, and the run carries on: {error}", draft.path().display());
                samples = None;
            }
        };
        let summary = session.run(on_tick, |handle| {
            checker.collect(handle);
            explain_stalls();
            on_progress(handle, length.saturating_sub(started.elapsed()));
        })?;
        checker.collect(&handle);
        explain_stalls();

        let stalls = explainer.into_inner().finish();
        let run = Run {
            state: summary.status.state,
            trip: summary.first_trip,
            recording: summary.status.recording,
            console: audience(),
            usage: summary.usage,
            ..run
        };
        let mut report = compile(&meter, &config, checker.finish()?, run, host);
        report.stalls = Some(stalls);
        let (outcome, reasons) = verdict::judge(&report, &config.accept, summary.stopped, summary.unreported);
        report.verdict = outcome;
        report.reasons = reasons;
        report.baseline = earlier.map(|earlier| earlier.compare(&report));
        for ((draft, mut file), text) in
            reports.into_iter().zip([serde_json::to_string_pretty(&report)? + "\n", html::render(&report)])
        {
            file.write_all(text.as_bytes()).about(draft.path().display())?;
            draft.publish()?;
        }
        if let Some((draft, mut writer)) = samples {
            writer.checkpoint().about(draft.path().display())?;
            draft.publish()?;
        }
        Ok(report)
    }
}

/// Builds a report, except for its stalls, its verdict and its baseline.
fn compile(meter: &LatencyMeter, config: &Config, check: Check, run: Run, host: Host) -> Report {
    let frames = meter.tally.counts;
    let mut report = Report {
        format: FORMAT.into(),
        version: VERSION,
        verdict: AcceptanceVerdict::Invalid,
        reasons: Vec::new(),
        caveats: Vec::new(),
        criteria: Vec::new(),
        rate_hz: config.r#loop.rate_hz,
        deadline_us: config.r#loop.deadline_us,
        warm_up_frames: config.accept.warm_up_frames,
        duration_s: meter.duration_s,
        frames,
        misses_by: meter.misses_by,
        longest_miss_run: meter.longest_miss_run,
        miss_rate_bound: verdict::miss_rate_bound(frames.misses(), frames.offered),
        latency_us: Spread::of(&meter.tally.latency),
        interval_us: Spread::of(&meter.interval),
        stages_us: meter.stages(),
        source: meter.source(),
        worst: meter.worst(),
        periodic: meter.periodic(),
        takeovers: meter.tally.takeovers,
        stalls: None,
        check: Check { saturated_frames: meter.saturated_frames, ..check },
        histogram: meter.histogram(),
        timeline: meter.timeline(),
        baseline: None,
        run,
        host,
    };
    report.criteria = verdict::criteria(&report, &config.accept);
    report.caveats = verdict::caveats(&report);
    report
}
