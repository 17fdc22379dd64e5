//! The columns of each FITS table. docs/analysis.md says what they mean.

use super::findings::{Analysis, Figures, FrameCensus, Group, Member};
use crate::formats::Table;

type Fill = fn(Table, &Analysis) -> Table;

/// Each table's name, and the function that fills it.
pub const ALL: [(&str, Fill); 8] = [
    ("groups", groups),
    ("recordings", recordings),
    ("residual", residual),
    ("spectra", spectra),
    ("lines", lines),
    ("saturation", saturation),
    ("flux", flux),
    ("latency", latency),
];

/// Collects the rows of every group. Returns the table with a `GROUP` column added for those rows, and the
/// rows.
fn by_group<'a, R: IntoIterator>(
    table: Table,
    analysis: &'a Analysis,
    rows: impl Fn(&'a Group) -> R,
) -> (Table, Vec<R::Item>) {
    let groups = analysis.groups.iter().zip(1..);
    let (numbers, rows): (Vec<u64>, _) =
        groups.flat_map(|(group, number)| rows(group).into_iter().map(move |row| (number, row))).unzip();
    (table.integers("GROUP", numbers), rows)
}

fn figures(table: Table, rows: &[&Figures]) -> Table {
    let counted = FrameCensus::NAMES.into_iter().enumerate();
    let table = counted.fold(table, |table, (at, name)| {
        table.integers(name, rows.iter().map(|row| row.census.counts()[at]))
    });
    let real =
        |value: fn(&Figures) -> Option<f64>| rows.iter().map(move |row| value(row).unwrap_or(f64::NAN));
    table
        .integers("WINDOWS", rows.iter().map(|row| row.windows))
        .reals("RESIDUAL", "", real(|row| row.residual_rms))
        .reals("SATURATION", "", real(|row| row.saturation))
        .reals("LATENCY_P50", "us", real(|row| Some(row.latency_us?.p50)))
        .reals("LATENCY_P99", "us", real(|row| Some(row.latency_us?.p99)))
        .reals("LATENCY_P999", "us", real(|row| Some(row.latency_us?.p999)))
        .reals("LATENCY_MAX", "us", real(|row| Some(row.latency_us?.max)))
        .integers("CLOSED_FRAMES", rows.iter().map(|row| row.closed_frames))
        .reals("OPEN_RESIDUAL", "", real(|row| row.open.as_ref()?.residual_rms))
        .reals("R0", "m", real(|row| Some(row.estimate.as_ref()?.r0_m)))
        .reals("TAU0", "ms", real(|row| row.estimate.as_ref()?.tau0_ms))
        .reals("WAVEFRONT", "nm", real(|row| Some(row.estimate.as_ref()?.residual_nm)))
        .reals("STREHL", "", real(|row| Some(row.estimate.as_ref()?.strehl_estimate)))
}

fn groups(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| [group]);
    let table = table
        .integers("RECORDINGS", rows.iter().map(|group| group.members.len() as u64))
        .reals("RATE", "Hz", rows.iter().map(|group| group.rig.rate_hz))
        .integers("SLOPES", rows.iter().map(|group| group.rig.slopes as u64))
        .integers("ACTUATORS", rows.iter().map(|group| group.rig.actuators as u64))
        .texts("CAMERA", rows.iter().map(|group| &group.rig.camera))
        .texts("MIRROR", rows.iter().map(|group| &group.rig.mirror))
        .texts("SLOPE_UNIT", rows.iter().map(|group| group.rig.slope_unit()))
        .integers("WINDOW", rows.iter().map(|_| analysis.window as u64));
    figures(table, &rows.iter().map(|group| &group.figures).collect::<Vec<_>>())
}

fn recordings(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| &group.members);
    let table = table
        .integers("RECORDING", rows.iter().map(|member| member.number as u64))
        .texts("PATH", rows.iter().map(|member| &member.path))
        .flags("COMPLETE", rows.iter().map(|member| member.complete))
        .flags("PIXELS", rows.iter().map(|member| member.pixels))
        .reals("ORIGIN", "s", rows.iter().map(|member| member.origin_unix_s))
        .reals("DURATION", "s", rows.iter().map(|member| member.duration_s));
    figures(table, &rows.iter().map(|member| &member.figures).collect::<Vec<_>>())
}

