//! The mirrors that are driven through a C library, against stand-ins for those libraries.

use std::path::Path;

use strehl_hw::plugin::Plugin;
use strehl_hw::{DeviceError, Mirror, alpao, bmc};

use crate::conformance::{self, in_real_time};
use crate::stand_in::StandIn;

type Opened = Result<Box<dyn Mirror>, DeviceError>;

const BMC_SERIAL: &str = "25CW004#014";

fn alpao_settings(sdk: &StandIn) -> alpao::Settings {
    let mut settings = alpao::Settings::default();
    settings.library = Some(sdk.library.clone());
    settings.serial = "BAL002".into();
    settings
}

fn bmc_settings(sdk: &StandIn) -> bmc::Settings {
    let mut settings = bmc::Settings::default();
    settings.library = Some(sdk.library.clone());
    settings.serial = BMC_SERIAL.into();
    settings
}

/// Opens the driver that goes with the stand-in built from `source`.
fn open(source: &str, sdk: &StandIn, reset_on_exit: bool) -> Opened {
    let (mut alpao, mut bmc) = (alpao_settings(sdk), bmc_settings(sdk));
    alpao.reset_on_exit = reset_on_exit;
    bmc.reset_on_exit = reset_on_exit;
    Ok(match source {
        "alpao.c" => Box::new(alpao::AlpaoMirror::open(&alpao)?),
        "bmc.c" => Box::new(bmc::BmcMirror::open(&bmc)?),
        _ => Box::new(Plugin { library: sdk.library.clone(), options: Vec::new() }.mirror(reset_on_exit)?),
    })
}

/// Each stand-in, with the call that sends and what it says when that fails.
const ALL: [(&str, &str, &str); 3] = [
    ("alpao.c", "asdkSend", "The cable is unplugged (error 42)"),
    ("bmc.c", "BMCSetArray", "PCIe write failed (error 17)"),
    ("plugin.c", "strehl_mirror_send", "the fuse has blown"),
];

#[test]
fn the_vendors_mirrors_conform() {
    for (source, ..) in ALL {
        let sdk = StandIn::new(source, "");
        let shape = || sdk.commands().pop().unwrap().iter().map(|&value| value as f32).collect();
        conformance::mirror(open(source, &sdk, true).unwrap(), 0.0, shape);
        assert_eq!(sdk.calls()[1..], ["send", "release"]);
    }
}

#[test]
fn a_command_beyond_the_range_is_clamped_before_the_sdk_sees_it() {
    for ((source, ..), min) in ALL.into_iter().zip([-1.0, 0.0, -1.0]) {
        let sdk = StandIn::new(source, "COUNT=3");
        let mut mirror = open(source, &sdk, false).unwrap();
        assert_eq!(mirror.range(), Some(min..=1.0));
        mirror.send(&[-7.0, 0.5, 7.0]).unwrap();
        assert_eq!(sdk.commands(), [[min.into(), 0.5, 1.0]]);
    }
}

#[test]
fn a_reset_is_made_only_if_asked_for_and_only_from_zero() {
    const ZERO: [f32; 2] = [0.0; 2];
    for (source, ..) in ALL {
        let sdk = StandIn::new(source, "COUNT=2");
        for (asked, commands, resets) in [
            (true, &[[0.0, 0.1], ZERO][..], true),
            (false, &[ZERO], false),
            (true, &[ZERO, [0.0, 1e-6]], false),
            (true, &[], false),
        ] {
            let mut mirror = open(source, &sdk, asked).unwrap();
            commands.iter().for_each(|command| mirror.send(command).unwrap());
            drop(mirror);
            let calls = sdk.calls();
            let [.., before, last] = &calls[..] else { panic!("{calls:?}") };
            assert_eq!((before == "reset", &last[..]), (resets, "release"), "{source}: {commands:?}");
        }
    }
}

#[test]
fn a_refused_command_is_told_in_the_vendors_words_and_forbids_the_reset() {
    for (source, call, words) in ALL {
        let sdk = StandIn::new(source, &format!("COUNT=2 FAIL=\"{call}\" FAIL_AFTER=1"));
        let mut mirror = open(source, &sdk, true).unwrap();
        mirror.send(&[0.0; 2]).unwrap();
        for _ in 0..2 {
            let refusal = in_real_time(|| mirror.send(&[0.5; 2])).unwrap_err();
            assert_eq!(refusal.to_string(), format!("{call}: {words}"));
            assert!(in_real_time(|| mirror.send(&[0.0; 2])).is_err());
        }
        drop(mirror);
        assert_eq!(sdk.calls()[1..], ["send", "release"]);
    }
}

