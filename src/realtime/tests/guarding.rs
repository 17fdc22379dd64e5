use super::*;
use crate::realtime::claim::saved_path;

const REAL: &str = "flat = 0.5\nmin = 0.25\nmax = 1\nslew = 0.125";

fn guard(mirror: &StrictMirror) -> crate::error::Result<Guard> {
    let limits = mirror.glass().limits.clone();
    Guard::new(Box::new(mirror.clone()), limits, Duration::ZERO)
}

/// A mirror that passes for real, and whose saved command is removed afterwards.
struct Real(StrictMirror);

impl Real {
    fn at(value: f32, keys: &str, name: &str) -> Self {
        Self(StrictMirror {
            device: Device::real(format!("{name} {}", std::process::id())),
            ..StrictMirror::at(&[value; 9], &limits(keys))
        })
    }
}

impl Drop for Real {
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
fn the_whole_step_is_shortened_by_one_factor() {
    for keys in ["neighbour = 0.25", "stroke = 0.375"] {
        let mirror = StrictMirror::at(&[0.0; 9], &limits(keys));
        let mut guard = guard(&mirror).unwrap();
        assert!(guard.send(&[1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.5], &[0.0; 9]).unwrap().shortened);
        assert_eq!(mirror.shape(), [0.25, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.125]);
    }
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
            guard(&Real::at(0.0, keys, "unlimited").0).err().unwrap().message.contains("explicit limits")
        );
    }
}

#[test]
fn two_loops_cannot_take_one_mirror() {
    let real = Real::at(0.5, REAL, "contested");
    let first = guard(&real.0).unwrap();
    assert!(guard(&real.0).err().unwrap().message.contains("another loop"));
    drop(first);
    assert!(guard(&real.0).is_ok());
    assert_eq!(real.0.glass().sends, 0);
}

#[test]
fn a_mirror_ramps_in_from_its_read_back_even_from_outside_the_limits() {
    let real = Real::at(-0.5, REAL, "unpowered");
    let mut bench = Bench::of(real.0.clone(), plan_with(REAL), &TripConfig::default(), on_cpu);
    assert!((bench.steps(4)[0] - 0.0).abs() < 1e-5);
    assert_eq!(bench.steps(5), [0.5; 9]);
}

#[test]
fn a_mirror_that_cannot_read_back_starts_from_the_command_that_a_killed_loop_left() {
    let mut real = Real::at(0.5, REAL, "mute");
    real.0.reads_back = false;
    let mut killed = guard(&real.0).unwrap();
    (0..10).for_each(|_| _ = killed.send(&[0.9; 9], &[0.5; 9]));
    // Nothing that it sends on its way out arrives.
    real.0.glass().refuses = true;
    assert!(killed.park().unwrap_err().message.contains("could not be parked: refused"));
    drop(killed);
    assert_eq!(guard(&real.0).unwrap().sent(), [0.9; 9]);
}

#[test]
fn a_guard_that_is_dropped_parks_within_the_slew() {
    let mirror = StrictMirror::at(&[0.5; 9], &limits("flat = 0.5\nsafe = 0\nslew = 0.11"));
    guard(&mirror).unwrap().hold();
    assert_eq!((mirror.shape(), mirror.glass().sends), (vec![0.0; 9], 1 + 5));
}