fn residual<'a>(table: Table, analysis: &'a Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| {
        let points =
            |member: &'a Member| member.trace.points(group.rig.rate_hz).map(|point| (member.number, point));
        group.members.iter().flat_map(points).filter(|(_, point)| point.frames > 0)
    });
    table
        .integers("RECORDING", rows.iter().map(|&(number, _)| number as u64))
        .reals("TIME", "s", rows.iter().map(|(_, point)| point.time_s))
        .integers("FRAMES", rows.iter().map(|(_, point)| point.frames))
        .reals("RMS", "", rows.iter().map(|(_, point)| point.rms))
        .reals("PEAK", "", rows.iter().map(|(_, point)| point.peak))
}

fn spectra(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| {
        let [slopes, commands] =
            group.sums.main().spectra.each_ref().map(|spectrum| spectrum.density(group.rig.rate_hz));
        let open =
            group.sums.open_too().map(|open| open.spectra[0].density(group.rig.rate_hz)).unwrap_or_default();
        let open = open.into_iter().map(|[_, density]| density).chain(std::iter::repeat(f64::NAN));
        slopes.into_iter().zip(commands).zip(open)
    });
    let (rows, open): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    table
        .reals("FREQUENCY", "Hz", rows.iter().map(|&([hz, _], _)| hz))
        .reals("SLOPES", "Hz-1", rows.iter().map(|&([_, density], _)| density))
        .reals("COMMANDS", "Hz-1", rows.iter().map(|&(_, [_, density])| density))
        .reals("OPEN_SLOPES", "Hz-1", open)
}

fn lines(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| {
        let members = group.members.iter().map(|member| (member.number, &member.figures));
        let all = [(0, &group.figures)].into_iter().chain(members);
        all.flat_map(|(number, figures)| figures.lines().map(move |(signal, line)| (number, signal, line)))
    });
    table
        .integers("RECORDING", rows.iter().map(|&(number, ..)| number as u64))
        .texts("SIGNAL", rows.iter().map(|(_, signal, _)| signal))
        .reals("FREQUENCY", "Hz", rows.iter().map(|(.., line)| line.frequency_hz))
        .reals("STRENGTH", "", rows.iter().map(|(.., line)| line.strength))
        .reals("RMS", "", rows.iter().map(|(.., line)| line.rms))
}

fn saturation(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| {
        (0..).zip(group.rig.actuator_places()).zip(group.sums.saturation())
    });
    table
        .integers("ACTUATOR", rows.iter().map(|&((actuator, _), _)| actuator))
        .reals("X", "", rows.iter().map(|&((_, [x, _]), _)| x))
        .reals("Y", "", rows.iter().map(|&((_, [_, y]), _)| y))
        .reals("AT_MIN", "", rows.iter().map(|&(_, [low, _])| low))
        .reals("AT_MAX", "", rows.iter().map(|&(_, [_, high])| high))
}

fn flux(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) =
        by_group(table, analysis, |group| (0..).zip(&group.rig.sites).zip(group.sums.mean_flux()));
    table
        .integers("SITE", rows.iter().map(|&((site, _), _)| site))
        .reals("X", "pixel", rows.iter().map(|&((_, &[x, _]), _)| x))
        .reals("Y", "pixel", rows.iter().map(|&((_, &[_, y]), _)| y))
        .reals("FLUX", "count", rows.iter().map(|&(_, flux)| flux))
}

fn latency(table: Table, analysis: &Analysis) -> Table {
    let (table, rows) = by_group(table, analysis, |group| group.sums.latencies.bars(super::BINS_PER_DECADE));
    table
        .reals("FROM", "us", rows.iter().map(|bar| bar.from_us))
        .reals("TO", "us", rows.iter().map(|bar| bar.to_us))
        .integers("FRAMES", rows.iter().map(|bar| bar.frames))
}
