//! FITS headers: 80-character cards in blocks of 2,880 bytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Error, Result, ensure};

pub const BLOCK: usize = 2880;
const CARD: usize = 80;
const MAX_BLOCKS: usize = 10_000;

/// The values of one header, by keyword.
pub struct FitsHeader {
    values: HashMap<String, String>,
    /// The header's length in the file, with its padding.
    pub bytes: u64,
    /// The offset of the END card from the start of the header.
    end_card: u64,
}

impl FitsHeader {
    pub fn read(mut from: impl Read) -> Result<Self> {
        let mut values = HashMap::new();
        let mut block = [0; BLOCK];
        for blocks in 1..=MAX_BLOCKS {
            ensure!(from.read_exact(&mut block).is_ok(), "it is truncated: the file ends inside a header");
            for (index, card) in block.chunks(CARD).enumerate() {
                let card = String::from_utf8_lossy(card).replace('\0', " ");
                if card.get(..8).is_some_and(|keyword| keyword.trim().eq_ignore_ascii_case("END")) {
                    let end_card = ((blocks - 1) * BLOCK + index * CARD) as u64;
                    return Ok(Self { values, bytes: (blocks * BLOCK) as u64, end_card });
                }
                // The equals sign belongs in column 9, but not every program puts it there.
                if let Some((keyword, rest)) = card.split_once('=') {
                    values.entry(keyword.trim().to_uppercase()).or_insert_with(|| value(rest.trim()));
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
        let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
        whole
            .map_or(text, |(whole, _)| whole)
            .parse()
            .map_err(|_| Error::new(format!("its header says {keyword} = {text:?}, not a whole number")))
    }

    pub fn count(&self, keyword: &str) -> Result<usize> {
        let value = self.integer(keyword)?;
        value
            .try_into()
            .map_err(|_| Error::new(format!("its header says {keyword} = {value}, which is negative")))
    }

    pub fn real_or(&self, keyword: &str, default: f64) -> Result<f64> {
        let Some(text) = self.text(keyword).filter(|text| !text.is_empty()) else { return Ok(default) };
        let value = text.replace(['D', 'd'], "E").parse().ok().filter(|value: &f64| value.is_finite());
        value.ok_or_else(|| Error::new(format!("its header says {keyword} = {text:?}, not a number")))
    }
}

/// Returns a card's value without its quotes and its comment.
fn value(text: &str) -> String {
    let inner =
        text.strip_prefix('\'').map_or_else(|| text.split('/').next(), |rest| rest.split('\'').next());
    inner.unwrap_or_default().trim().into()
}

/// Spells text as the value of a card. The text must be ASCII, and contain no quote.
pub fn quoted(text: &str) -> String {
    format!("'{text:<8}'")
}

/// Lays out the cards, followed by END. Each card is a keyword and its value as FITS spells it.
fn cards_text(cards: &[(String, String)]) -> String {
    let mut text = String::new();
    for (keyword, value) in cards {
        let value = if value.starts_with('\'') { value.clone() } else { format!("{value:>20}") };
        text += &format!("{:<CARD$.CARD$}", format!("{keyword:<8}= {value}"));
    }
    text + "END"
}

/// Returns a header of these cards, padded to whole blocks.
pub fn encode(cards: &[(String, String)]) -> Vec<u8> {
    let mut bytes = cards_text(cards).into_bytes();
    bytes.resize(bytes.len().next_multiple_of(BLOCK), b' ');
    bytes
}

/// Adds cards to the primary header of an uncompressed FITS file, in place. Each card is a keyword and its
/// value as FITS spells it. The header's last block must have room for them.
pub fn append_cards(path: &Path, cards: &[(String, String)]) -> Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let header = FitsHeader::read(&file)?;
    let text = cards_text(cards);
    ensure!(header.end_card + text.len() as u64 <= header.bytes, "its header is full");
    Ok(file.write_all_at(text.as_bytes(), header.end_card)?)
}

/// Returns the primary header of a file whose data are all in extensions. `more` are additional cards.
pub fn primary(more: &[(&str, String)]) -> Vec<u8> {
    let first = [("SIMPLE", "T"), ("BITPIX", "8"), ("NAXIS", "0"), ("EXTEND", "T")];
    let cards = first.into_iter().chain(more.iter().map(|(keyword, value)| (*keyword, value.as_str())));
    encode(&cards.map(|(keyword, value)| (keyword.into(), value.into())).collect::<Vec<_>>())
}
