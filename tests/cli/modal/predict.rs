use super::*;
use crate::shell::binary;

const TUNE: &str = "calibrate tune --config rig.toml --lockstep";
const PYRAMID: &str =
    "--set sim.sensor=pyramid --set sim.frame_px=32 --set sim.windows_across=12 --set sim.windows=112";

/// The share of what the vibrations take from an integrator's Strehl ratio that prediction wins back.
fn won_back(options: &str) -> f64 {
    let shell = bench(VIBRATIONS);
    let (calm, shaken) =
        (strehl(&shell, &format!("{options} --set sim.vibrations=[]")), strehl(&shell, options));
    assert!(shaken < 0.8 * calm, "{shaken} and {calm}");
    let result = shell.json(&format!("{TUNE} --predict {options}"));
    let lines =
        result["predictors"].as_array().unwrap().iter().flat_map(|mode| mode["lines"].as_array().unwrap());
    let strongest = lines.max_by(|a, b| number(&a["rms"]).total_cmp(&number(&b["rms"]))).unwrap();
    assert!((number(&strongest["frequency_hz"]) - 48.0).abs() < 1.0, "{strongest}");
    let predicted = strehl(&shell, &format!("{options} --record night --set record.pixels=false"));
    shell.json("replay night --verify");
    (predicted - shaken) / (calm - shaken)
}

#[test]
fn prediction_wins_back_nine_tenths_of_what_vibrations_take() {
    let share = won_back("");
    assert!(share > 0.9, "{share}");
}

#[test]
#[ignore = "takes some seconds"]
fn it_does_so_with_a_pyramid_and_with_a_slow_mirror_that_has_limits() {
    for options in [PYRAMID, REAL_MIRROR] {
        let share = won_back(&format!("{options} --set sim.seed=2"));
        assert!(share > 0.9, "{share} with {options}");
    }
}

#[test]
#[ignore = "takes some seconds"]
fn on_turbulence_alone_prediction_is_never_worse_than_the_tuned_integrator() {
    for options in
        ["--set sim.seed=2", "--set sim.photons_per_window=40", "--set loop.rate_hz=500", REAL_MIRROR]
    {
        let shell = bench("");
        let [integrator, predictor] = ["", "--predict"].map(|flag| {
            shell.json(&format!("{TUNE} {flag} {options}"));
            strehl(&shell, options)
        });
        assert!(predictor > integrator - 0.001, "{predictor} for {integrator} with {options}");
    }
}

#[test]
#[ignore = "takes some seconds"]
fn a_running_loop_keeps_its_predictors_until_another_calibration_replaces_them() {
    // These lines never swell. Each tuning begins at a frame that chance decides, and would refuse to measure in a swell.
    let shell =
        bench("vibrations = [{ mode = 2, hz = 48, rms_nm = 150 }, { mode = 4, hz = 130, rms_nm = 60 }]");
    shell.json("calibrate all --config rig.toml");
    let _running = start_loop(&shell, "");
    let filtered = |status: Value| status["modal"]["filtered_modes"].as_u64();
    let [now, next] = ["ctl status", "run --config rig.toml --lockstep --no-api --frames 10"]
        .map(|line| || filtered(shell.json(line)));
    let ran = shell.run("calibrate tune --predict --json");
    assert!(ran.stderr.contains("fitting a predictor"), "{ran:#?}");
    let count = Some(ran.json(0)["predictors"].as_array().unwrap().len() as u64);
    assert!(count > Some(2) && now() == count && next() == count);
    assert_eq!(shell.json("ctl save")["saved"]["keys"], serde_json::json!([]));
    for (setting, words) in
        [("loop.rate_hz=1000", "2000 Hz"), ("calibration.delay_frames=3", "it is now 3.00")]
    {
        let ran = shell
            .run(&format!("run --config rig.toml --lockstep --no-api --frames 10 --json --set {setting}"));
        assert!(ran.stderr.contains(words) && filtered(ran.json(0)).is_none(), "{ran:#?}");
    }
    shell.refuses("ctl set loop.rate_hz=1000", &["modal.rate_hz"]);
    assert!(shell.run("ctl set calibration.delay_frames=6").stderr.contains("unstable by theory"));

    shell.json("calibrate tune --measure-only");
    assert!(now() == count && next() == count);
    shell.refuses("calibrate tune --predict --amplitude 3", &["largest --amplitude"]);
    assert_eq!(now(), count);
    ["ctl set modal.gain=0.9", "ctl save", "calibrate tune"]
        .into_iter()
        .for_each(|line| _ = shell.json(line));
    assert!(now().is_none() && next().is_none() && !shell.path("calibration/predictor_taps.fits").exists());
    shell.json("calibrate undo --config rig.toml");
    assert_eq!(next(), count);
    let own = shell.run("run --config rig.toml --lockstep --no-api --frames 10 --set modal.gain=0.3 --json");
    assert!(own.stderr.contains("are not used") && filtered(own.json(0)) == Some(0), "{own:#?}");
    shell.refuses("calibrate tune --predict --config rig.toml --set modal.gain=0.3", &["modal.gain", "hide"]);
}

