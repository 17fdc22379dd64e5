use super::*;
use crate::realtime::claim::saved_path;

const REAL: &str = "flat = 0.5\nmin = 0.25\nmax = 1\nslew = 0.125";

pub fn guard(mirror: &StrictMirror) -> crate::error::Result<Guard> {
    let limits = mirror.state().limits.clone();
    let open = || Guard::new(Box::new(mirror.clone()), limits.clone(), Duration::ZERO);
    // A child that another test is starting shares an earlier guard's claim until it runs its program.
    for _ in 0..100 {
        match open() {
            Err(error) if error.kind == crate::error::ErrorKind::Busy => {
                std::thread::sleep(Duration::from_millis(10))
            }
            other => return other,
        }
    }
    open()
}

/// A mirror that passes for real, and whose saved command is removed afterwards.
struct FakeRealMirror(StrictMirror);

impl FakeRealMirror {
    fn at(value: f32, keys: &str, name: &str) -> Self {
        Self(StrictMirror {
            device: Device::real(format!("{name} {}", std::process::id())),
            ..StrictMirror::at(&[value; 9], &limits(keys))
        })
    }
}

impl Drop for FakeRealMirror {
    fn drop(&mut self) {
        _ = std::fs::remove_file(saved_path(&self.0.device.name, 9).unwrap());
    }
}

#[test]
fn a_slave_follows_its_masters_before_they_are_clamped_and_a_dead_actuator_stays_flat() {
    let limits =
        limits("flat = 0.5\nmin = 0\nmax = 1\ndead = [8]\nslaves = [{ actuator = 0, masters = [1, 2] }]");
    let mirror = StrictMirror::at(&limits.flat, &limits);
    let mut guard = guard(&mirror).unwrap();
    guard.send(&[9.0, 1.5, 0.25, 0.5, 0.5, 0.5, 0.5, 0.5, 0.9], &limits.flat).unwrap();
    assert_eq!(mirror.shape(), [0.875, 1.0, 0.25, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]);
}

#[test]
fn an_actuator_whose_command_is_not_finite_stays_where_it_is() {
    let mirror = StrictMirror::at(&[0.5; 9], &limits(REAL));
    let mut guard = guard(&mirror).unwrap();
    guard
        .send(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.5625, 0.5, 0.5, 0.5, 0.5, 0.5], &[0.5; 9])
        .unwrap();
    assert_eq!(mirror.shape()[..4], [0.5, 0.5, 0.5, 0.5625]);
}

#[test]
fn a_real_mirror_needs_explicit_limits() {
    for keys in ["", "min = -1\nmax = 1", "max = 1\nslew = 0.1"] {
        assert!(
            guard(&FakeRealMirror::at(0.0, keys, "unlimited").0)
                .err()
                .unwrap()
                .message
                .contains("explicit limits")
        );
    }
}

#[test]
fn two_loops_cannot_take_one_mirror() {
    let real = FakeRealMirror::at(0.5, REAL, "contested");
    let first = guard(&real.0).unwrap();
    assert!(guard(&real.0).err().unwrap().message.contains("another loop"));
    drop(first);
    assert!(guard(&real.0).is_ok());
    assert_eq!(real.0.state().sends, 0);
}

