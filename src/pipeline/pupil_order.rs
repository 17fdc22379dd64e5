//! Finds which of a pyramid's pupils each column of `sensor.pupils` lies in.

use crate::formats::warn_about;

const NAMES: [&str; 4] = ["A", "B", "C", "D"];

/// Returns the columns that lie in A (low x, low y), B (high x, low y), C and D, if there is one in each quarter.
fn columns_in_order(points: &[[u32; 4]], width: usize) -> Option<[usize; 4]> {
    let sum = |column: usize, along: fn(u64, u64) -> u64| -> u64 {
        points.iter().map(|point| along(point[column].into(), width.max(1) as u64)).sum()
    };
    let [xs, ys] = [|index, width| index % width, |index, width| index / width]
        .map(|along| [0, 1, 2, 3].map(|column| sum(column, along)));
    let is_high = |sums: [u64; 4], column: usize| usize::from(4 * sums[column] > sums.iter().sum());
    let find = |pupil: usize| (0..4).find(|&column| is_high(xs, column) + 2 * is_high(ys, column) == pupil);
    Some([find(0)?, find(1)?, find(2)?, find(3)?])
}

/// Sorts the columns if the rig says so, and warns that they are out of order if it says nothing.
pub fn apply(points: &mut [[u32; 4]], width: usize, sort: Option<bool>, subject: &str) {
    match (columns_in_order(points, width), sort) {
        (Some([0, 1, 2, 3]), _) | (_, Some(false)) | (None, None) => {}
        (Some(order), Some(true)) => {
            points.iter_mut().for_each(|point| *point = order.map(|column| point[column]))
        }
        (None, Some(true)) => {
            warn_about(subject, "its columns do not lie in four quarters, so they are not sorted")
        }
        (Some(order), None) => {
            let name = |column: usize| NAMES[order.iter().position(|&other| other == column).unwrap_or(0)];
            let doubt = format!(
                "its columns lie in the pupils {}, and are taken as A, B, C, D, which gives other signals; set \
                 sensor.sort_pupils = true to sort them, or false if the reference and the matrix were made this way",
                [0, 1, 2, 3].map(name).join(", ")
            );
            warn_about(subject, &doubt);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_sorted_only_if_the_rig_says_so() {
        let sorted = [[11, 17, 71, 77], [12, 18, 72, 78]];
        for order in [[0, 1, 2, 3], [1, 0, 2, 3], [3, 2, 0, 1], [1, 2, 3, 0]] {
            let given = sorted.map(|point| order.map(|pupil| point[pupil]));
            for (sort, expected) in [(Some(true), sorted), (Some(false), given), (None, given)] {
                let mut points = given;
                apply(&mut points, 10, sort, "the pupils");
                assert_eq!(points, expected);
            }
        }
        assert_eq!(columns_in_order(&[[0, 2, 4, 6]], 10), None);
    }
}
