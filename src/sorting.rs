//! Sorts short lists without a copy of the sorting code for each comparison.
//!
//! The standard sort is compiled anew for every closure, at about 10 KB each. These share one copy, which sorts the
//! items' places. They allocate, so nothing on a frame's way uses them.

use std::cmp::Ordering;

/// Stable sorts, with the results of `sort_by` and `sort_by_key`.
pub trait Sort<T> {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> Sort<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        for (a, b) in swaps(self.len(), &|a, b| compare(&self[a], &self[b])) {
            self.swap(a, b);
        }
    }
}

/// The swaps that sort `count` items, which `compare` knows by their first places.
#[inline(never)]
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources: Vec<_> = (0..count).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    let mut swaps = Vec::new();
    for first in 0..count {
        let mut place = first;
        while sources[place] != first {
            let source = std::mem::replace(&mut sources[place], place);
            swaps.push((place, source));
            place = source;
        }
        sources[place] = place;
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_list_of_up_to_six_is_ordered_as_the_standard_sort_does_it() {
        for (count, code) in (0..=6).flat_map(|count| (0..4_u32.pow(count)).map(move |code| (count, code))) {
            let mut own: Vec<_> = (0..count).map(|place| (code >> (2 * place) & 3, place)).collect();
            let mut standard = own.clone();
            own.order_by_key(|item| item.0);
            standard.sort_by_key(|item| item.0);
            assert_eq!(own, standard);
        }
    }
}
