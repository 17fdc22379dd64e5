//! The name of a numbered file, as numbers and the text between them.

/// How a pattern writes a sign that some of its files have.
const ANY_SIGN: &str = "+-";

#[derive(Clone, Debug)]
pub struct Number {
    /// The text between the last number and this one's sign, in small letters.
    pub before: String,
    /// `-` or `+`, if it follows no letter and no digit, and otherwise nothing.
    pub sign: &'static str,
    pub digits: String,
    pub value: i128,
}

#[derive(Clone, Debug)]
pub struct NumberedName {
    pub numbers: Vec<Number>,
    /// The text after the last number.
    end: String,
}

impl Number {
    /// Whether it follows a point or a comma, and so may be the fraction of the number before it.
    pub fn follows_point(&self) -> bool {
        [".", ","].contains(&self.before.as_str())
    }
}

fn with_fractions(numbers: Vec<Number>) -> Vec<Number> {
    let (mut all, mut numbers) = (Vec::new(), numbers.into_iter().peekable());
    while let Some(whole) = numbers.next() {
        let none = Number { before: ".".into(), sign: "", digits: "0".into(), value: 0 };
        all.extend([whole, numbers.next_if(Number::follows_point).unwrap_or(none)]);
    }
    all
}

impl NumberedName {
    /// With `by_value`, a sign may follow a letter too, `0p5` is `0.5`, and a whole number is taken to end in `.0`. So the names of a
    /// sweep are alike, however their numbers are written.
    pub fn parse(name: &str, by_value: bool) -> Self {
        let (mut numbers, mut text) = (Vec::new(), String::new());
        for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            let run = String::from_utf8_lossy(run).to_ascii_lowercase();
            let Some(value) = run.parse().ok().filter(|_| run.starts_with(|c: char| c.is_ascii_digit()))
            else {
                text += &run;
                continue;
            };
            let is_sign = |sign: &&str| {
                let last = text.strip_suffix(sign).map(|rest| rest.chars().next_back());
                last.is_some_and(|last| {
                    last.map_or(numbers.is_empty(), |last| by_value || !last.is_alphanumeric())
                })
            };
            let sign = ["-", "+"].into_iter().find(is_sign).unwrap_or_default();
            text.truncate(text.len() - sign.len());
            if by_value && text == "p" && !numbers.is_empty() {
                text = ".".into();
            }
            numbers.push(Number { before: std::mem::take(&mut text), sign, digits: run, value });
        }
        Self { numbers: if by_value { with_fractions(numbers) } else { numbers }, end: text }
    }

    /// Writes the name with what `number` gives for each of its numbers, by its place.
    pub fn spell(&self, number: impl Fn(usize, &Number) -> String) -> String {
        let pieces =
            self.numbers.iter().enumerate().map(|(place, each)| each.before.clone() + &number(place, each));
        pieces.collect::<String>() + &self.end
    }

    /// What is the same in all the names of a series.
    pub fn series(&self) -> String {
        self.spell(|_, _| "#".into())
    }

    /// Whether a pattern in small letters fits this name. In it, `#` stands for any number.
    pub fn matches(&self, pattern: &str) -> bool {
        let rest = self.numbers.iter().try_fold(pattern, |rest, number| {
            let rest = rest.strip_prefix(&number.before)?;
            let rest = rest.strip_prefix(ANY_SIGN).or_else(|| rest.strip_prefix(number.sign))?;
            rest.strip_prefix('#').or_else(|| {
                let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
                (rest[..rest.len() - after.len()].parse() == Ok(number.value)).then_some(after)
            })
        });
        rest == Some(&self.end)
    }
}

/// Returns the pattern that fits all these names of one series. The numbers at the places `fixed` are those of
/// the first name.
pub fn pattern(names: &[&NumberedName], fixed: &[usize]) -> String {
    names[0].spell(|place, number| {
        let has_one_sign = names.iter().all(|name| name.numbers[place].sign == number.sign);
        match () {
            () if fixed.contains(&place) => format!("{}{}", number.sign, number.digits),
            () if has_one_sign => format!("{}#", number.sign),
            () => format!("{ANY_SIGN}#"),
        }
    })
}
