//! Puts the files of a series in order by the numbers in their names, and finds what is in doubt about that.
//!
//! The numbers are compared from left to right. They are whole and without signs, unless the names themselves show
//! otherwise or the user says so.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::names::{Number, NumberedName, pattern};
use crate::formats::read::selector::{AS_IS, Selector};
use crate::sorting::Sort;

const HOUR_S: i128 = 3600;
const DAY_S: i128 = 24 * HOUR_S;
/// A decimal fraction is compared by this many digits.
const FRACTION_DIGITS: usize = 30;

/// What the user has said about the order.
#[derive(Clone, Copy, Default)]
pub struct Stated {
    /// Points are decimal points, and dashes are minus signs.
    pub by_value: bool,
    overnight: bool,
    /// The files are in the order in which they were last changed.
    pub by_time_saved: bool,
    /// The plain order is right, and the files are one run.
    pub as_is: bool,
}

impl Stated {
    pub fn take(selector: &mut Selector) -> Self {
        Self {
            by_value: selector.take_flag("by-value"),
            overnight: selector.take_flag("overnight"),
            by_time_saved: selector.take_flag("by-time-saved"),
            as_is: selector.take_flag(AS_IS),
        }
    }
}

/// What one or more neighbouring numbers of a name mean together.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Whole,
    /// Two numbers with a point or a comma between them.
    Decimal,
    Clock,
    Date {
        is_year_first: bool,
    },
}

struct Field {
    meaning: Meaning,
    places: Range<usize>,
}

/// The order of a series, in the making.
pub struct Order<'a> {
    names: &'a [&'a NumberedName],
    stated: Stated,
    /// For each name, a value for each of its numbers. The files are sorted by these.
    pub keys: Vec<Vec<i128>>,
    pub notes: Vec<String>,
    pub doubts: Vec<String>,
}

fn fraction_value(digits: &str) -> i128 {
    format!("{digits:0<FRACTION_DIGITS$.FRACTION_DIGITS$}").parse().unwrap_or_default()
}

/// The ranks that these keys give to the names.
fn ranking(keys: &[Vec<i128>]) -> Vec<usize> {
    let mut ranking: Vec<_> = (0..keys.len()).collect();
    ranking.order_by_key(|&name| &keys[name]);
    ranking
}