#[test]
fn a_failed_open_says_why_and_releases_what_it_got() {
    for (source, defines, words, released) in [
        ("alpao.c", "FAIL=\"asdkInit\"", "asdkInit: Cannot open the configuration file (error 42)", true),
        ("alpao.c", "FAIL=\"asdkInit\" NULL_HANDLE", "BAL002.acfg in $ACECFG", false),
        ("alpao.c", "FAIL=\"asdkGet\"", "The interface does not answer", true),
        ("alpao.c", "COUNT=0", "has 0 actuators", true),
        ("bmc.c", "FAIL=\"BMCOpen\"", "BMCOpen: No hardware found (error 2)", false),
        ("bmc.c", "FAIL=\"BMCOpen\" OPEN_ERROR=99", "BMCOpen: no reason was given (error 99)", false),
        ("bmc.c", "FAIL=\"BMCLoadMap\"", "BMCLoadMap: Bad map (error 8)", true),
        ("bmc.c", "COUNT=4097", "has 4097 actuators", true),
        ("plugin.c", "FAIL=\"strehl_mirror_open\"", "strehl_mirror_open: the fuse has blown", false),
        ("plugin.c", "COUNT=65537", "65537 actuators", true),
    ] {
        let sdk = StandIn::new(source, defines);
        let message = open(source, &sdk, true).err().unwrap().to_string();
        assert!(message.contains(words), "{message}");
        assert_eq!(sdk.calls()[1..], ["release"][..released.into()], "{defines}");
    }
}

#[test]
fn a_panic_releases_the_mirror_where_it_stands() {
    let sdk = StandIn::new("alpao.c", "COUNT=1");
    let mut mirror = open("alpao.c", &sdk, true).unwrap();
    let doomed = std::thread::spawn(move || {
        mirror.send(&[0.5]).unwrap();
        panic!("a drill");
    });
    assert!(doomed.join().is_err());
    assert_eq!(sdk.calls(), ["open BAL002", "send", "release"]);
}

#[test]
fn a_missing_library_or_function_is_named() {
    let missing = alpao::probe(Some(Path::new("/nowhere/libasdk.so"))).unwrap_err().to_string();
    assert!(missing.starts_with("cannot load ALPAO's SDK: /nowhere/libasdk.so: "), "{missing}");
    let sdk = StandIn::new("bmc.c", "");
    let wrong = alpao::probe(Some(&sdk.library)).unwrap_err().to_string();
    assert_eq!(wrong, format!("{} has no function asdkInit", sdk.library.display()));
    let loaded = bmc::probe(Some(&sdk.library)).unwrap();
    assert_eq!(
        (&loaded.path, loaded.version.as_deref(), sdk.calls().len()),
        (&sdk.library, Some("3.5.0"), 0)
    );
}

#[test]
fn alpaos_parameters_are_passed_on_but_for_those_that_would_do_harm() {
    let sdk = StandIn::new("alpao.c", "");
    let open_with = |key: &str| {
        let mut settings = alpao_settings(&sdk);
        settings.parameters.push((key.into(), 1.0));
        alpao::AlpaoMirror::open(&settings).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(open_with("DacReset"), Err("the parameter DacReset cannot be set".into()));
    assert_eq!(open_with("SyncMode"), Ok(()));
    assert_eq!(sdk.calls(), ["open BAL002", "set SyncMode 1", "release"]);
    assert_eq!(open_with("Colour"), Err("asdkSet \"Colour\": Unknown parameter (error 42)".into()));
}

#[test]
fn an_alpao_sdk_that_would_reset_at_the_release_is_told_not_to() {
    let sdk = StandIn::new("alpao.c", "RESETS_ON_CLOSE");
    open("alpao.c", &sdk, false).unwrap().send(&[0.5; 8]).unwrap();
    assert_eq!(sdk.calls(), ["open BAL002", "send", "release"]);
}

#[test]
fn bostons_sdk_gets_the_square_root_of_each_command() {
    let sdk = StandIn::new("bmc.c", "COUNT=4");
    let mut settings = bmc_settings(&sdk);
    settings.square_root = true;
    settings.map = Some("kilo.map".into());
    bmc::BmcMirror::open(&settings).unwrap().send(&[0.0, 0.0625, 0.5625, 1.0]).unwrap();
    assert_eq!(sdk.commands(), [[0.0, 0.25, 0.75, 1.0]]);
    assert_eq!(sdk.calls()[1], "map kilo.map");
}

#[test]
fn neither_vendors_mirror_claims_to_know_its_shape() {
    for source in ["alpao.c", "bmc.c"] {
        let mut mirror = open(source, &StandIn::new(source, ""), false).unwrap();
        assert_eq!((mirror.read_back(&mut [0.0; 8]), mirror.at_power_on()), (Ok(false), Some(0.0)));
    }
}

#[test]
fn a_boston_serial_of_the_wrong_length_never_reaches_the_sdk() {
    let sdk = StandIn::new("bmc.c", "");
    let mut settings = bmc_settings(&sdk);
    settings.serial = "25CW004".into();
    assert!(bmc::BmcMirror::open(&settings).err().unwrap().to_string().contains("11 characters"));
    assert!(sdk.calls().is_empty());
}

#[test]
fn bostons_pcie_library_is_loaded_first_if_it_lies_beside_the_sdk() {
    let sdk = StandIn::new("bmc.c", "NEEDS_PCIE");
    assert!(bmc::probe(Some(&sdk.library)).unwrap_err().to_string().contains("pcie_cards"));
    sdk.build("bmc.c", "PCIE", &sdk.library.with_file_name("libBMC_PCIeAPI.so"));
    drop(open("bmc.c", &sdk, false).unwrap());
    assert_eq!(sdk.calls(), [&format!("open {BMC_SERIAL}"), "release"]);
}
