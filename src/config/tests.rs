use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::*;

fn parse(text: &str) -> crate::error::Result<Config> {
    Config::parse(text, Path::new("rigs"))
}

#[test]
fn an_unknown_key_names_the_nearest_known_one() {
    for (text, nearest) in [
        ("[control]\ngian = 1", "control.gain"),
        ("[contrl]\nleak = 1", "control.leak"),
        ("[loop]\ngain = 1", "control.gain"),
        ("rate_hz = 1", "loop.rate_hz"),
    ] {
        assert_eq!(parse(text).unwrap_err().help.unwrap(), format!("the nearest known key is {nearest}"));
    }
}

#[test]
fn only_the_beginning_of_an_endless_key_is_compared_and_shown() {
    let error = parse(&format!("[control]\n{} = 1", "g".repeat(1_000_000))).unwrap_err();
    assert_eq!(error.message, format!("unknown key control.{}...", "g".repeat(92)));
}

#[test]
fn a_path_of_any_bytes_survives_a_setting() {
    for name in [&b"caf\xe9"[..], "caf\u{e9}".as_bytes(), "caf\u{10ffe9}".as_bytes()] {
        let folder = Path::new(OsStr::from_bytes(name));
        let text = "pixels.dark = 'dark.fits'\ncontrol.matrix = 'cm.fits'";
        let config = Config::parse(text, folder).unwrap().with(&["control.gain=0.1".into()]).unwrap();
        assert_eq!(config.pixels.dark, Some(Values::File(folder.join("dark.fits"))));
        assert_eq!(config.control.matrix, Some(folder.join("cm.fits")));
    }
}

#[test]
fn a_bad_value_names_its_key() {
    for (text, key) in [
        ("[control]\ngain = \"high\"", "control.gain"),
        ("[control]\ngain = nan", "control.gain"),
        ("[control]\nleak = 1.5", "control.leak"),
        ("[loop]\nrate_hz = 0", "loop.rate_hz"),
        ("[loop]\nengine = \"fpga\"", "loop.engine"),
        ("[mirror]\nmin = true", "mirror.min"),
        ("[mirror]\nmax = \"\"", "mirror.max"),
        ("[pixels]\nflat_field = \"data\\flat.fits\"", "pixels.flat_field"),
        ("version = 2", "version"),
    ] {
        let message = parse(text).unwrap_err().message;
        assert!(message.starts_with(key), "{message}");
    }
}

#[test]
fn paths_are_relative_to_the_file_but_settings_to_the_working_folder() {
    let config =
        parse("[pixels]\ndark = \"d.fits\"").unwrap().with(&["control.matrix=cm.fits".into()]).unwrap();
    assert_eq!(config.pixels.dark, Some(Values::File("rigs/d.fits".into())));
    assert_eq!(config.control.matrix, Some(PathBuf::from("cm.fits")));
}

#[test]
fn a_setting_replaces_a_key_and_an_empty_one_restores_the_default() {
    let config = parse("[mirror]\nslew = 0.1").unwrap();
    let config =
        config.with(&["control.gain=0".into(), "mirror.slew=".into(), "mirror.dead=[1, 2]".into()]).unwrap();
    assert_eq!((config.control.gain, config.mirror.slew, config.mirror.dead), (0.0, None, vec![1, 2]));
}