#[test]
fn a_mirror_ramps_in_from_its_read_back_even_from_outside_the_limits() {
    ramp_in_from_outside_the_limits(on_cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn a_mirror_ramps_in_from_outside_the_limits_on_a_gpu() {
    let _gpu = crate::testing::sole_use_of_gpu();
    ramp_in_from_outside_the_limits(on_gpu);
}

fn ramp_in_from_outside_the_limits(build: fn(&Plan, &dyn Camera) -> Built) {
    let real = FakeRealMirror::at(-0.5, REAL, "unpowered");
    let mut bench = ServoBench::of(real.0.clone(), plan_with(REAL), &TripConfig::default(), build);
    assert!((bench.steps(4)[0] - 0.0).abs() < 1e-5);
    assert_eq!(bench.steps(5), [0.5; 9]);
}

/// A real mirror that cannot tell its shape.
fn without_read_back(name: &str) -> FakeRealMirror {
    let mut real = FakeRealMirror::at(0.5, REAL, name);
    real.0.reads_back = false;
    real
}

#[test]
fn a_restart_keeps_the_slew_whether_or_not_the_mirror_took_the_command_that_a_kill_cut_short() {
    for was_taken in [false, true] {
        let real = without_read_back("killed");
        let (path, mut killed) = (saved_path(&real.0.device.name, 9).unwrap(), guard(&real.0).unwrap());
        (0..2).for_each(|_| _ = killed.send(&[1.0; 9], &[0.5; 9]));
        // A send that fails leaves the file as a kill in the middle of it would.
        real.0.state().refusals = u32::from(!was_taken);
        real.0.state().false_refusals = u32::from(was_taken);
        assert!(killed.send(&[1.0; 9], &[0.5; 9]).is_none());
        let (left, shape) = (std::fs::read(&path).unwrap(), real.0.shape());
        drop(killed);

        for wanted in [0.25, 1.0] {
            std::fs::write(&path, &left).unwrap();
            real.0.state().shape.clone_from(&shape);
            let mut restarted = guard(&real.0).unwrap();
            assert!((restarted.sent()[0] - 0.75).abs() < 1e-6);
            restarted.send(&[wanted; 9], &[0.5; 9]).unwrap();
            assert_eq!(real.0.shape(), restarted.sent());
        }
    }
}

#[test]
fn a_restart_after_a_clean_end_sends_no_command_twice() {
    let real = without_read_back("clean");
    for _ in 0..2 {
        guard(&real.0).unwrap().hold();
    }
    assert_eq!(real.0.state().sends, 2);
}

#[test]
fn a_saved_shape_is_not_taken_up_under_keys_that_give_it_another_meaning() {
    const RECODED: &str = "driver = 'bmc'\nserial = 'any'\nsquare_root = true";
    let real = without_read_back("recoded");
    let run = |keys: &str| {
        let mirror = real.0.clone();
        mirror.state().limits = limits(&format!("flat = 0.5\nmin = 0\nmax = 1\nslew = 0.125\n{keys}"));
        guard(&mirror).map(|mut guard| guard.hold())
    };
    assert_eq!(run(""), Ok(true));
    assert!(run(RECODED).unwrap_err().message.contains("would make it jump"));
    assert_eq!((run("safe = 0"), run(RECODED)), (Ok(true), Ok(true)));
}

#[test]
fn a_command_that_the_first_release_saved_is_taken_up_within_the_slew() {
    let real = without_read_back("upgraded");
    let saved = [b"strehl/1", bytemuck::cast_slice::<f32, u8>(&[0.75; 9])].concat();
    std::fs::write(saved_path(&real.0.device.name, 9).unwrap(), saved).unwrap();
    // That release saved a command only after it had sent it.
    real.0.state().shape.fill(0.875);
    assert!(guard(&real.0).unwrap().approach(false));
    assert_eq!(real.0.shape(), [0.5; 9]);
}

#[test]
fn parking_outlasts_refusals_and_keeps_the_slew_after_one_that_was_taken_after_all() {
    let real = without_read_back("reluctant");
    let mut guard = guard(&real.0).unwrap();
    guard.send(&[1.0; 9], &[0.5; 9]).unwrap();
    real.0.state().false_refusals = 1;
    assert!(guard.send(&[1.0; 9], &[0.5; 9]).is_none());
    real.0.state().refusals = 25;
    assert_eq!((guard.park(), real.0.shape()), (Ok(()), vec![0.5; 9]));
}

#[test]
fn a_mirror_that_refuses_every_other_command_is_parked() {
    let real = without_read_back("busy");
    let mut guard = guard(&real.0).unwrap();
    (0..4).for_each(|_| _ = guard.send(&[0.9; 9], &[0.5; 9]));
    real.0.state().refuses_every_other = true;
    assert_eq!((guard.park(), real.0.shape()), (Ok(()), vec![0.5; 9]));
}

#[test]
fn parking_gives_up_on_a_mirror_that_refuses_for_good() {
    let real = without_read_back("gone");
    let mut guard = guard(&real.0).unwrap();
    guard.send(&[1.0; 9], &[0.5; 9]).unwrap();
    real.0.state().refuses = true;
    assert!(guard.park().unwrap_err().message.contains("could not be parked: refused"));
}

#[test]
fn a_guard_that_is_dropped_parks_within_the_slew() {
    let mirror = StrictMirror::at(&[0.5; 9], &limits("flat = 0.5\nsafe = 0\nslew = 0.11"));
    guard(&mirror).unwrap().hold();
    assert_eq!((mirror.shape(), mirror.state().sends), (vec![0.0; 9], 1 + 5));
}
