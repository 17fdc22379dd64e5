use super::{Report, plots, render};

/// A report in which each free text is `TEXT` and a word that names the field.
const EXAMPLE: &str = include_str!("example.json");

fn example() -> Report {
    serde_json::from_str(EXAMPLE).unwrap()
}

/// Returns the text that a reader sees, with a bar wherever there were tags.
fn words(report: &Report) -> String {
    let page = render(report);
    let texts = page
        .split_once("<body>")
        .unwrap()
        .1
        .split('<')
        .filter_map(|part| Some(part.split_once('>')?.1.trim()));
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("|").replace("&#39;", "'")
}

fn assert_in_order(text: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(text, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part} in {rest}")).1);
}

#[test]
fn hostile_text_stays_text_in_every_field() {
    let page = render(&serde_json::from_str(&EXAMPLE.replace("TEXT", "</title><script>")).unwrap());
    assert!(!page.contains("<script"));
    for field in EXAMPLE.split("TEXT").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(page.contains(&format!("&lt;/title&gt;&lt;script&gt;{field}")), "{field}");
    }
}

#[test]
fn figures_follow_the_verdict_each_in_its_place() {
    let parts = [
        "|fail|TEXT reason|TEXT caveat|",
        "misses|0 frames|10 frames|no|median latency|50 µs|40.5 µs|yes|TEXT criterion|90 µs|too few frames|not judged",
        "2,000 offered = 1,990 on time + 1 late + 7 skipped + 2 torn",
        "10 (0.5% of those offered); the longest run of them was 8 frames",
        "below 0.00848 (1 in 118)",
        "warm-up|200 frames",
        "latency|31.0|40.5|120.0|too few|too few|1,234.6|44.0|9.0",
        "jitter|3.2 µs",
        "leave out 9 frames that made no command",
        "1,999 Hz, of the 2,000 Hz asked for|forfeited periods|1,",
        "source|1|host thread|2|engine|3|mirror|4|all|10",
        "26 frames sampled from this run; 1 wrong",
        "latency|pickup|engine|slopes|product|output|stalled|transit|guard|mirror|source late",
        "1500|0.650|1,234.6|1,194.6|35.0|9.0|8.0|7.0|6.0|5.0|2.0|3.0|0.4|7|mirror†",
        "p50|45.0|40.5|−10.0%|TEXT row|0.0|5,000.0|from zero",
        "strehl 'TEXT word'",
        "TEXT camera (simulated)",
        "TEXT mirror (real)",
        "1 minor, 2 major",
        "3 voluntary, 4 involuntary",
        "Its verdict is FAIL.|name|signature|date",
    ];
    assert_in_order(&words(&example()), &parts);
}

#[test]
fn exceedance_counts_frames_without_a_command_as_never_answered() {
    let steps = [(10.0, 100.0, 1.0), (100.0, 1000.0, 0.05), (1000.0, 10_000.0, 0.005)];
    assert_eq!(plots::exceedance(&example().histogram, 2000), steps);
}

#[test]
fn each_bin_with_a_miss_is_marked_even_without_a_command() {
    let page = render(&example());
    let marks = page.split(r##"<path class="points" stroke="#c62f1e""##).nth(1).unwrap();
    assert_eq!(marks.lines().next().unwrap().matches('M').count(), 2);
    assert_eq!(page.matches("deadline, 500 µs").count(), 3);
}

#[test]
fn camera_without_publish_times_changes_what_latency_means() {
    let mut report = example();
    report.source.has_publish_time = false;
    assert_in_order(
        &words(&report),
        &["from when the loop noticed the frame", "it leaves out|any delay in noticing"],
    );
}

#[test]
fn run_without_frames_claims_nothing() {
    let mut report = example();
    report.frames = Default::default();
    report.miss_rate_bound = None;
    report.latency_us = None;
    report.interval_us = None;
    report.histogram = Default::default();
    report.timeline = Default::default();
    report.worst = Vec::new();
    report.check = Default::default();
    report.source = Default::default();
    let text = words(&report);
    assert_in_order(
        &text,
        &["0 offered = 0 on time", "nothing: no frame was measured", "latency|–|–", "No frame was checked."],
    );
    assert!(!text.contains("NaN") && !text.contains("Histogram") && !text.contains("Median stages"));
}

#[test]
fn a_stall_is_shown_with_its_cause_and_with_why_the_standby_could_not_help() {
    let stall = |task: &str, misses: u64, unhelped: Option<&str>| {
        serde_json::json!({ "time_s": 61.44, "length_us": 1600.0, "core": 9, "activity": if misses > 0 { "working" } else { "waiting" },
            "cause": "switched-out", "task": task, "taken_over": misses == 0, "misses": misses, "unhelped": unhelped })
    };
    let mut report = example();
    let stalls = serde_json::json!({ "shortest_us": 50.0, "switched_out": 2, "core_stood_still": 5, "unknown": 0,
        "working_share": 0.045, "misses": { "leader-was-working": 3 },
        "worst": [stall("<b>", 3, Some("leader-was-working")), stall("kworker/9:1", 0, None)] });
    report.stalls = serde_json::from_value(stalls).unwrap();
    report.takeovers = 4;
    report.run.scheduling.standby = true;
    let parts = [
        "4 takeovers. The leader worked for 4.5% of the time",
        "7 over 50 µs: in 2 the thread was switched out, in 5 the whole core stood still",
        "61.440|1,600.0|9|working|switched out for &lt;b&gt;|3 frames missed: the standby could not take over in the middle",
        "waiting|switched out for kworker/9:1|taken over, no miss",
    ];
    assert_in_order(&words(&report), &parts);
}
