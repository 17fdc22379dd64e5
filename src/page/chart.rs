//! Draws series of points against two axes, as inline SVG.

use std::fmt::Write;

use super::axis::{Axis, FittedAxis};
use super::svg::{drawing, label, text_width, vertical_label};

const LINE_HEIGHT: f64 = 15.0;

/// Colours that colour-blind readers can tell apart. Series that are given no colour take them in this
/// order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    Blue,
    Orange,
    Green,
    Purple,
    Grey,
    Red,
}

impl Colour {
    const ALL: [Self; 6] = [Self::Blue, Self::Orange, Self::Green, Self::Purple, Self::Grey, Self::Red];

    fn code(self) -> &'static str {
        ["#0b62a4", "#e08a00", "#009e73", "#a8569c", "#8a939f", "#c62f1e"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SeriesStyle {
    Line,
    Bars,
    Points,
}

/// A named series of points (x, y). NaN stands for a missing value. A series with an empty name is not in
/// the legend.
#[derive(Clone, Debug)]
pub struct Series {
    name: String,
    style: SeriesStyle,
    points: Vec<(f64, f64)>,
    colour: Option<Colour>,
}

impl Series {
    /// A line through the points, with a gap wherever a point cannot be drawn. A point between two gaps
    /// shows as a dot.
    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self {
            name: name.into(),
            style: SeriesStyle::Line,
            points: points.into_iter().collect(),
            colour: None,
        }
    }

    pub fn points(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { style: SeriesStyle::Points, ..Self::line(name, points) }
    }

    /// A line that is level across each bin. A bin is (from x, to x, y).
    pub fn steps(name: impl Into<String>, bins: impl IntoIterator<Item = (f64, f64, f64)>) -> Self {
        Self::line(name, bins.into_iter().flat_map(|(from, to, y)| [(from, y), (to, y)]))
    }

    /// A bar for each bin, which is (from x, to x, y). The bars stand on zero, or on the bottom of a log
    /// axis.
    pub fn bars(name: impl Into<String>, bins: impl IntoIterator<Item = (f64, f64, f64)>) -> Self {
        Self { style: SeriesStyle::Bars, ..Self::steps(name, bins) }
    }

    pub fn colour(self, colour: Colour) -> Self {
        Self { colour: Some(colour), ..self }
    }

    fn draw(&self, svg: &mut String, colour: &str, x: &FittedAxis, y: &FittedAxis, bottom: f64) {
        let places: Vec<_> = self.points.iter().map(|point| x.place(point.0).zip(y.place(point.1))).collect();
        let (mut bars, mut lines, mut dots) = (String::new(), String::new(), String::new());
        if self.style == SeriesStyle::Bars {
            let base = y.place(0.0).unwrap_or(bottom);
            for ((from, top), (to, _)) in places.chunks_exact(2).filter_map(|ends| ends[0].zip(ends[1])) {
                // A bar is at least one pixel wide, so that it is visible however narrow its bin is.
                _ = write!(bars, "M{from:.1} {base:.1}V{top:.1}H{:.1}V{base:.1}z", to.max(from + 1.0));
            }
        } else {
            for run in places.split(Option::is_none) {
                for (index, (x, y)) in run.iter().flatten().enumerate() {
                    _ = match self.style == SeriesStyle::Points || run.len() == 1 {
                        true => write!(dots, "M{x:.1} {y:.1}h0"),
                        false => write!(lines, "{}{x:.1} {y:.1}", if index == 0 { 'M' } else { 'L' }),
                    };
                }
            }
        }
        let dot = if self.style == SeriesStyle::Points { "points" } else { "lone" };
        for (class, paint, path) in [("bars", "fill", bars), ("line", "stroke", lines), (dot, "stroke", dots)]
        {
            if !path.is_empty() {
                _ = writeln!(svg, r#"<path class="{class}" {paint}="{colour}" d="{path}"/>"#);
            }
        }
    }
}

/// A chart whose axes cover all its data and all its markers.
#[derive(Clone, Debug)]
pub struct Chart {
    pub(super) title: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
    verticals: Vec<(f64, String)>,
    horizontals: Vec<(f64, String)>,
    is_half: bool,
}

impl Chart {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        let (series, verticals, horizontals) = Default::default();
        Self { title: title.into(), x, y, series, verticals, horizontals, is_half: false }
    }

    /// Adds a series. Later series are drawn over earlier ones.
    pub fn with(mut self, series: Series) -> Self {
        self.series.push(series);
        self
    }

    pub fn vertical(mut self, x: f64, label: impl Into<String>) -> Self {
        self.verticals.push((x, label.into()));
        self
    }

    pub fn horizontal(mut self, y: f64, label: impl Into<String>) -> Self {
        self.horizontals.push((y, label.into()));
        self
    }

    /// Sizes the chart for half the page's width, with lettering of the same size.
    pub fn half(self) -> Self {
        Self { is_half: true, ..self }
    }

    fn coloured(&self) -> impl Iterator<Item = (&Series, &'static str)> {
        let colours = Colour::ALL.into_iter().cycle();
        self.series.iter().zip(colours).map(|(series, next)| (series, series.colour.unwrap_or(next).code()))
    }

    /// Draws the legend in as many rows as it takes, and returns the y at which it ends.
    fn legend(&self, svg: &mut String, width: f64) -> f64 {
        let (mut x, mut y) = (width, 0.0);
        for (series, colour) in self.coloured().filter(|(series, _)| !series.name.is_empty()) {
            let length = 32.0 + text_width(&series.name);
            if x + length > width {
                x = 2.0;
                y += LINE_HEIGHT;
            }
            let (class, paint, path) = match series.style {
                SeriesStyle::Line => ("line", "stroke", "h14"),
                SeriesStyle::Points => ("points", "stroke", "m7 0h0"),
                SeriesStyle::Bars => ("bars", "fill", "m0 -4h14v8h-14z"),
            };
            _ = writeln!(
                svg,
                r#"<path class="key {class}" {paint}="{colour}" d="M{x:.1} {}{path}"/>"#,
                y - 4.0
            );
            label(svg, (x + 19.0, y), "start", &series.name);
            x += length;
        }
        y
    }

    pub(super) fn svg(&self) -> String {
        let (width, plot_height) = if self.is_half { (360.0, 170.0) } else { (740.0, 190.0) };
        let mut svg = String::new();
        let top = self.legend(&mut svg, width) + 8.0;
        let (bottom, right) = (top + plot_height, width - 14.0);

        // A point whose y is missing still extends the x axis, so that a gap at either end is visible.
        let points =
            || self.series.iter().flat_map(|series| &series.points).filter(|p| self.x.level(p.0).is_some());
        let has_bars = self.series.iter().any(|series| series.style == SeriesStyle::Bars);
        let ys = points().map(|point| point.1).chain(self.horizontals.iter().map(|marker| marker.0));
        let y = self.y.fit(ys.chain(has_bars.then_some(0.0)), 0.08, bottom, top);
        let y_ticks = y.ticks(7);
        let left = 24.0 + y_ticks.iter().map(|tick| text_width(&tick.1)).fold(20.0, f64::max);
        let xs = points().map(|point| point.0).chain(self.verticals.iter().map(|marker| marker.0));
        let x = self.x.fit(xs, 0.02, left, right);

        let is_empty = !points().any(|point| self.y.level(point.1).is_some());
        let mut grid = String::new();
        let mut free_from = 0.0;
        for (at, text) in x.ticks(if self.is_half { 6 } else { 10 }).iter().filter(|_| !is_empty) {
            _ = write!(grid, "M{at:.1} {top}V{bottom}");
            let reach = text_width(text) / 2.0;
            if at - reach >= free_from {
                label(&mut svg, (at.min(width - reach), bottom + 14.0), "middle", text);
                free_from = at + reach + 4.0;
            }
        }
        for (at, text) in y_ticks.iter().filter(|_| !is_empty) {
            _ = write!(grid, "M{left:.1} {at:.1}H{right}");
            label(&mut svg, (left - 5.0, at + 4.0), "end", text);
        }
        _ = writeln!(svg, r#"<path class="grid" d="{grid}"/>"#);
        _ = writeln!(svg, r#"<path class="frame" d="M{left:.1} {top}H{right}V{bottom}H{left:.1}z"/>"#);
        let centre = ((left + right) / 2.0, (top + bottom) / 2.0);
        label(&mut svg, (centre.0, bottom + 30.0), "middle", &self.x.label);
        vertical_label(&mut svg, (11.0, centre.1), &self.y.label);
        if is_empty {
            label(&mut svg, centre, "middle", "no data");
        } else {
            self.coloured().for_each(|(series, colour)| series.draw(&mut svg, colour, &x, &y, bottom));
            self.markers(&mut svg, &x, &y, [left, right, top, bottom]);
        }
        drawing(&self.title, self.is_half, (width, bottom + 36.0), &svg)
    }

    fn markers(
        &self,
        svg: &mut String,
        x: &FittedAxis,
        y: &FittedAxis,
        [left, right, top, bottom]: [f64; 4],
    ) {
        let mut mark = |path: String, at, anchor, text| {
            _ = write!(svg, r#"<path class="marker" d="{path}"/><g class="over">"#);
            label(svg, at, anchor, text);
            svg.push_str("</g>");
        };
        for (index, (value, text)) in self.verticals.iter().enumerate() {
            let Some(at) = x.place(*value) else { continue };
            let (shift, anchor) = if at > (left + right) / 2.0 { (-5.0, "end") } else { (5.0, "start") };
            let line = top + LINE_HEIGHT * (index % 8 + 1) as f64;
            mark(format!("M{at:.1} {top}V{bottom}"), (at + shift, line), anchor, text);
        }
        for (value, text) in &self.horizontals {
            let Some(at) = y.place(*value) else { continue };
            let line = if at < top + 12.0 { at + 13.0 } else { at - 4.0 };
            mark(format!("M{left:.1} {at:.1}H{right}"), (right - 5.0, line), "end", text);
        }
    }
}