#[test]
fn a_setting_of_a_text_key_keeps_what_looks_like_a_number_as_it_was_typed() {
    let rig = parse("[camera]\ndriver = \"sim\"\n[mirror]\ndriver = \"none\"").unwrap();
    for text in ["2.01", "2.00", "00000012345", "1e3", "0x1F", "1_000", "inf", "true", "2026-03-01"] {
        let keys = ["milk.version", "mirror.serial", "camera.stream", "control.matrix"];
        let config = rig.with(&keys.map(|key| format!("{key}={text}"))).unwrap();
        let texts = [Some(config.milk.version), config.mirror.serial, config.camera.stream];
        assert_eq!(
            (texts, config.control.matrix),
            ([text; 3].map(|text| Some(text.into())), Some(text.into()))
        );
    }
    // A key that takes a number or a file still gets the number.
    assert_eq!(rig.with(&["mirror.max=2.01".into()]).unwrap().mirror.max, Some(Values::Uniform(2.01)));
    for text in ["[milk]\nversion = 2.01", "[control]\nmatrix = 7"] {
        assert_eq!(parse(text).unwrap_err().help.unwrap(), "write it between quotes");
    }
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let text = r#"[pixels] # 5 µm, "it's
dark = "cal\new\dark.fits[1]"
flat_field = 'cal\unit.npy'
[control]
matrix = "..\\users\u00e9\update.mat"
"#
    .replace('\n', "\r\n");
    let marked = format!("\u{feff}{text}");
    let encodings: [Vec<u8>; 4] = [
        marked.bytes().collect(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.chars().map(|c| c as u8).collect(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    for bytes in encodings {
        std::fs::write(at("rig.toml"), bytes).unwrap();
        let config = Config::load(&Origin::File(at("rig.toml")), &[]).unwrap();
        assert_eq!(config.pixels.dark, Some(Values::File(at("cal/new/dark.fits[1]"))));
        assert_eq!(config.pixels.flat_field, Some(Values::File(at("cal/unit.npy"))));
        assert_eq!(config.control.matrix, Some(at("../usersé/update.mat")));
    }
    assert!(parse("[pixels]\ndark = 'C:\\cal\\dark.fits'").unwrap_err().message.contains("Windows machine"));
}

/// The cells `default`, `allowed` and `live` of each key in docs/configuration.md.
fn keys_in_the_manual() -> BTreeMap<&'static str, [&'static str; 3]> {
    let mut keys = BTreeMap::new();
    for row in include_str!("../../docs/configuration.md").lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        for name in cells[1].split(", ").map(|name| name.trim_matches('`')).filter(|name| name.contains('.'))
        {
            assert_eq!(keys.insert(name, [cells[2].trim_matches('`'), cells[3], cells[4]]), None, "{name}");
        }
    }
    keys
}

#[test]
fn the_manual_has_the_keys_of_the_table_and_no_others() {
    let in_the_table: BTreeSet<_> = KEYS.iter().map(|key| key.name).collect();
    assert_eq!(keys_in_the_manual().into_keys().collect::<BTreeSet<_>>(), in_the_table);
    for name in known::known_keys().iter().filter_map(|key| key.strip_prefix("sim.")) {
        assert!(include_str!("../../docs/simulator.md").contains(&format!("`{name}`")), "sim.{name}");
    }
}

#[test]
fn the_manual_gives_each_keys_default_range_shape_and_liveness_as_the_table_does() {
    let (manual, defaults) = (keys_in_the_manual(), serde_json::to_value(Config::default()).unwrap());
    for key in KEYS {
        let ([default, allowed, live], (table, name)) = (manual[key.name], key.name.split_once('.').unwrap());
        match &defaults[table][name] {
            Json::Null if key.shape == Some(Shape::Frame) && default.len() == 1 => {
                assert_eq!(default.parse(), Ok(key.fill), "{key}")
            }
            // The manual says in words what a key that is unset comes to.
            Json::Null => {}
            Json::Number(number) => assert_eq!(default.parse().ok(), number.as_f64(), "{key}"),
            other => assert_eq!(default, other.to_string().trim_matches('"'), "{key}"),
        }

        let stated = allowed.replace("above 0", "1e-12 to 1e12");
        let range =
            stated.split_once(" to ").map(|(least, most)| least.parse().unwrap()..=most.parse().unwrap());
        assert_eq!(range, key.range, "{key}");
        let shape = key.shape.map(|shape| match shape {
            Shape::Frame => "`[height, width]`",
            Shape::Frames => "`[frames, height, width]`",
            Shape::Sites => "`[n, 4]`",
            Shape::Window => "`[window height, window width]`",
            Shape::Slopes => "`[slopes]`",
            Shape::StoredSlopes => "like the stored slopes",
            Shape::Matrix => "`[actuators, slopes]`",
            Shape::Interaction => "`[slopes, actuators]`",
            Shape::Offload => "`[rows, actuators]`",
            Shape::Modes => "`[modes, actuators]`",
            Shape::SlopesToModes => "`[modes, slopes]`",
            Shape::PerMode => "`[modes]`",
            Shape::Taps => "`[modes, taps]`",
            Shape::Sections => "`[modes, sections, 6]`",
            Shape::Actuators => "`[actuators]`",
            Shape::Positions => "`[actuators, 2]`",
            Shape::Grid => "`[rows, columns]`",
        });
        let takes_a_list = Config::default().with_values([(key.name, vec![1.0].into())]).is_ok();
        assert_eq!(allowed.strip_prefix(if takes_a_list { "array " } else { "file " }), shape, "{key}");

        let liveness = match key.live {
            Liveness::Fixed => "",
            Liveness::Live(_) => "yes",
            Liveness::WithMatrix => "with the matrix",
        };
        assert_eq!(live, liveness, "{key}");
    }
}

#[test]
fn every_preset_is_valid_and_has_its_name() {
    for preset in Preset::ALL {
        assert_eq!(Rig::preset(preset).origin.unwrap().to_string().parse(), Ok(preset));
    }
}

#[test]
fn a_table_for_one_sensor_does_not_move_it_before_the_others() {
    let order = |tables: &str| {
        let config =
            Config::parse(&format!("[cameras.high]\n[cameras.faint]\nevery = 4\n{tables}"), "".as_ref())
                .unwrap();
        (config.sensors.keys().cloned().collect::<Vec<_>>().join(" "), config.leading_sensor())
    };
    assert_eq!(order(""), ("high faint".into(), 0));
    assert_eq!(order("[sensors.faint]\noptional = true"), ("high faint".into(), 0));
    assert_eq!(order("[sensors.b]\ncamera = 'faint'\n[sensors.a]\ncamera = 'faint'"), ("high b a".into(), 0));
    assert_eq!(order("[sensors.faint]\n[sensors.high]"), ("faint high".into(), 1));
}
