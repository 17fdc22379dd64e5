//! Opens the camera of `driver = "aravis"`.

use strehl_hw::aravis::{AravisCamera, Settings, Value};
use strehl_hw::{Camera, PixelType};

use super::required;
use crate::config::{CameraConfig, Config, key};
use crate::error::{About, Error, Result, ensure};
use crate::sorting::Sort;

/// How far the measured rate may be from the rig's, as a fraction. It allows for this machine's jitter.
const RATE_TOLERANCE: f64 = 0.05;

pub fn camera(config: &Config, core: Option<usize>) -> Result<Box<dyn Camera>> {
    let settings = settings(config, core)?;
    let subject = format!("the camera {:?}", settings.device);
    let mut camera = AravisCamera::open(&settings).about(&subject)?;
    let (name, achieved) = (camera.device().name, camera.achieved());
    let rate = achieved.rate_hz.map_or("no rate of its own".into(), |rate_hz| format!("{rate_hz:.1} Hz"));
    let exposure =
        achieved.exposure_us.map_or("unknown".into(), |exposure_us| format!("{exposure_us:.1} µs"));
    tracing::info!("{name} keeps {rate}; its exposure is {exposure}");
    if let Some((asked_us, got_us)) = settings.exposure_us.zip(achieved.exposure_us)
        && (got_us / asked_us - 1.0).abs() > 0.05
    {
        tracing::warn!("camera.exposure_us is {asked_us}, but {name} exposes for {exposure}");
    }
    let Some(measured_hz) = camera.measure_rate_hz().about(&subject)? else {
        tracing::warn!("{name} has given too few frames for its rate to be checked");
        return Ok(Box::new(camera));
    };
    match check_rate(&name, settings.rate_hz, measured_hz) {
        // A trigger may not have its rate yet, and the fake camera is only as steady as this machine.
        Err(error) if achieved.rate_hz.is_none() || camera.device().simulated => {
            tracing::warn!("{}", error.message);
        }
        outcome => outcome?,
    }
    Ok(Box::new(camera))
}

fn check_rate(name: &str, asked_hz: f64, measured_hz: f64) -> Result<()> {
    ensure!(
        (measured_hz / asked_hz - 1.0).abs() <= RATE_TOLERANCE,
        "loop.rate_hz is {asked_hz}, but the frames of {name} really come at {measured_hz:.1} Hz";
        "ask for that rate, or for a smaller region or a shorter exposure"
    );
    Ok(())
}

fn settings(config: &Config, core: Option<usize>) -> Result<Settings> {
    let camera = &config.camera;
    let help = "give a GigE camera's IPv4 address, a USB camera's name, or \"Fake_1\"; \
                strehl searches a network only when it is asked to";
    let mut settings =
        Settings::new(required(key::camera::device, &camera.device, help)?, config.r#loop.rate_hz);
    let whole = camera.width.zip(camera.height).map(|(width, height)| [0, 0, width as u16, height as u16]);
    let plainest = match camera.pixel {
        Some(PixelType::U8) => Some("Mono8".into()),
        Some(PixelType::U16) => Some("Mono16".into()),
        _ => None,
    };
    settings.region = camera.region.or(whole);
    settings.pixel_format = camera.pixel_format.clone().or(plainest);
    settings.exposure_us = camera.exposure_us;
    settings.trigger = camera.trigger.clone();
    settings.library = camera.library.clone();
    settings.features = features(camera)?;
    settings.slots = camera.slots;
    settings.core = core;
    Ok(settings)
}

/// Lists `camera.features` in the order in which to set them. A table has no order, so within one, a feature
/// comes after those that may select or unlock it.
fn features(camera: &CameraConfig) -> Result<Vec<(String, Value)>> {
    let tables = match &camera.features {
        Some(toml::Value::Array(tables)) => tables,
        table => table.as_slice(),
    };
    let mut features = Vec::new();
    for table in tables {
        let table = table.as_table().ok_or_else(|| {
            Error::new("camera.features is not a table, or a list of tables")
                .help("write it as { Gain = 3.0 }")
        })?;
        let mut entries: Vec<_> = table.iter().collect();
        let rank = |name: &str| ["Selector", "Auto", "Enable"].iter().position(|end| name.ends_with(end));
        entries.order_by_key(|(name, _)| rank(name).unwrap_or(usize::MAX));
        for (name, value) in entries {
            let value = match *value {
                toml::Value::Boolean(on) => Value::Boolean(on),
                toml::Value::Integer(number) => Value::Integer(number),
                toml::Value::Float(number) if number.is_finite() => Value::Float(number),
                toml::Value::String(ref word) => Value::Text(word.clone()),
                _ => {
                    return Err(Error::new(format!(
                        "camera.features.{name} is not a number, a word, true or false"
                    )));
                }
            };
            features.push((name.clone(), value));
        }
    }
    Ok(features)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use strehl_sim::{Bench, Timing};

    use super::*;
    use crate::config::{Origin, Preset};
    use crate::rig::{OpenRig, Pace, Session, SessionOptions};

    #[test]
    fn selectors_are_set_first_and_tables_in_turn() {
        let text = "[camera]\ndriver = \"aravis\"\n\
                    features = [{ Gain = 3, GainAuto = \"Off\", GainSelector = \"All\" }, { BlackLevel = 0.5 }]";
        let features = features(&Config::parse(text, Path::new("")).unwrap().camera).unwrap();
        let names: Vec<_> = features.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["GainSelector", "GainAuto", "Gain", "BlackLevel"]);
    }

    #[test]
    fn a_measured_rate_may_be_five_percent_off_and_no_more() {
        let passes = [940.0, 960.0, 1040.0, 1060.0].map(|rate_hz| check_rate("it", 1000.0, rate_hz).is_ok());
        assert_eq!(passes, [false, true, true, false]);
    }

    #[test]
    #[ignore = "needs libaravis"]
    fn the_loop_closes_on_the_simulators_spots_through_the_fake_camera() {
        // The pupil is small, so that calibrating is quick.
        let small = "sim.spots=gaussian sim.diameter_m=2 sim.obscuration=0 sim.frame_px=64 sim.windows_across=8 \
                     sim.windows=52 sim.actuators_across=9 sim.actuators=69 loop.engine=cpu loop.realtime=false";
        let settings: Vec<_> = small.split_whitespace().map(String::from).collect();
        let config = Config::load(&Origin::Preset(Preset::Lab), &settings).unwrap();
        let bench = Bench::new(&config.sim, config.r#loop.period(), Timing::Lockstep).unwrap();
        let mut rig = OpenRig::open(config, Pace::Lockstep, &Default::default(), &mut |_, _| ()).unwrap();

        // The sky moves on by 0.5 ms in each frame, however slowly the camera takes them.
        let mut fake = Settings::new("Fake_1", 250.0);
        fake.region = Some([0, 0, 64, 64]);
        fake.pixel_format = Some("Mono16".into());
        rig.cameras[0] = Box::new(AravisCamera::showing(&fake, bench.sensor).unwrap());
        rig.mirrors[0] = Box::new(bench.mirror);
        rig.panel = Some(bench.panel);
        let session =
            Session::start(rig, SessionOptions { frames: Some(300), ..Default::default() }).unwrap();
        let status = session.run(|_| (), |_| ()).unwrap().status;
        assert_eq!((&status.camera[..], status.trip), ("aravis Fake_1", None));
        let strehl = status.strehl.unwrap();
        assert!(strehl.open < 0.3 && strehl.closed > 0.6, "{strehl:?}");
    }
}
