//! Chooses among a MATLAB file's variables, whatever its version, by the names that MATLAB gives their parts.
//!
//! A *container* is a cell or a struct array. It is entered only if that is needed, since it may be long.

use crate::error::{About, Error, Result, ensure};
use crate::formats::read::selector::{Selector, listed};
use crate::formats::read::{ImageReader, count};

/// The most variables, fields and elements that are looked at.
pub const MAX_VARIABLES: usize = 50_000;
pub const MAX_NESTED: usize = 8;

pub struct Variable<T> {
    /// Its name as MATLAB would write it, such as `cal.dark`, `frames{2}` or `poke(3).frame`.
    pub name: String,
    /// Its array, or why that cannot be read. It is `None` for a container that was not entered.
    pub array: Option<Result<T>>,
}

/// Says whether the container with this name is to be entered.
pub type Enter<'a> = &'a dyn Fn(&str) -> bool;

/// Writes the place of a container's element: one number in a row or a column, and otherwise one for each axis.
pub fn subscript(shape: &[usize], element: u64) -> String {
    if shape.iter().filter(|&&side| side != 1).count() <= 1 {
        return (element + 1).to_string();
    }
    let places = (0..shape.len()).map(|axis| element / count(&shape[..axis]) % shape[axis] as u64 + 1);
    places.map(|place| place.to_string()).collect::<Vec<_>>().join(",")
}

/// Takes the subscripts out of a name. `poke(3).frame` gives `poke.frame` and `3`.
fn without_subscripts(name: &str) -> (String, Vec<&str>) {
    let pieces = name.split(['{', '}', '(', ')']);
    (pieces.clone().step_by(2).collect(), pieces.skip(1).step_by(2).collect())
}

/// If a name has a single number as its only subscript, returns the name of its series and that number.
fn place_in_series(name: &str) -> Option<(String, usize)> {
    let (series, subscripts) = without_subscripts(name);
    let [number] = subscripts[..] else { return None };
    Some((series, number.parse().ok()?))
}

/// The error for an element that cannot be stacked on the others.
pub fn unlike(name: &str, how: &str) -> Error {
    let name = name.escape_debug();
    Error::new(format!("its element [{name}] is {how}")).help(format!("name one element, as in [{name}]"))
}

enum Chosen<T> {
    One(Result<T>),
    Series(Vec<(String, T)>),
}

pub struct Choice<T> {
    name: String,
    chosen: Chosen<T>,
    others: Vec<String>,
    doubt: Option<String>,
}

/// Collects the elements of a series, which must be numbered from 1 without a gap.
fn series_of<T>(variables: Vec<Variable<T>>, series: &str) -> Result<Vec<(String, T)>> {
    let mut elements = Vec::new();
    for Variable { name, array } in variables {
        if let Some(((_, number), array)) = place_in_series(&name).filter(|(of, _)| of == series).zip(array) {
            let expected = elements.len() + 1;
            ensure!(
                number == expected,
                "its element {expected} holds no numbers";
                "name one element, as in [{}]", name.escape_debug()
            );
            let array = array.about(format_args!("[{}]", name.escape_debug()))?;
            elements.push((name, array));
        }
    }
    Ok(elements)
}

/// Finds what a selector asks for: a variable, an element, or all the elements of a container as one series.
pub fn choose<T>(selector: &Selector, list: &dyn Fn(Enter) -> Result<Vec<Variable<T>>>) -> Result<Choice<T>> {
    let wanted = selector.part().map(|part| without_subscripts(&part).0);
    let leads_to_wanted = |container: &str| {
        let rest = wanted.as_ref().and_then(|wanted| wanted.strip_prefix(&without_subscripts(container).0));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let mut variables = list(&leads_to_wanted)?;
    if wanted.is_none() && variables.iter().all(|variable| variable.array.is_none()) {
        variables = list(&|_| true)?;
    }
    let (arrays, containers): (Vec<_>, Vec<_>) =
        variables.iter().partition(|variable| variable.array.is_some());
    let containers: Vec<_> = containers.into_iter().map(|container| container.name.clone()).collect();
    // A series is offered in place of its elements, unless one of those is asked for.
    let part = selector.part();
    let mut seen = std::collections::HashSet::new();
    let offered = |variable: &Variable<T>| match place_in_series(&variable.name) {
        Some((series, _)) if part.as_ref() != Some(&variable.name) => series,
        _ => variable.name.clone(),
    };
    let mut names: Vec<_> =
        arrays.into_iter().map(offered).filter(|name| seen.insert(name.clone())).collect();
    let is_sole_array = part.is_none() && names.len() == 1;
    if !is_sole_array {
        names.extend(containers.iter().cloned());
    }
    let name = names.remove(selector.choose(&names, "numeric variables")?);
    let hide_numbers = || list(&|_| true).map_or(true, |all| all.len() > variables.len() - containers.len());
    let doubt = (is_sole_array && !containers.is_empty() && hide_numbers()).then(|| {
        names.extend(containers.iter().cloned());
        format!(
            "[{0}] is read, and the cells or struct arrays {1} are passed over; add [{0}] to the name to say so, or one of those",
            name.escape_debug(),
            listed(&containers)
        )
    });
    let chosen = match variables.iter().position(|variable| variable.name == name) {
        Some(place) => Chosen::One(
            variables.swap_remove(place).array.unwrap_or(Err(Error::new("it is nested too deeply"))),
        ),
        None => Chosen::Series(series_of(variables, &name).about(format_args!("[{}]", name.escape_debug()))?),
    };
    Ok(Choice { name, chosen, others: names, doubt })
}

impl<T> Choice<T> {
    pub fn open(
        self,
        format: &str,
        one: impl FnOnce(T) -> Result<ImageReader>,
        series: impl FnOnce(Vec<(String, T)>) -> Result<ImageReader>,
    ) -> Result<ImageReader> {
        let reader = match self.chosen {
            Chosen::One(array) => array.and_then(one),
            Chosen::Series(elements) => series(elements),
        };
        let mut reader = reader.about(format_args!("[{}]", self.name.escape_debug()))?;
        reader.reading.format = format.into();
        reader.reading.part = Some(self.name);
        reader.reading.other_parts = self.others;
        reader.reading.warnings.extend(self.doubt);
        Ok(reader)
    }
}
