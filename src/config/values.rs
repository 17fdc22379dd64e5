//! A key that stands for an array.

use std::fmt;
use std::path::PathBuf;

use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::path_text;

/// One number for every element, the elements themselves, or the file that holds them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Values {
    Uniform(f64),
    List(Vec<f64>),
    /// A list of lists, as the rows of an array.
    Rows(Vec<Values>),
    File(#[serde(serialize_with = "path_text::serialize_required")] PathBuf),
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyForm)
    }
}

struct AnyForm;

impl<'de> Visitor<'de> for AnyForm {
    type Value = Values;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, a list of numbers or a file name")
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Values, E> {
        Ok(Values::Uniform(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Values, E> {
        Ok(Values::Uniform(value as f64))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Values, E> {
        Ok(Values::Uniform(value as f64))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Values, E> {
        Ok(Values::File(path_text::decode(value)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Values, A::Error> {
        let entries = Vec::<Values>::deserialize(de::value::SeqAccessDeserializer::new(list))?;
        let number = |entry: &Values| if let Values::Uniform(value) = entry { Some(*value) } else { None };
        let values =
            entries.iter().map(number).collect::<Option<_>>().map_or(Values::Rows(entries), Values::List);
        match values.written() {
            Some(_) => Ok(values),
            None => Err(de::Error::custom("a list must hold numbers, or lists of one length")),
        }
    }
}

impl Values {
    /// The shape and the elements, unless they are in a file or their rows differ in shape.
    pub fn written(&self) -> Option<(Vec<usize>, Vec<f64>)> {
        match self {
            Self::Uniform(value) => Some((Vec::new(), vec![*value])),
            Self::List(values) => Some((vec![values.len()], values.clone())),
            Self::Rows(rows) => {
                let (shapes, values): (Vec<_>, Vec<_>) =
                    rows.iter().map(Self::written).collect::<Option<_>>()?;
                let first = shapes.first().filter(|first| shapes.iter().all(|shape| shape == *first))?;
                Some(([&[rows.len()], &first[..]].concat(), values.concat()))
            }
            Self::File(_) => None,
        }
    }

    pub fn list(values: &[f32]) -> Self {
        Self::List(values.iter().copied().map(f64::from).collect())
    }
}
