//! The level that leaves only a window's brightest pixels, for a centre of gravity.

use super::CalibratedFrame;
use super::strips::ZEROS;
use crate::engine::cpu::Simd;
use crate::engine::cpu::vectors::{Eight, Pixel};

/// The largest `sensor.brightest_pixels`.
const MOST_PIXELS: usize = 255;

/// The brightest pixel of each window that is not among its `count` brightest.
///
/// This is a function of its own, so that its stack costs the other centroids nothing.
#[inline(never)]
pub(super) fn cuts<P: Pixel>(
    simd: Simd,
    frame: &CalibratedFrame<P>,
    windows: &[[u32; 4]; 8],
    count: usize,
) -> Eight {
    let mut room = [ZEROS; MOST_PIXELS + 1];
    let brightest = &mut room[..=count];
    simd.run_with(
        #[inline(always)]
        |simd| keep_brightest(simd, frame, windows, brightest),
    );
    room[count]
}

/// Fills `brightest` with each window's brightest pixels, in falling order.
#[inline(always)]
fn keep_brightest<P: Pixel>(
    simd: Simd,
    frame: &CalibratedFrame<P>,
    windows: &[[u32; 4]; 8],
    brightest: &mut [Eight],
) {
    let [widest, tallest] = [2, 3].map(|side| windows.iter().map(|window| window[side]).max().unwrap_or(0));
    for column in (0..widest).step_by(8) {
        let strips = windows.map(|window| frame.strip(window, column));
        for row in 0..tallest {
            let mut rows = [ZEROS; 8];
            for (read, strip) in rows.iter_mut().zip(&strips) {
                if row < strip.height {
                    *read = simd.and(
                        frame.row(simd, strip.start + row as usize * frame.width, None).0,
                        strip.kept_columns,
                    );
                }
            }
            // Eight pixels sink through the list together, so that none waits for the one before.
            let mut sinking = simd.transpose(rows);
            for kept in brightest.iter_mut() {
                for pixel in &mut sinking {
                    (*kept, *pixel) = (simd.larger(*kept, *pixel), simd.smaller(*kept, *pixel));
                }
            }
        }
    }
}
