//! The page `analysis.html`. Its size hardly grows with the number of recordings, because the details are
//! left to the FITS tables.

use super::findings::{Analysis, FrameCensus, Group, Member, SIGNALS};
use super::trace;
use crate::page::{Axis, Chart, Colour, Html, Map, Series, Table, grouped, significant};
use crate::sorting::Sort;
use crate::spectrum::Spectrum;
use crate::spectrum::lines::VibrationLine;
use crate::telemetry::estimate::Estimate;

/// In a group of up to this many recordings, each has a curve of its own.
const MOST_CURVES: usize = 5;
/// The most rows that a list or a table of recordings shows.
const MOST_ROWS: usize = 20;
/// The number of vibration lines that are marked and listed for each spectrum.
const LINES: usize = 5;

fn number(value: impl Into<Option<f64>>) -> String {
    significant(value.into().unwrap_or(f64::NAN), 3)
}

pub fn page(analysis: &Analysis) -> String {
    let title = match &analysis.groups[..] {
        [Group { members, .. }] if members.len() == 1 => format!("Analysis of {}", members[0].path),
        _ => format!("Analysis of {} recordings", grouped(analysis.recordings as u64)),
    };
    let mut html = Html::default();
    html.title(&title);
    if !analysis.notes.is_empty() {
        html.fields(analysis.notes.iter().map(|note| ("note", note)));
    }
    if !analysis.failures.is_empty() {
        html.section(format!("Left out: {}", analysis.failures.len()), |html| {
            html.list(analysis.failures.iter().take(MOST_ROWS).map(|failure| &failure.error.message));
            if analysis.failures.len() > MOST_ROWS {
                html.note(format!("These are the first {MOST_ROWS}. The command's output lists them all."));
            }
        });
    }
    for (group, number) in analysis.groups.iter().zip(1..) {
        let name = |part| {
            if analysis.groups.len() > 1 { format!("Group {number}: {part}") } else { String::from(part) }
        };
        html.section(name("Summary"), |html| summary(html, group));
        html.section(name("Residual"), |html| residual(html, group));
        html.section(name("Spectra and vibration"), |html| spectra(html, group, analysis.window));
        html.section(name("Saturation and flux"), |html| maps(html, group));
        html.section(name("Latency"), |html| latency(html, group));
        if group.members.len() > 1 {
            html.section(name("Recordings"), |html| members(html, group));
        }
    }
    html.page(title)
}

fn summary(html: &mut Html, Group { rig, figures, members, .. }: &Group) {
    let FrameCensus { frames, skipped, torn, unmeasured, gaps, dropped, breaks, trips } = figures.census;
    let [frames, skipped, torn, unmeasured, gaps, dropped, breaks, trips] =
        [frames, skipped, torn, unmeasured, gaps, dropped, breaks, trips].map(grouped);
    let duration_s: f64 = members.iter().map(|member| member.duration_s).sum();
    let first_trip =
        members.iter().find_map(|member| Some(format!("; {} {}", member.path, member.first_trip?)));
    html.fields(
        [
            ("rig", rig.to_string()),
            (
                "recordings",
                format!("{}, lasting {} s in all", grouped(members.len() as u64), number(duration_s)),
            ),
            ("frames", format!("{frames} measured, {skipped} skipped, {torn} torn, {unmeasured} unmeasured")),
            ("breaks", format!("{breaks} in the measured frames; recorder gaps: {gaps} ({dropped} turns)")),
            ("trips", trips + &first_trip.unwrap_or_default()),
            ("residual", format!("{} {} rms", number(figures.residual_rms), rig.slope_unit())),
        ]
        .into_iter()
        .chain(figures.open_line(rig))
        .chain(figures.estimate.iter().flat_map(Estimate::lines)),
    );
}

/// Makes a series with a point for each value of each recording, against the recording's number.
fn by_member<V: IntoIterator<Item = f64>>(
    name: &str,
    group: &Group,
    values: impl Fn(&Member) -> V,
) -> Series {
    let points = |member: &Member| std::iter::repeat(member.number as f64).zip(values(member));
    Series::points(name, group.members.iter().flat_map(points))
}

