//! FITS headers: 80-character cards in blocks of 2,880 bytes.

use std::collections::HashMap;
use std::io::Read;

use crate::error::{Error, Result, ensure};

pub const BLOCK: usize = 2880;
const CARD: usize = 80;
const MAX_BLOCKS: usize = 10_000;

/// The values of one header, by keyword.
pub struct Header {
    values: HashMap<String, String>,
    /// Its length in the file.
    pub bytes: u64,
}

impl Header {
    pub fn read(mut from: impl Read) -> Result<Self> {
        let mut values = HashMap::new();
        let mut block = [0; BLOCK];
        for blocks in 1..=MAX_BLOCKS {
            ensure!(from.read_exact(&mut block).is_ok(), "it is truncated: the file ends inside a header");
            for card in block.chunks(CARD) {
                let keyword = String::from_utf8_lossy(&card[..8]).trim().to_uppercase();
                if keyword == "END" {
                    return Ok(Self { values, bytes: (blocks * BLOCK) as u64 });
                }
                if card[8] == b'=' {
                    let text = String::from_utf8_lossy(&card[9..]);
                    let value = text.split('/').next().unwrap_or_default().trim().trim_matches('\'').trim();
                    values.entry(keyword).or_insert_with(|| value.to_owned());
                }
            }
        }
        Err(Error::new("its header has no END card"))
    }

    pub fn text(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str)
    }

    pub fn integer(&self, keyword: &str) -> Result<i64> {
        let text = self.text(keyword).ok_or_else(|| Error::new(format!("its header has no {keyword}")))?;
        text.parse()
            .map_err(|_| Error::new(format!("its header says {keyword} = {text:?}, not a whole number")))
    }

    pub fn count(&self, keyword: &str) -> Result<usize> {
        let value = self.integer(keyword)?;
        value
            .try_into()
            .map_err(|_| Error::new(format!("its header says {keyword} = {value}, which is negative")))
    }

    pub fn real_or(&self, keyword: &str, default: f64) -> Result<f64> {
        let Some(text) = self.text(keyword) else { return Ok(default) };
        let value = text.replace(['D', 'd'], "E").parse().ok().filter(|value: &f64| value.is_finite());
        value.ok_or_else(|| Error::new(format!("its header says {keyword} = {text:?}, not a number")))
    }
}

/// Lays out cards of (keyword, value as FITS spells it) and END, padded to whole blocks.
pub fn encode(cards: &[(String, String)]) -> Vec<u8> {
    let mut text = String::new();
    for (keyword, value) in cards {
        let value = if value.starts_with('\'') { value.clone() } else { format!("{value:>20}") };
        text += &format!("{:<CARD$.CARD$}", format!("{keyword:<8}= {value}"));
    }
    text += "END";
    let mut bytes = text.into_bytes();
    bytes.resize(bytes.len().next_multiple_of(BLOCK), b' ');
    bytes
}
