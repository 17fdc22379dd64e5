//! The neighbour and stroke limits. The actuators are three by three, numbered row by row.

use rand::Rng;

use super::guarding::guard;
use super::*;

/// Returns what the guard sends for `wanted` after `last`, and how many actuators it counts as being at a
/// limit.
fn eased(keys: &str, arithmetic: u32, last: [f32; 9], wanted: [f32; 9]) -> (Vec<f32>, u32) {
    let mirror = StrictMirror::at(&last, &limits(keys));
    let mut guard = guard(&mirror).unwrap();
    guard.follow_arithmetic(arithmetic);
    let admitted = guard.send(&wanted, &[0.0; 9]).unwrap();
    assert!(admitted.shortened);
    (mirror.shape(), guard.saturated(admitted))
}

#[test]
fn a_pair_at_its_limit_holds_back_no_other_actuator() {
    let last = [0.25, 0.0, 0.0, 0.125, 0.0, 0.0, 0.0, 0.0, 0.0];
    let wanted = [0.375, 0.0, 0.125, 0.25, 0.125, 0.0, 0.0, 0.0, -0.125];
    let sent = vec![0.25, 0.0, 0.125, 0.25, 0.125, 0.0, 0.0, 0.0, -0.125];
    assert_eq!(eased("neighbour = 0.25", 2, last, wanted), (sent, 1));
}

#[test]
fn a_pair_that_moves_apart_shares_the_excess_in_proportion() {
    let wanted = [0.375, -0.125, 0.0, 0.125, 0.0, 0.0, 0.0, 0.0, 0.0];
    let sent = vec![0.1875, -0.0625, 0.0, 0.125, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(eased("neighbour = 0.25", 2, [0.0; 9], wanted), (sent, 2));
}

#[test]
fn an_actuator_that_gives_way_holds_back_the_slope_above_it() {
    let wanted = [9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 0.0];
    let sent = vec![1.0, 0.75, 0.5, 0.75, 0.5, 0.25, 0.5, 0.25, 0.0];
    assert_eq!(eased("neighbour = 0.25", 2, [0.0; 9], wanted), (sent, 8));
}

#[test]
fn at_the_stroke_limit_what_moves_outward_shares_what_the_others_give_up() {
    let last = [0.5, 0.25, 0.0, 0.25, 0.0, 0.0, 0.0, 0.0, 0.0];
    let wanted = [0.25, 0.625, -0.125, -0.25, 0.0, 0.0, 0.0, 0.0, 0.0];
    let sent = vec![0.25, 0.4375, -0.0625, -0.25, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(eased("stroke = 1", 2, last, wanted), (sent, 2));
}

#[test]
fn in_the_first_arithmetic_the_whole_step_is_shortened_by_one_factor() {
    for keys in ["neighbour = 0.25", "stroke = 0.375"] {
        let (sent, _) = eased(keys, 1, [0.0; 9], [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.5]);
        assert_eq!(sent, [0.25, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.125]);
    }
}

#[test]
fn a_ramp_along_the_limits_never_passes_them_and_arrives() {
    for seed in 0..3000 {
        let mut random = random(seed);
        let keys = ["neighbour = 0.1", "stroke = 3.3", "neighbour = 0.1\nstroke = 3.3"][seed as usize % 3];
        let ramp = [0.3, 0.01, 0.0007][seed as usize / 3 % 3];
        let walled = limits(&format!("{keys}\nmin = -1\nmax = 1"));
        // The ramp runs between two shapes that are pressed against the limits, and often against the same
        // ones.
        let push: Vec<f32> = (0..9).map(|_| random.random_range(0.0..1.0)).collect();
        let [start, safe] = [(); 2].map(|()| {
            let mut pressed = guard(&StrictMirror::at(&[0.0; 9], &walled)).unwrap();
            let lift = random.random_range(-0.3..0.3);
            for _ in 0..5 {
                let wanted: Vec<f32> =
                    push.iter().map(|push| push + lift + random.random_range(0.0..0.3)).collect();
                pressed.send(&wanted, &[0.0; 9]).unwrap();
            }
            pressed.sent().to_vec()
        });
        let limits = Arc::new(Limits { safe: safe.clone(), slew: ramp, ramp, ..Limits::clone(&walled) });
        let mirror = StrictMirror::at(&start, &limits);
        let mut guard = guard(&mirror).unwrap();
        guard.hold();
        assert_eq!((guard.park(), mirror.shape()), (Ok(()), safe.clone()), "seed {seed}");
        let distance =
            start.iter().zip(&safe).fold(0f32, |most, (start, safe)| most.max((start - safe).abs()));
        let sends = mirror.state().sends;
        assert!(sends as f32 <= 1.02 * distance / ramp + 4.0, "seed {seed}: {sends} commands");
    }
}