fn residual(html: &mut Html, group: &Group) {
    let rate_hz = group.rig.rate_hz;
    let label = format!("rms slope ({})", group.rig.slope_unit());
    // Among many recordings, one that diverged would flatten the rest on a linear axis.
    let rms = || {
        if group.members.len() > MOST_CURVES {
            Axis::log(&label)
        } else {
            Axis::linear(&label).including(0.0)
        }
    };
    let chart = Chart::new("Residual against time", Axis::linear("time since the first frame (s)"), rms());
    let curve = |name: &str, member: &Member, value: fn(trace::TracePoint) -> f64| {
        Series::line(name, member.trace.points(rate_hz).map(|point| (point.time_s, value(point))))
    };
    html.chart(&match &group.members[..] {
        [only] => chart
            .with(curve("worst frame", only, |point| point.peak).colour(Colour::Grey))
            .with(curve("rms over each bin of time", only, |point| point.rms).colour(Colour::Blue)),
        few if few.len() <= MOST_CURVES => {
            few.iter().fold(chart, |chart, member| chart.with(curve(&member.path, member, |point| point.rms)))
        }
        many => {
            let spread = trace::spread(many.iter().map(|member| &member.trace), rate_hz);
            let ranks = [
                ("the highest recording", 2, Colour::Orange),
                ("the lowest", 0, Colour::Grey),
                ("the median", 1, Colour::Blue),
            ];
            ranks.into_iter().fold(chart, |chart, (name, rank, colour)| {
                chart.with(
                    Series::line(name, spread.iter().map(|(time_s, rms)| (*time_s, rms[rank])))
                        .colour(colour),
                )
            })
        }
    });
    if group.members.len() > MOST_CURVES {
        let points = by_member("", group, |member| member.figures.residual_rms);
        html.chart(&Chart::new("Residual of each recording", Axis::linear("recording"), rms()).with(points));
    }
}

fn spectra(html: &mut Html, group: &Group, window: usize) {
    let Group { rig, figures, sums, members } = group;
    if figures.windows == 0 {
        html.paragraph(format!(
            "There is no spectrum, for want of {window} frames in a row. Try a shorter --window."
        ));
        return;
    }
    let signals = [
        ("slopes", rig.slope_unit(), &figures.slope_lines),
        ("commands", "command units", &figures.command_lines),
    ];
    let mut table = Table::new(["line in the", "frequency (Hz)", "times the floor", "rms"]);
    for ((signal, unit, lines), spectrum) in signals.into_iter().zip(&sums.main().spectra) {
        let curve = |name: &str, spectrum: &Spectrum| {
            // The two end bins are half as wide as the rest, and would look like a fall.
            let bins = spectrum.density(rig.rate_hz).into_iter().take(window / 2).skip(1);
            Series::line(name, bins.map(|[hz, density]| (hz, density)))
        };
        let (x, y) = (Axis::log("frequency (Hz)"), Axis::log(format!("power ({unit}²/Hz)")));
        let mut chart = Chart::new(format!("Spectrum of the {signal}"), x, y);
        chart = match sums.open_too().filter(|open| signal == SIGNALS[0] && open.spectra[0].windows > 0) {
            Some(open) => chart
                .with(curve("closed", spectrum))
                .with(curve("not closed", &open.spectra[0]).colour(Colour::Grey)),
            None => chart.with(curve("", spectrum)),
        };
        for &VibrationLine { frequency_hz, strength, rms } in lines.iter().take(LINES) {
            let hz = format!("{frequency_hz:.1}");
            chart = chart.vertical(frequency_hz, format!("{hz} Hz"));
            table.row([signal.into(), hz, number(strength), format!("{} {unit}", number(rms))]);
        }
        html.chart(&chart);
    }
    html.note(format!(
        "The mean over channels and over {} Hann windows of {window} frames, in bins of {} Hz.",
        grouped(figures.windows),
        number(rig.rate_hz / window as f64)
    ));
    match figures.lines().count() {
        0 => html.paragraph("No vibration line stands over the floor of these spectra."),
        _ => html.table(&table),
    };
    if members.len() > MOST_CURVES && members.iter().any(|member| member.figures.lines().next().is_some()) {
        html.columns(|html| {
            SIGNALS.iter().for_each(|signal| _ = html.chart(&lines_by_member(group, signal)))
        });
    }
}

