use proptest::prelude::*;

use super::*;

fn labels(axis: Axis, values: &[f64]) -> Vec<String> {
    axis.fit(values.iter().copied(), 0.0, 0.0, 100.0).ticks(6).into_iter().map(|tick| tick.1).collect()
}

/// Returns the `d` attribute of each path of this class.
fn paths<'a>(svg: &'a str, class: &str) -> Vec<&'a str> {
    let start = format!("<path class=\"{class}\"");
    svg.split(&start)
        .skip(1)
        .map(|rest| rest.split(" d=\"").nth(1).unwrap().split('"').next().unwrap())
        .collect()
}

#[test]
fn numbers_are_grouped_rounded_and_given_superscript_exponents() {
    assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
    let values = [0.0, -0.25, 1500.4, 0.99999, 3e-7, 1e6, 2.5e10, f64::NAN];
    let texts = ["0", "−0.25", "1,500", "1", "3×10⁻⁷", "10⁶", "2.5×10¹⁰", "–"];
    assert_eq!(values.map(|value| significant(value, 3)), texts);
}

#[test]
fn ticks_are_round_numbers_inside_the_data() {
    assert_eq!(labels(Axis::linear(""), &[-0.13, 0.3]), ["−0.1", "0", "0.1", "0.2", "0.3"]);
    assert_eq!(labels(Axis::log(""), &[8.0, 300.0]), ["10", "20", "50", "100", "200"]);
    assert_eq!(labels(Axis::log(""), &[0.0, 1e-8, 1.0]), ["10⁻⁸", "10⁻⁶", "10⁻⁴", "0.01", "1"]);
    assert_eq!(labels(Axis::log(""), &[21.0, 45.0]), ["25", "30", "35", "40", "45"]);
}

#[test]
fn constant_data_lies_in_the_middle() {
    for axis in [Axis::linear(""), Axis::log("")] {
        let place = axis.fit([7.0, 7.0].into_iter(), 0.05, 0.0, 100.0).place(7.0).unwrap();
        assert!((place - 50.0).abs() < 1e-9);
    }
}

#[test]
fn line_breaks_at_what_cannot_be_drawn() {
    let ys = [1.0, 2.0, f64::NAN, 3.0, 0.0, 4.0, 5.0, 6.0, f64::INFINITY];
    let points = ys.into_iter().enumerate().map(|(x, y)| (x as f64, y));
    let svg = Chart::new("", Axis::linear(""), Axis::log("")).with(Series::line("", points)).svg();
    assert_eq!(paths(&svg, "line")[0].replace(|c: char| !c.is_alphabetic(), ""), "MLMLL");
    assert_eq!(paths(&svg, "lone")[0].matches('M').count(), 1);
}

#[test]
fn plots_without_data_say_so() {
    let chart = Chart::new("", Axis::log(""), Axis::log("")).with(Series::bars("", [(1.0, 2.0, 0.0)]));
    assert!(chart.svg().contains("no data") && Map::new("", Axis::linear(""), []).svg().contains("no data"));
}

#[test]
fn map_runs_from_dark_to_light_with_y_up() {
    let svg = Map::new("", Axis::linear(""), [(0.0, 0.0, 1.0), (1.0, 1.0, 2.0), (0.0, 1.0, f64::NAN)]).svg();
    for square in
        [r##"#440154" d="M0.00 136.00"##, r##"#fde725" d="M128.00 8.00"##, r##"#d5d9de" d="M0.00 8.00"##]
    {
        assert!(svg.contains(square), "{square}");
    }
}

#[test]
fn map_says_when_it_leaves_squares_out() {
    let map = Map::new(
        "flux",
        Axis::linear(""),
        (0..70_000).map(|i| (f64::from(i % 256), f64::from(i / 256), 1.0)),
    );
    assert_eq!(map.title, "flux (the first 65,536)");
    assert_eq!(paths(&map.svg(), "squares").concat().matches('M').count(), 65_536);
}

#[test]
fn text_never_becomes_markup() {
    let text = "<x a='1' b=\"2\">&\0";
    let chart = Chart::new(text, Axis::linear(text), Axis::log(text)).with(Series::line(text, [(1.0, 1.0)]));
    let mut html = Html::default();
    html.title(text)
        .paragraph(text)
        .list([text])
        .fields([(text, text)])
        .table(Table::new([text]).row([text]));
    html.chart(&chart.vertical(1.0, text).horizontal(1.0, text));
    let page = html.map(&Map::new(text, Axis::linear(text), [(0.0, 0.0, 0.0)])).page(text);
    assert!(!page.contains("<x"));
    assert_eq!(page.matches("&lt;x a=&#39;1&#39; b=&quot;2&quot;&gt;&amp;\u{fffd}").count(), 18);
}

proptest! {
    #[test]
    fn any_numbers_draw_at_finite_places(
        values in prop::collection::vec([prop::num::f64::ANY; 3], 0..5),
        is_log in any::<bool>(),
    ) {
        let axis = || if is_log { Axis::log("") } else { Axis::linear("") };
        let triples = || values.iter().map(|&[a, b, c]| (a, b, c));
        let chart = Chart::new("", axis(), axis()).with(Series::bars("", triples())).with(Series::steps("", triples()));
        let svg = chart.svg() + &Map::new("", axis(), triples()).svg();
        prop_assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
    }
}
