//! The one pass over a recording's turns and its log.

use super::estimating::LastModel;
use super::findings::{Figures, Member, SignalSums, Sums};
use super::source::{AnalysedRecording, AnalysedRig};
use super::trace::Trace;
use crate::error::{About, Result};
use crate::realtime::{Fate, Mode, Trip};
use crate::spectrum::{Transform, Welch};
use crate::telemetry::event::{Event, EventKind};
use crate::telemetry::manifest::EVENTS;
use crate::telemetry::reader::SegmentTurn;
use crate::telemetry::row::Row;

pub struct Pass<'a> {
    sums: Sums,
    /// The spectra of the stretch that is being read, which is all closed or all not.
    spectra: [Welch<'a>; 2],
    trace: Trace,
    /// The last measured turn, and the number of frame periods since the first measured turn.
    last: Option<(Row, u64)>,
    first_trip: Option<Trip>,
}

impl<'a> Pass<'a> {
    pub fn new(rig: &AnalysedRig, transform: &'a Transform, threads: usize) -> Result<Self> {
        let welch = |channels| {
            Welch::new(transform, channels, threads).map_err(|error| error.help("choose a shorter --window"))
        };
        let spectra = [welch(rig.slopes)?, welch(rig.actuators)?];
        Ok(Self { sums: Sums::new(rig), spectra, trace: Trace::default(), last: None, first_trip: None })
    }

    /// Reads all of a recording. `check_interrupt` is called at each turn, and an error from it ends the
    /// pass.
    pub fn read(
        mut self,
        mut source: AnalysedRecording,
        number: usize,
        last_model: &LastModel,
        check_interrupt: impl Fn() -> Result<()>,
    ) -> Result<(Member, Sums)> {
        source.check_log()?;
        let mut estimating = source.estimating(last_model);
        let mut events = source.recording.events()?.peekable();
        for segment in 0..source.recording.manifest.segments.len() {
            let Some(mut turns) = source.turns(segment)? else { continue };
            while let Some(turn) = turns.next()? {
                let due =
                    |event: &Result<Event>| !event.as_ref().is_ok_and(|event| event.tick > turn.row.tick);
                while let Some(event) = events.next_if(due) {
                    self.apply_event(event?, &mut source)?;
                }
                self.add(&turn, &source.min, &source.max);
                if let Ok(estimating) = &mut estimating
                    && self.last.is_some_and(|(last, _)| last.tick == turn.row.tick)
                {
                    estimating.add(&turn, &source.config)?;
                }
                check_interrupt()?;
            }
        }
        events.try_for_each(|event| self.apply_event(event?, &mut source))?;
        let (manifest, rate_hz) = (&source.recording.manifest, source.rig.rate_hz);
        let duration_s = self.last.map_or(0.0, |(_, periods)| (periods as f64 + 1.0) / rate_hz);
        let first_trip = self.first_trip;
        let (trace, sums) = self.finish();
        let estimate_needs = estimating.as_ref().err().map(|error| error.message.clone());
        let estimate = estimating
            .map_or(Ok(None), |estimating| estimating.finish(&source.config, source.air_rate_hz()))?;
        let member = Member {
            number,
            path: source.recording.folder.display().to_string(),
            complete: manifest.complete,
            pixels: source.pixels,
            origin_unix_s: manifest.origin_unix_s,
            duration_s,
            first_trip,
            nominal_rate_hz: manifest.rate_hz,
            rate_hz,
            estimate_needs,
            figures: Figures { estimate, ..sums.figures(rate_hz) },
            trace,
        };
        Ok((member, sums))
    }

    fn apply_event(
        &mut self,
        Event { frame, kind, .. }: Event,
        source: &mut AnalysedRecording,
    ) -> Result<()> {
        let census = &mut self.sums.census;
        match kind {
            EventKind::Set { values, .. } => {
                let log = source.recording.folder.join(EVENTS);
                let changed = values.into_iter().try_for_each(|(key, value)| source.set(&key, value));
                changed.about(format_args!("{}, the change at frame {frame}", log.display()))?;
            }
            EventKind::Trip { reason } => {
                census.trips += 1;
                self.first_trip.get_or_insert(Trip { reason, frame });
            }
            EventKind::Gap { ticks, .. } => {
                census.gaps += 1;
                census.dropped = census.dropped.saturating_add(ticks);
            }
            EventKind::Switch { .. } | EventKind::Disturb { .. } | EventKind::Discarded => {}
        }
        Ok(())
    }

    /// Adds a turn to the totals. `min` and `max` are the mirror's range at that turn.
    pub fn add(
        &mut self,
        &SegmentTurn { row, slopes, flux, command, .. }: &SegmentTurn,
        min: &[f32],
        max: &[f32],
    ) {
        let census = &mut self.sums.census;
        census.skipped = census.skipped.saturating_add(row.skipped);
        let finite = |values: &[f32]| values.iter().fold(true, |all, value| all & value.is_finite());
        match row.fate {
            Fate::Measured if [slopes, flux, command].into_iter().all(finite) => census.frames += 1,
            Fate::Measured | Fate::Unanswered => {
                census.unmeasured += 1;
                return;
            }
            Fate::Torn => {
                census.torn += 1;
                return;
            }
            Fate::Silent | Fate::Blind | Fate::Waiting => return,
        }
        let periods = self.last.map_or(0, |(last, periods)| {
            if (row.tick, row.frame, row.skipped) != (last.tick + 1, last.frame + 1, 0) {
                census.breaks += 1;
                self.spectra.iter_mut().for_each(Welch::restart);
            }
            // Time advances by at least one period, even if a camera restarts its frame ids.
            periods.saturating_add(row.frame.saturating_sub(last.frame).max(1))
        });
        if self.last.is_some_and(|(last, _)| (last.mode == Mode::Closed) != (row.mode == Mode::Closed)) {
            self.end_stretch();
        }
        self.last = Some((row, periods));
        let mean_square =
            slopes.iter().map(|&slope| f64::from(slope).powi(2)).sum::<f64>() / slopes.len() as f64;
        let signals = self.sums_in(row.mode);
        signals.frames += 1;
        signals.squares += mean_square;
        self.trace.add(periods, mean_square);
        self.spectra.iter_mut().zip([slopes, command]).for_each(|(welch, values)| welch.add(values));
        self.sums.flux.iter_mut().zip(flux).for_each(|(sum, &flux)| *sum += f64::from(flux));
        for (([low, high], sent), (min, max)) in
            self.sums.at_limit.iter_mut().zip(command).zip(min.iter().zip(max))
        {
            *low += u64::from(sent <= min);
            *high += u64::from((sent >= max) & (sent > min));
        }
        if let Some((start_ns, sent_ns)) = row.start_ns.zip(row.sent_ns) {
            self.sums.latencies.add(sent_ns.saturating_sub(start_ns));
        }
    }

    fn sums_in(&mut self, mode: Mode) -> &mut SignalSums {
        if mode == Mode::Closed { &mut self.sums.closed } else { &mut self.sums.open }
    }

    /// Adds the spectra so far to those of the last frame's mode. No window spans two stretches.
    fn end_stretch(&mut self) {
        let Some((last, _)) = self.last else { return };
        for signal in 0..self.spectra.len() {
            let spectrum = self.spectra[signal].take();
            self.spectra[signal].restart();
            self.sums_in(last.mode).spectra[signal].merge(&spectrum);
        }
    }

    pub fn finish(mut self) -> (Trace, Sums) {
        self.end_stretch();
        (self.trace, self.sums)
    }
}
