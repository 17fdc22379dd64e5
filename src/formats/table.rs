//! Writes a FITS binary table, as the first extension of a file.

use std::io::{self, Write};

use super::header::{BLOCK, encode};

struct Column {
    name: &'static str,
    unit: &'static str,
    /// `TFORM`.
    form: String,
    /// The bytes of one cell.
    width: usize,
    /// As FITS stores them.
    cells: Vec<u8>,
}

/// Columns of one length. A unit is spelt as FITS spells it, or is empty.
pub struct Table {
    name: &'static str,
    columns: Vec<Column>,
}

impl Table {
    pub fn new(name: &'static str) -> Self {
        Self { name, columns: Vec::new() }
    }

    pub fn integers(mut self, name: &'static str, values: impl IntoIterator<Item = u64>) -> Self {
        let cells = values.into_iter().flat_map(|value| value.min(i64::MAX as u64).to_be_bytes()).collect();
        self.columns.push(Column { name, unit: "", form: "K".into(), width: 8, cells });
        self
    }

    pub fn reals(
        mut self,
        name: &'static str,
        unit: &'static str,
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let cells = values.into_iter().flat_map(f64::to_be_bytes).collect();
        self.columns.push(Column { name, unit, form: "D".into(), width: 8, cells });
        self
    }

    pub fn flags(mut self, name: &'static str, values: impl IntoIterator<Item = bool>) -> Self {
        let cells = values.into_iter().map(|value| if value { b'T' } else { b'F' }).collect();
        self.columns.push(Column { name, unit: "", form: "L".into(), width: 1, cells });
        self
    }

    /// FITS takes printable ASCII only, so any other character is written as an escape: `\u{e9}`.
    pub fn texts(mut self, name: &'static str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let ascii =
            |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().collect() };
        let texts: Vec<String> =
            values.into_iter().map(|text| text.as_ref().chars().map(ascii).collect()).collect();
        let width = texts.iter().map(String::len).fold(1, usize::max);
        let cells =
            texts.iter().flat_map(|text| text.bytes().chain(std::iter::repeat(0)).take(width)).collect();
        self.columns.push(Column { name, unit: "", form: format!("{width}A"), width, cells });
        self
    }

    /// Writes a whole file, whose table says which `FORMAT` and `VERSION` it is.
    pub fn write(&self, format: &str, version: u32, mut to: impl Write) -> io::Result<()> {
        let rows = self.columns.first().map_or(0, |column| column.cells.len() / column.width);
        if let Some(column) = self.columns.iter().find(|column| column.cells.len() != rows * column.width) {
            return Err(io::Error::other(format!("column {} does not have {rows} rows", column.name)));
        }
        let row_bytes: usize = self.columns.iter().map(|column| column.width).sum();
        let quoted = |text: &str| format!("'{text:<8}'");
        let primary = [("SIMPLE", "T"), ("BITPIX", "8"), ("NAXIS", "0"), ("EXTEND", "T")];
        let first = [
            ("XTENSION", quoted("BINTABLE")),
            ("BITPIX", "8".into()),
            ("NAXIS", "2".into()),
            ("NAXIS1", row_bytes.to_string()),
            ("NAXIS2", rows.to_string()),
            ("PCOUNT", "0".into()),
            ("GCOUNT", "1".into()),
            ("TFIELDS", self.columns.len().to_string()),
            ("EXTNAME", quoted(&self.name.to_uppercase())),
            ("FORMAT", quoted(format)),
            ("VERSION", version.to_string()),
        ];
        let mut cards = Vec::from(first.map(|(keyword, value)| (keyword.to_owned(), value)));
        for (column, number) in self.columns.iter().zip(1..) {
            let texts = [("TTYPE", column.name), ("TFORM", &column.form), ("TUNIT", column.unit)];
            let given = texts.into_iter().filter(|(_, text)| !text.is_empty());
            cards.extend(given.map(|(keyword, text)| (format!("{keyword}{number}"), quoted(text))));
        }
        to.write_all(&encode(&primary.map(|(keyword, value)| (keyword.into(), value.into()))))?;
        to.write_all(&encode(&cards))?;
        for row in 0..rows {
            for Column { cells, width, .. } in &self.columns {
                to.write_all(&cells[row * width..][..*width])?;
            }
        }
        let bytes = rows * row_bytes;
        to.write_all(&[0; BLOCK][..bytes.next_multiple_of(BLOCK) - bytes])?;
        to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::super::header::Header;
    use super::*;

    #[test]
    fn rows_are_big_endian_ascii_and_padded_to_a_block() {
        let table =
            Table::new("t").integers("N", [258]).reals("X", "s", [1.0]).flags("B", [true]).texts("S", ["é"]);
        let mut bytes = Vec::new();
        table.write("test", 3, &mut bytes).unwrap();
        let header = Header::read(&bytes[BLOCK..]).unwrap();
        let values = ["NAXIS1", "NAXIS2", "TFORM4", "TUNIT2", "VERSION"].map(|key| header.text(key).unwrap());
        assert_eq!((values, bytes.len()), (["23", "1", "6A", "s", "3"], 3 * BLOCK));
        assert_eq!(&bytes[2 * BLOCK..][..23], b"\0\0\0\0\0\0\x01\x02\x3f\xf0\0\0\0\0\0\0T\\u{e9}");
    }

    #[test]
    fn columns_of_unequal_lengths_are_refused() {
        let table = Table::new("t").integers("N", [1, 2]).flags("B", [true]);
        assert!(table.write("test", 1, io::sink()).unwrap_err().to_string().contains("column B"));
    }
}
