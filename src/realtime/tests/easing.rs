//! The neighbour and stroke limits. The actuators are three by three, numbered row by row.

use rand::Rng;

use super::guarding::guard;
use super::*;
use crate::pipeline::ARITHMETIC_VERSION;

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
    assert_eq!(eased("neighbour = 0.25", ARITHMETIC_VERSION, last, wanted), (sent, 1));
}

#[test]
fn a_pair_that_moves_apart_shares_the_excess_in_proportion() {
    let wanted = [0.375, -0.125, 0.0, 0.125, 0.0, 0.0, 0.0, 0.0, 0.0];
    let sent = vec![0.1875, -0.0625, 0.0, 0.125, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(eased("neighbour = 0.25", ARITHMETIC_VERSION, [0.0; 9], wanted), (sent, 2));
}

#[test]
fn an_actuator_that_gives_way_holds_back_the_slope_above_it() {
    let wanted = [9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 9.0, 0.0];
    let sent = vec![1.0, 0.75, 0.5, 0.75, 0.5, 0.25, 0.5, 0.25, 0.0];
    assert_eq!(eased("neighbour = 0.25", ARITHMETIC_VERSION, [0.0; 9], wanted), (sent, 8));
}

#[test]
fn at_the_stroke_limit_what_moves_outward_shares_what_the_others_give_up() {
    let last = [0.5, 0.25, 0.0, 0.25, 0.0, 0.0, 0.0, 0.0, 0.0];
    let wanted = [0.25, 0.625, -0.125, -0.25, 0.0, 0.0, 0.0, 0.0, 0.0];
    let sent = vec![0.25, 0.4375, -0.0625, -0.25, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(eased("stroke = 1", ARITHMETIC_VERSION, last, wanted), (sent, 2));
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

/// A guard that skips the checks which its bounds make needless must send what one that never skips them does.
#[test]
fn the_bounds_that_spare_the_checks_change_no_command() {
    const ACROSS: usize = 23;
    let positions: Vec<_> =
        (0..ACROSS * ACROSS).map(|index| [(index % ACROSS) as f32, (index / ACROSS) as f32]).collect();
    let (mut shortened, mut free) = (0, 0);
    for seed in 0..60 {
        let mut random = random(seed);
        let stroke = [8.0, 20.0, 1000.0][seed as usize % 3];
        let keys = format!(
            "min = -0.3\nmax = 0.3\nslew = 0.05\nneighbour = 0.2\nstroke = {stroke}\ndead = [300]\n\
             slaves = [{{ actuator = 0, masters = [40, 500] }}]"
        );
        let limits =
            Arc::new(Limits::load(&mirror_config(&keys), positions.len(), Some(positions.clone())).unwrap());
        let mirrors = [(); 2].map(|()| StrictMirror::at(&limits.flat, &limits));
        let [mut quick, mut thorough] = mirrors.each_ref().map(|mirror| guard(mirror).unwrap());
        let size = [0.002, 0.01, 0.06, 0.02][seed as usize % 4];
        for _ in 0..150 {
            let wanted: Vec<f32> =
                quick.sent().iter().map(|last| last + random.random_range(-size..size)).collect();
            let (choice, shape) = (random.random_range(0..30), thorough.sent().to_vec());
            thorough.assume(&shape);
            let admitted =
                [(&mut quick, &mirrors[0]), (&mut thorough, &mirrors[1])].map(|(guard, mirror)| {
                    mirror.state().refusals = u32::from(choice == 0);
                    match choice {
                        1 => _ = guard.hold(),
                        2 => _ = guard.approach(true),
                        _ => {}
                    }
                    let admitted = guard.send(&wanted, &limits.flat)?;
                    let outcome = (admitted.altered, admitted.shortened, guard.saturated(admitted));
                    guard.look_ahead();
                    Some(outcome)
                });
            assert!(admitted[0] == admitted[1] && mirrors[0].shape() == mirrors[1].shape(), "seed {seed}");
            *if admitted[0].is_some_and(|outcome| outcome.1) { &mut shortened } else { &mut free } += 1;
        }
    }
    assert!(shortened > 1000 && free > 1000, "{shortened} and {free}");
}

#[test]
fn the_second_arithmetic_sums_the_stroke_in_order_and_the_third_in_lanes() {
    // Added one after another to the first value, each small one is lost in rounding. Added to each other first,
    // they take the stroke over its limit.
    let mut wanted = [6e-17; 9];
    wanted[0] = 1.0;
    for (arithmetic, is_shortened) in [(2, false), (3, true)] {
        let mut guard = guard(&StrictMirror::at(&[0.0; 9], &limits("stroke = 1"))).unwrap();
        guard.follow_arithmetic(arithmetic);
        assert_eq!(guard.send(&wanted, &[0.0; 9]).unwrap().shortened, is_shortened);
    }
}