/// Charts the lines of each recording, since a vibration in a few recordings can be lost in the mean of them
/// all.
fn lines_by_member(group: &Group, signal: &str) -> Chart {
    let points = by_member("", group, |member| {
        let lines = member.figures.lines().filter(|&(found_in, _)| found_in == signal);
        lines.take(LINES).map(|(_, line)| line.frequency_hz).collect::<Vec<_>>()
    });
    let x =
        group.members.iter().fold(Axis::linear("recording"), |x, member| x.including(member.number as f64));
    let y = Axis::linear("frequency (Hz)").including(0.0);
    Chart::new(format!("Lines in each recording's {signal}"), x, y).with(points).half()
}

fn maps(html: &mut Html, Group { rig, sums, .. }: &Group) {
    let percent = || sums.saturation().map(|[low, high]| 100.0 * (low + high));
    let saturation =
        rig.actuator_places().into_iter().zip(percent()).map(|([x, y], percent)| (x, y, percent));
    let flux = rig.sites.iter().zip(sums.mean_flux()).map(|(&[x, y], flux)| (x, y, flux));
    html.columns(|html| {
        html.map(&Map::new(
            "Time at a limit, by actuator",
            Axis::linear("frames (%)").including(0.0),
            saturation,
        ));
        html.map(&Map::new("Mean flux, by site", Axis::linear("flux (counts)").including(0.0), flux));
    });
    let worst =
        percent().enumerate().filter(|&(_, percent)| percent > 0.0).max_by(|a, b| a.1.total_cmp(&b.1));
    let worst =
        worst.map_or("No actuator reached mirror.min or mirror.max.".into(), |(actuator, percent)| {
            format!("Actuator {actuator} was at a limit longest: {}% of the frames.", number(percent))
        });
    let grid = if rig.positions.is_none() {
        " Without mirror.positions, the actuators fill rows by index."
    } else {
        ""
    };
    html.note(format!("{worst} Both maps have x to the right and y up.{grid}"));
}

fn latency(html: &mut Html, group: &Group) {
    let Some(percentiles) = group.figures.latency_us else {
        html.paragraph("No command was sent.");
        return;
    };
    let bars = group
        .sums
        .latencies
        .bars(super::BINS_PER_DECADE)
        .into_iter()
        .map(|bar| (bar.from_us, bar.to_us, bar.frames as f64));
    let us = || Axis::log("latency (µs)");
    html.chart(
        &Chart::new("From the frame to its command", us(), Axis::log("frames").including(0.5))
            .with(Series::bars("", bars))
            .vertical(percentiles.p50, "p50")
            .vertical(percentiles.p99, "p99")
            .vertical(percentiles.p999, "p99.9"),
    );
    let [p50, p99, p999, max] =
        [percentiles.p50, percentiles.p99, percentiles.p999, percentiles.max].map(number);
    html.note(format!("p50 is {p50} µs, p99 {p99} µs and p99.9 {p999} µs. The longest is {max} µs."));
    if group.members.len() > MOST_CURVES {
        html.chart(
            &Chart::new("Latency of each recording", Axis::linear("recording"), us())
                .with(by_member("p50", group, |member| member.figures.latency_us.map(|us| us.p50)))
                .with(by_member("p99", group, |member| member.figures.latency_us.map(|us| us.p99))),
        );
    }
}

fn members(html: &mut Html, group: &Group) {
    let mut shown: Vec<_> = group.members.iter().collect();
    if shown.len() > MOST_ROWS {
        let rank = |member: &Member| {
            (member.figures.census.trips > 0, member.figures.residual_rms.map(f64::to_bits))
        };
        shown.order_by_key(|member| std::cmp::Reverse(rank(member)));
        shown.truncate(MOST_ROWS);
        html.note(format!(
            "The worst {MOST_ROWS}: those that tripped, then by residual. recordings.fits has them all."
        ));
    }
    let residual = format!("residual ({})", group.rig.slope_unit());
    let header =
        ["recording", "frames", "breaks", "trips", &residual, "at a limit (%)", "p99 (µs)", "top line (Hz)"];
    let mut table = Table::new(header);
    for Member { number: place, path, figures, .. } in shown {
        let FrameCensus { frames, breaks, trips, .. } = figures.census;
        let values = [
            figures.residual_rms,
            figures.saturation.map(|part| 100.0 * part),
            figures.latency_us.map(|us| us.p99),
            figures.lines().next().map(|(_, line)| line.frequency_hz),
        ];
        let cells = [format!("{place}. {path}")].into_iter().chain([frames, breaks, trips].map(grouped));
        table.styled_row(if trips > 0 { "bad" } else { "" }, cells.chain(values.map(number)));
    }
    html.table(&table);
}
