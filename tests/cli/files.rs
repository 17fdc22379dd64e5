use std::fs;

use serde_json::json;

use crate::run::QUICK;
use crate::shell::{Shell, binary};

#[test]
fn inspect_gives_the_figures_of_the_finite_values_and_says_what_it_skipped() {
    let shell = Shell::unhurried();
    fs::write(shell.path("flat.csv"), "Flat\r\nx;y\r\n0,5;nan\r\n-2;4,5\r\n").unwrap();
    let found = shell.json("inspect flat.csv");
    let figures = ["shape", "min", "max", "mean", "not_finite"].map(|field| found[field].clone());
    assert_eq!(json!(figures), json!([[2, 2], -2.0, 4.5, 1.0, 1]));
    assert!(shell.run("inspect flat.csv").stdout.contains("line 2 is skipped: \"x;y\""));
    shell.refuses("inspect flat.csv[z]", &["flat.csv[z]", "no column [z]", "[x] [y]"]);
    shell.refuses("inspect nowhere.fits[1]", &["nowhere.fits[1]", "No such file"]);
}

#[test]
fn a_long_line_takes_little_more_memory_than_its_values_and_too_little_is_an_error() {
    let (shell, binary) = (Shell::unhurried(), binary());
    // Its values take 24 MB.
    fs::write(shell.path("line.txt"), "1 ".repeat(3_000_000)).unwrap();
    let inspect = |megabytes: u32| {
        let script = format!("ulimit -d {megabytes}000; exec \"$0\" inspect line.txt --json");
        shell.spawn("sh", ["-c", &script, binary.to_str().unwrap()]).wait()
    };
    assert_eq!(inspect(60).json(0)["shape"], json!([3_000_000]));
    let ran = inspect(20);
    assert!(ran.code == Some(2) && ran.stderr.contains("line.txt: cannot allocate"), "{ran:?}");
}

#[test]
fn a_folder_whose_name_is_not_utf_8_holds_a_rig_a_calibration_and_a_recording() {
    let (shell, binary) = (Shell::unhurried(), binary());
    let json = |line: &str| {
        let script = format!("D=$(printf 'caf\\351'); exec \"$0\" {line} --json");
        shell.spawn("sh", ["-c", &script, binary.to_str().unwrap()]).wait().json(0)
    };
    json("init $D");
    let rig = "--config $D/rig.toml --set sim.spots=gaussian --set loop.engine=cpu";
    json(&format!("calibrate dark {rig} --frames 20"));
    let ran = json(&format!("run {rig} --lockstep --frames 20 --no-api --record $D/night"));
    assert!(ran["recording"]["folder"].as_str().unwrap().ends_with("caf\u{fffd}/night"));
    assert_eq!(json("replay $D/night --verify")["frames"], 20);
    assert_eq!(json("export $D/night --aot $D/night.fits")["frames"], 20);
    assert_eq!(json("analyze $D/night --out results")["recordings"], 1);
}

#[test]
fn a_rig_in_a_labs_own_files_replays_as_the_plain_one_does() {
    let shell = Shell::unhurried();
    shell.json("replay data/sh16/frames.fits --config data/sh16/rig.toml --out plain --range ..11");
    fs::create_dir_all(shell.path("lab/frames")).unwrap();
    let frames = fs::read(shell.path("data/sh16/frames.fits")).unwrap();
    let header = "{'descr': '>u2', 'fortran_order': False, 'shape': (128, 128, 1)}";
    for (frame, number) in frames[2880..].chunks(2 * 128 * 128).zip(1..=11) {
        let unsigned = frame.chunks(2).flat_map(|pixel| [pixel[0] ^ 0x80, pixel[1]]).collect::<Vec<_>>();
        let npy = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), &unsigned].concat();
        fs::write(shell.path(format!("lab/frames/f{number}.npy")), npy).unwrap();
    }
    // The matrix is written transposed and interleaved, in the way that a German spreadsheet saves it.
    let matrix = shell.read_fits("data/sh16/control_matrix.fits").1;
    let row = |row: usize| {
        let cells = matrix[row / 2 + 204 * (row % 2)..].iter().step_by(408).map(|value| format!("{value:e}"));
        cells.collect::<Vec<_>>().join(";").replace('.', ",") + "\r\n"
    };
    fs::write(shell.path("lab/cm.csv"), (0..408).map(row).collect::<String>()).unwrap();
    let rig = fs::read_to_string(shell.path("data/sh16/rig.toml")).unwrap();
    let rig =
        rig.replace("\"control_matrix.fits\"", "'cm.csv'\ntranspose = true\nslope_order = 'interleaved'");
    let rig = rig.replace("kind = \"shack-hartmann\"", "").replace("= \"", "= \"..\\data\\sh16\\");
    fs::write(shell.path("lab/rig.toml"), rig.replace("dark.fits", "dark.fits[0]").replace('\n', "\r\n"))
        .unwrap();
    shell.json("replay lab/frames --config lab/rig.toml --out from-lab");
    assert_eq!(shell.read_fits("from-lab/commands.fits"), shell.read_fits("plain/commands.fits"));
}

#[test]
fn a_recording_needs_neither_the_map_nor_the_layout_of_its_rig() {
    let shell = Shell::unhurried();
    let numbers = (1..=240).map(|number| {
        if number == 9 {
            -1.0
        } else if number > 228 {
            0.0
        } else {
            f64::from(number)
        }
    });
    shell.write_fits("map.fits", &[15, 16], numbers);
    shell.write_fits("flat.fits", &[15, 16], (0..240).map(|cell| f64::from(cell) / 4096.0));
    shell.write_fits("cm.fits", &[408, 228], (0..408 * 228).map(|index| 1e-3 * f64::from(index).sin()));
    let keys = "mirror.map=map.fits mirror.flat=flat.fits control.matrix=cm.fits control.transpose=true control.slope_order=interleaved";
    shell.json(&format!("run {QUICK} --frames 10 --record night --set {}", keys.replace(' ', " --set ")));
    ["map.fits", "flat.fits", "cm.fits"].iter().for_each(|file| fs::remove_file(shell.path(file)).unwrap());
    assert_eq!(shell.json("replay night --verify")["frames"], 10);
    let last = &shell.read_fits("night/segment-000000/commands.fits").1[9 * 228..];
    assert!(
        last[8] == 8.0 / 4096.0 && last[9] != 9.0 / 4096.0,
        "only the struck-out actuator rests: {last:?}"
    );
}