#[test]
#[ignore = "takes some seconds"]
fn continuous_tuning_follows_a_line_that_drifts() {
    let shell = bench("[[sim.vibrations]]\nmode = 2\nhz = 50\nrms_nm = 150\ndrift_hz_per_s = 0.05\n");
    let _running = start_loop(&shell, "");
    let tune = shell.start("calibrate tune --predict --continuous --json");
    // Each wait has a time limit of its own.
    let reached =
        (1..=8).map(|step| shell.await_status(|status| status["frames"].as_u64() > Some(50_000 * step)));
    let status = reached.collect::<Vec<_>>().remove(7);
    tune.signal("INT");
    let result = tune.wait().json(0);
    let lines =
        result["predictors"].as_array().unwrap().iter().flat_map(|mode| mode["lines"].as_array().unwrap());
    let strongest = lines.max_by(|a, b| number(&a["rms"]).total_cmp(&number(&b["rms"]))).unwrap();
    assert!(
        number(&strongest["frequency_hz"]) > 56.0 && number(&status["strehl"]["latest"]) > 0.87,
        "{strongest}, {status}"
    );
    let next = shell.json("run --config rig.toml --lockstep --no-api --frames 10");
    assert_eq!(next["modal"], shell.json("ctl status")["modal"]);
}

#[test]
#[ignore = "takes some seconds"]
fn tuning_leaves_a_loop_no_law_that_its_operator_has_not_chosen() {
    let shell = bench("[[sim.vibrations]]\nmode = 2\nhz = 50\nrms_nm = 150\n");
    let running = start_loop(&shell, "");
    let tune = shell.start("calibrate tune --predict --continuous --frames 4096");
    let tune = std::thread::spawn(|| tune.wait());
    // A setting that falls between tuning's look at the law and its own change is lost, so it is made again.
    while !tune.is_finished() {
        shell.await_status(|status| status["modal"].is_object() || tune.is_finished());
        shell.json("ctl set modal.count=0");
    }
    let ran = tune.join().unwrap();
    assert!(ran.stderr.contains("someone has changed the loop's law"), "{ran:#?}");
    assert!(shell.json("ctl status")["modal"].is_null());
    running.kill();

    let _running = start_loop(&shell, "--set sim.vibrations=[] --set sim.photons_per_window=20");
    let result = shell.json("calibrate tune --predict --frames 4096 --set modal.count=5");
    let has_predictors = result["predictors"].as_array().is_some_and(|kept| !kept.is_empty());
    assert_eq!(shell.json("ctl status")["modal"].is_object(), has_predictors, "{result}");
}

#[test]
#[ignore = "takes some seconds"]
fn a_tuned_gain_at_which_a_notch_does_not_hold_is_not_kept() {
    let shell = bench("[[modal.reject]]\nmodes = [0, 1]\nhz = 48\nwidth_hz = 8\n");
    let _running = start_loop(&shell, "");
    let before = shell.json("ctl status");
    let result = shell.run("calibrate tune --frames 4096 --margin 1.2 --json").json(1);
    assert!(result["reasons"][0].as_str().unwrap().contains("too little margin"), "{result}");
    let after = shell.json("ctl status");
    assert!(after["gain"] == before["gain"] && after["modal"] == before["modal"], "{after}");
    shell.json("run --config rig.toml --lockstep --no-api --frames 10");
}

#[test]
#[ignore = "needs Python with HCIPy, and takes a minute"]
fn tuning_removes_a_vibration_on_hcipys_bench() {
    Shell::new().python("hcipy_vibration.py", &binary().display().to_string());
}