impl<'a> Order<'a> {
    /// Orders the names of one series, of which there must be at least one.
    pub fn of(names: &'a [&'a NumberedName], stated: Stated) -> Self {
        let keys =
            names.iter().map(|name| name.numbers.iter().map(|number| number.value).collect()).collect();
        let mut order = Self { names, stated, keys, notes: Vec::new(), doubts: Vec::new() };
        let fields: Vec<_> =
            order.fields().into_iter().filter(|field| order.varies(field.places.clone())).collect();
        for field in &fields {
            let last = field.places.end - 1;
            let has_point = names[0].numbers[last].follows_point();
            if field.meaning == Meaning::Decimal
                || field.meaning == Meaning::Clock && field.places.len() % 2 == 0 && has_point
            {
                order.read_fraction(last);
            }
            order.read_signs(field);
        }
        let plain = stated.overnight.then(|| ranking(&order.keys));
        match fields.first() {
            Some(Field { meaning: Meaning::Date { is_year_first: false }, places })
                if places.clone().filter(|&place| order.varies(place..place + 1)).count() > 1 =>
            {
                order.doubt("the dates in the names do not begin with the year", "by-time-saved");
            }
            Some(Field { meaning, places }) => {
                let is_settled = *meaning == Meaning::Clock && order.pass_midnight(places.start);
                if let Some(place) =
                    places.clone().find(|&place| order.varies(place..place + 1)).filter(|_| !is_settled)
                {
                    order.pass_other_turn(place);
                }
            }
            None => {}
        }
        if plain.is_some_and(|plain| ranking(&order.keys) == plain) {
            order.doubt("[overnight] finds no time in the names that begins again", "by-time-saved");
        }
        if stated.by_time_saved {
            order.doubts.clear();
        }
        order.look_for_several_series(&fields);
        order
    }

    fn numbers(&self, place: usize) -> impl Iterator<Item = &'a Number> + Clone + use<'a> {
        self.names.iter().filter_map(move |name| name.numbers.get(place))
    }

    /// The digits of those numbers in a place that are longer than its shortest.
    fn longer_digits(&self, place: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        let digits = self.numbers(place).map(|number| number.digits.as_str());
        let shortest = digits.clone().map(str::len).min().unwrap_or(0);
        digits.filter(move |digits| digits.len() > shortest)
    }

    /// What tells apart the names by these places.
    fn spelling(name: &NumberedName, places: Range<usize>) -> Vec<(&str, &str)> {
        name.numbers[places].iter().map(|number| (number.sign, number.digits.as_str())).collect()
    }

    fn varies(&self, places: Range<usize>) -> bool {
        let first = Self::spelling(self.names[0], places.clone());
        self.names.iter().any(|name| Self::spelling(name, places.clone()) != first)
    }

    fn doubt(&mut self, doubt: &str, other_order: &str) {
        if !self.stated.as_is {
            self.doubts.push(format!(
                "{doubt}, so the files may be out of order; add [{other_order}] to the folder's name if they are, and [{AS_IS}] if not"
            ));
        }
    }

    /// Groups the numbers of the names.
    fn fields(&self) -> Vec<Field> {
        let first = &self.names[0].numbers;
        let before = |place: usize| first.get(place).map(|number| number.before.as_str());
        let all = |place: usize, holds: &dyn Fn(&Number) -> bool| {
            place < first.len() && self.numbers(place).all(holds)
        };
        let under = |place, limit| all(place, &|number| number.digits.len() <= 2 && number.value < limit);
        let has_digits = |place, digits| all(place, &|number| number.digits.len() == digits);
        let is_year = |place| all(place, &|number| (1970..2200).contains(&number.value));
        let (mut fields, mut at) = (Vec::new(), 0);
        while at < first.len() {
            let marks = before(at + 1).zip(before(at + 2));
            let is_three = marks
                .is_some_and(|(a, b)| a == b && ["-", "_", ".", ":"].contains(&a) || (a, b) == ("h", "m"));
            // Such a clock may go on to the millisecond or the microsecond.
            let is_compact_clock = [6, 9, 12].into_iter().any(|digits| {
                let clock = |number: &Number| number.value / 10i128.pow(digits as u32 - 6);
                has_digits(at, digits)
                    && all(at, &|number| {
                        clock(number) / 10_000 < 24
                            && clock(number) / 100 % 100 < 60
                            && clock(number) % 100 < 61
                    })
                    && !all(at, &|number| clock(number) < 10_000)
            });
            // Three counters look like a clock that is not padded, but they do not leap over the hours of the day.
            let leaps_over_day = all(at, &|number| !(8..17).contains(&number.value))
                && !all(at, &|number| number.value < 8)
                && !all(at, &|number| number.value > 16);
            let has_other_point = self.may_be_fraction(at + 1);
            let (meaning, mut end) = match () {
                () if is_three && is_year(at) && under(at + 1, 13) && under(at + 2, 32) => {
                    (Meaning::Date { is_year_first: true }, at + 3)
                }
                () if is_three && under(at, 32) && under(at + 1, 32) && is_year(at + 2) => {
                    (Meaning::Date { is_year_first: false }, at + 3)
                }
                () if is_three
                    && under(at, 24)
                    && under(at + 1, 60)
                    && under(at + 2, 61)
                    && (has_digits(at + 1, 2) && has_digits(at + 2, 2) || leaps_over_day) =>
                {
                    (Meaning::Clock, at + 3)
                }
                () if is_compact_clock => (Meaning::Clock, at + 1),
                () if has_other_point || matches!(before(at + 1), Some("." | ",")) => {
                    (Meaning::Decimal, at + 2)
                }
                () => (Meaning::Whole, at + 1),
            };
            let has_part_of_second = matches!(before(end), Some("." | ","))
                || matches!(before(end), Some("-" | "_")) && all(end, &|number| number.digits.len() >= 3);
            end +=
                usize::from(meaning == Meaning::Clock && first[at].digits.len() <= 6 && has_part_of_second);
            fields.push(Field { meaning, places: at..end });
            at = end;
        }
        fields
    }

    /// Whether a number after a `p` or an underscore may be the fraction of the one before it.
    fn may_be_fraction(&self, place: usize) -> bool {
        let numbers = &self.names[0].numbers;
        let longer = || self.longer_digits(place);
        // An underscore parts all kinds of numbers, so there it takes a leading 0 that pads nothing.
        let is_shown = match numbers.get(place).map(|number| number.before.as_str()) {
            Some("p") => longer().next().is_some(),
            Some("_") => longer().any(|digits| digits.starts_with('0')),
            _ => false,
        };
        let begins_more = numbers
            .get(place + 1)
            .is_some_and(|next| next.follows_point() || ["-", ":"].contains(&&*next.before));
        // A counter that grows by a digit passes a round number, and a fraction never ends in a needless 0.
        is_shown
            && !begins_more
            && !longer().any(|digits| digits.ends_with('0'))
            && self.numbers(place).all(|number| number.sign.is_empty())
    }

    /// Decides whether the number after a point is a fraction, in which .25 comes before .3, or a counter.
    fn read_fraction(&mut self, place: usize) {
        let mut as_fractions = self.keys.clone();
        as_fractions
            .iter_mut()
            .zip(self.numbers(place))
            .for_each(|(key, number)| key[place] = fraction_value(&number.digits));
        // Neither a counter nor a fraction has a needless 0, unless that pads it to the shortest length.
        let longer = || self.longer_digits(place);
        let is_fraction = longer().any(|digits| digits.starts_with('0'));
        let is_counter = longer().any(|digits| digits.ends_with('0'));
        if self.stated.by_value || is_fraction && !is_counter {
            self.keys = as_fractions;
        } else if is_fraction == is_counter && ranking(&as_fractions) != ranking(&self.keys) {
            self.doubt(
                "the numbers after a point in the names are taken as counters, and not as fractions",
                "by-value",
            );
        }
    }

    /// A dash that only some names have is a minus sign. One that all have may be a mere dash.
    fn read_signs(&mut self, Field { places, .. }: &Field) {
        let negative = self.numbers(places.start).filter(|number| number.sign == "-").count();
        let follows_letter = self.names[0].numbers[places.start].before.ends_with(char::is_alphanumeric);
        if negative == self.names.len() && follows_letter {
            return;
        }
        if negative == self.names.len() && !self.stated.by_value {
            return self
                .doubt("the dash before a number in the names is not taken as a minus sign", "by-value");
        }
        for (key, name) in self.keys.iter_mut().zip(self.names) {
            if name.numbers[places.start].sign == "-" {
                key[places.clone()].iter_mut().for_each(|value| *value = -*value);
            }
        }
    }

    /// Moves the times after midnight to the end, if the clock shows that the series ran through it. Returns
    /// whether it did so, or has a doubt.
    fn pass_midnight(&mut self, place: usize) -> bool {
        // A compact clock counts in so many parts of a second.
        let parts =
            (self.names[0].numbers[place].digits.len() as u32).checked_sub(6).map(|more| 10i128.pow(more));
        let second_of_day = |key: &[i128]| match parts.map(|parts| key[place] / parts) {
            Some(clock) => clock / 10_000 * HOUR_S + clock / 100 % 100 * 60 + clock % 100,
            None => key[place] * HOUR_S + key[place + 1] * 60 + key[place + 2],
        };
        let mut times: Vec<_> = self.keys.iter().map(|key| second_of_day(key)).collect();
        times.sort_unstable();
        let Some((pause, start)) = times.windows(2).map(|pair| (pair[1] - pair[0], pair[1])).max() else {
            return false;
        };
        let pause_at_midnight = DAY_S - (times[times.len() - 1] - times[0]);
        let is_plain = pause > DAY_S / 2 && pause_at_midnight <= HOUR_S && !self.stated.as_is;
        if self.stated.overnight || is_plain {
            for key in self.keys.iter_mut().filter(|key| second_of_day(key) < start) {
                key[place] += parts.map_or(24, |parts| 240_000 * parts);
            }
            self.notes.push("the times in the names run through midnight".into());
        } else if pause > pause_at_midnight {
            self.doubt("the times in the names may run through midnight", "overnight");
        }
        self.stated.overnight || pause > pause_at_midnight
    }

    /// Looks for a number that begins again, as an hour, a day or a month does in a form that is not recognised. Its
    /// first two digits then lie at both ends of their range, with a gap between.
    fn pass_other_turn(&mut self, place: usize) {
        let width = self.names[0].numbers[place].digits.len();
        if width > 8 || width % 2 == 1 || self.numbers(place).any(|number| number.digits.len() != width) {
            return;
        }
        let unit = 10i128.pow(width as u32 - 2);
        let leading =
            Vec::from_iter(self.numbers(place).map(|number| number.value / unit).collect::<BTreeSet<_>>());
        let Some((gap, start)) = leading.windows(2).map(|pair| (pair[1] - pair[0], pair[1])).max() else {
            return;
        };
        let (least, most) = (leading[0], leading[leading.len() - 1]);
        if self.stated.overnight {
            self.keys
                .iter_mut()
                .filter(|key| key[place] < start * unit)
                .for_each(|key| key[place] += 100 * unit);
        } else if least <= 1 && matches!(most, 12 | 23 | 28..=31 | 59) && 2 * gap > most {
            self.doubt("a number in the names may begin again, as an hour or a day does", "overnight");
        }
    }

    /// Two fields are two axes, such as time and channel, if each takes several values while the other stands still.
    fn look_for_several_series(&mut self, fields: &[Field]) {
        let repeats_with_others = |field: &Field, other: &Field| {
            let mut partners = HashMap::new();
            self.names.iter().any(|name| {
                let partner = Self::spelling(name, other.places.clone());
                *partners.entry(Self::spelling(name, field.places.clone())).or_insert(partner.clone())
                    != partner
            })
        };
        let is_axis = |field: &&Field| {
            fields.iter().any(|other| repeats_with_others(field, other) && repeats_with_others(other, field))
        };
        let values = |field: &&Field| {
            self.names
                .iter()
                .map(|name| Self::spelling(name, field.places.clone()))
                .collect::<HashSet<_>>()
                .len()
        };
        if let Some(shortest) =
            fields.iter().filter(is_axis).min_by_key(values).filter(|_| !self.stated.as_is)
        {
            self.doubts.push(format!(
                "two numbers in the names vary apart, so it may hold {} series, which are read as one run; \
                 choose one by adding [{}] to the folder's name, or add [{AS_IS}]",
                values(&shortest),
                pattern(self.names, &Vec::from_iter(shortest.places.clone())).escape_debug()
            ));
        }
    }
}
