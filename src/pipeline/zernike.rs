//! Zernike's modes, in Noll's order.

use strehl_linalg::Dense;

use super::Places;

/// Returns the radial and the azimuthal order of Noll's `index`, which is 1 for piston.
fn orders(index: usize) -> (usize, usize) {
    let radial = ((8 * index - 7).isqrt() - 1) / 2;
    let within = index - radial * (radial + 1) / 2;
    (radial, if radial.is_multiple_of(2) { within / 2 * 2 } else { (within - 1) / 2 * 2 + 1 })
}

/// Returns the factor that gives Noll's `index` an rms of 1 over the unit circle.
pub fn norm(index: usize) -> f64 {
    let (radial, azimuthal) = orders(index);
    (((radial + 1) * if azimuthal > 0 { 2 } else { 1 }) as f64).sqrt()
}

/// Returns `count` modes as `[count, places]`, starting from tip. Each is 1 at its highest on the unit circle.
pub fn values(places: &Places, count: usize) -> Dense {
    let top = orders(count + 1).0;
    let mut values = Dense::zeros(places.len(), count);
    // R(n, m) is in row n + 1, and stays zero where m > n or n - m is odd.
    let mut radials = vec![vec![0.0; top + 2]; top + 2];
    radials[1][0] = 1.0;
    for (number, place) in places.known() {
        let (rho, angle) = (place[0].hypot(place[1]), place[1].atan2(place[0]));
        // Unlike the explicit sum of powers, this recurrence stays accurate at any order.
        for n in 1..=top {
            for m in (n % 2..=n).step_by(2) {
                radials[n + 1][m] = rho * (radials[n][m.abs_diff(1)] + radials[n][m + 1]) - radials[n - 1][m];
            }
        }
        let sines_and_cosines: Vec<_> = (0..=top).map(|m| (m as f64 * angle).sin_cos()).collect();
        for (index, value) in (2..).zip(values.row_mut(number)) {
            let (n, m) = orders(index);
            *value = radials[n + 1][m]
                * if m > 0 && index % 2 == 1 { sines_and_cosines[m].0 } else { sines_and_cosines[m].1 };
        }
    }
    values.transposed()
}
