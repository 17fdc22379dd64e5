//! The names that a rig may use, and the nearest one to any other.

use std::sync::LazyLock;

use super::parts::NAMED_TABLES;
use super::{Config, KEYS, Key, full_key};
use crate::error::{Error, Result};

/// Every `table.key`, with the simulator's.
pub(super) fn known_keys() -> &'static [String] {
    static KNOWN: LazyLock<Vec<String>> = LazyLock::new(|| {
        let simulators = serde_json::to_value(Config::default().sim).unwrap_or_default();
        let simulators = simulators.as_object().into_iter().flatten().map(|(name, _)| format!("sim.{name}"));
        KEYS.iter().map(|key| key.name.into()).chain(simulators).collect()
    });
    &KNOWN
}

/// Refuses a name that is no key's, and names the nearest key.
pub fn check_known(name: &str) -> Result<()> {
    // The list of offloads is set as a whole.
    if name == "offload" {
        return Ok(());
    }
    if known_keys().iter().any(|key| key == name) || Key::named(name).is_some() {
        return Ok(());
    }
    Err(match name.splitn(3, '.').collect::<Vec<_>>()[..] {
        [parts, part, own] if NAMED_TABLES.iter().any(|(plural, _)| *plural == parts) => {
            unknown_in_part(parts, part, own)
        }
        _ => unknown_key(name, known_keys()),
    })
}

pub(super) fn unknown_in_part(parts: &str, part: &str, own: &str) -> Error {
    let tables = NAMED_TABLES.iter().filter(|(plural, _)| *plural == parts).map(|(_, table)| table);
    let known = tables.flat_map(|table| {
        known_keys().iter().filter_map(move |key| key.strip_prefix(table)?.strip_prefix('.'))
    });
    unknown_key(
        &format!("{parts}.{part}.{own}"),
        &known.map(|key| format!("{parts}.{part}.{key}")).collect::<Vec<_>>(),
    )
}

pub(super) fn unknown_key(key: &str, known: &[String]) -> Error {
    // Comparing takes time for each character, and no known key is nearly this long.
    const LONGEST: usize = 100;
    let key = &key.char_indices().nth(LONGEST).map_or(key.into(), |(end, _)| format!("{}...", &key[..end]));
    // The name counts for more than the table, since a key may be spelt right and stand in the wrong one.
    let name = |key: &str| key.rsplit('.').next().unwrap_or(key).to_lowercase();
    let nearness = |other: &str| {
        strsim::jaro_winkler(key, other)
            + 4.0 * strsim::normalized_damerau_levenshtein(&name(key), &name(other))
    };
    let nearest = known.iter().max_by(|a, b| nearness(a).total_cmp(&nearness(b))).map_or("", String::as_str);
    // Of two keys with one name, a key without a table means the one that its short form stands for.
    let short = Key::named(full_key(&name(nearest))).filter(|_| !key.contains('.'));
    let nearest = short.map_or(nearest, |key| key.name);
    Error::new(format!("unknown key {key}")).help(format!("the nearest known key is {nearest}"))
}
