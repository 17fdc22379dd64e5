//! Writes a FITS binary table.

use std::io::{self, Write};

use super::header::{BLOCK, encode, primary, quoted};

/// The number that marks an integer cell as having no value.
const NULL: i64 = -32768;

struct Column {
    name: &'static str,
    unit: &'static str,
    /// The value of its `TFORM` card, which gives the type of its cells.
    form: String,
    /// The size of one cell in bytes.
    width: usize,
    /// The bytes of all its cells, as FITS stores them.
    cells: Vec<u8>,
}

/// A table whose columns all have the same length. A column's unit is spelt as FITS spells it, or is empty.
pub struct Table {
    name: &'static str,
    columns: Vec<Column>,
    /// The names of the integer columns whose cells may be empty.
    nullable: Vec<&'static str>,
    /// The total number of values in the table's lists.
    pub(super) list_values: usize,
}

impl Table {
    pub fn new(name: &'static str) -> Self {
        Self { name, columns: Vec::new(), nullable: Vec::new(), list_values: 0 }
    }

    pub fn integers(mut self, name: &'static str, values: impl IntoIterator<Item = u64>) -> Self {
        let cells = values.into_iter().flat_map(|value| value.min(i64::MAX as u64).to_be_bytes()).collect();
        self.columns.push(Column { name, unit: "", form: "K".into(), width: 8, cells });
        self
    }

    pub fn optional_integers(
        mut self,
        name: &'static str,
        unit: &'static str,
        values: impl IntoIterator<Item = Option<i64>>,
    ) -> Self {
        let cells = values.into_iter().flat_map(|value| value.unwrap_or(NULL).to_be_bytes()).collect();
        self.columns.push(Column { name, unit, form: "K".into(), width: 8, cells });
        self.nullable.push(name);
        self
    }

    /// Adds a column whose cells are lists of reals with these lengths. The lists' values follow the table
    /// in the file, in the order in which they are declared.
    pub fn lists(
        mut self,
        name: &'static str,
        unit: &'static str,
        lengths: impl IntoIterator<Item = usize>,
    ) -> Self {
        let (mut cells, mut longest) = (Vec::new(), 0);
        for length in lengths {
            cells.extend([length as u64, 8 * self.list_values as u64].map(u64::to_be_bytes).as_flattened());
            self.list_values += length;
            longest = longest.max(length);
        }
        self.columns.push(Column { name, unit, form: format!("QD({longest})"), width: 16, cells });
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

    /// Writes a whole file. The table's header gets `FORMAT` and `VERSION` cards with the given values.
    pub fn write(&self, format: &str, version: u32, mut to: impl Write) -> io::Result<()> {
        let mut extension = self.encode(&[("FORMAT", quoted(format)), ("VERSION", version.to_string())])?;
        extension.resize(extension.len().next_multiple_of(BLOCK), 0);
        to.write_all(&primary(&[]))?;
        to.write_all(&extension)?;
        to.flush()
    }

    /// Returns the extension's header, with `more` cards, followed by its rows.
    pub(super) fn encode(&self, more: &[(&str, String)]) -> io::Result<Vec<u8>> {
        let rows = self.columns.first().map_or(0, |column| column.cells.len() / column.width);
        if let Some(column) = self.columns.iter().find(|column| column.cells.len() != rows * column.width) {
            return Err(io::Error::other(format!("column {} does not have {rows} rows", column.name)));
        }
        let row_bytes: usize = self.columns.iter().map(|column| column.width).sum();
        let first = [
            ("XTENSION", quoted("BINTABLE")),
            ("BITPIX", "8".into()),
            ("NAXIS", "2".into()),
            ("NAXIS1", row_bytes.to_string()),
            ("NAXIS2", rows.to_string()),
            ("PCOUNT", (8 * self.list_values).to_string()),
            ("GCOUNT", "1".into()),
            ("TFIELDS", self.columns.len().to_string()),
            ("EXTNAME", quoted(&self.name.to_uppercase())),
        ];
        let mut cards: Vec<_> =
            first.iter().chain(more).map(|(keyword, value)| (keyword.to_string(), value.clone())).collect();
        for (column, number) in self.columns.iter().zip(1..) {
            let texts = [("TTYPE", column.name), ("TFORM", &column.form), ("TUNIT", column.unit)];
            let given = texts.into_iter().filter(|(_, text)| !text.is_empty());
            cards.extend(given.map(|(keyword, text)| (format!("{keyword}{number}"), quoted(text))));
            if self.nullable.contains(&column.name) {
                cards.push((format!("TNULL{number}"), NULL.to_string()));
            }
        }
        let mut bytes = encode(&cards);
        for row in 0..rows {
            for Column { cells, width, .. } in &self.columns {
                bytes.extend(&cells[row * width..][..*width]);
            }
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::super::header::FitsHeader;
    use super::*;

    #[test]
    fn rows_are_big_endian_ascii_and_padded_to_a_block() {
        let table =
            Table::new("t").integers("N", [258]).reals("X", "s", [1.0]).flags("B", [true]).texts("S", ["é"]);
        let mut bytes = Vec::new();
        table.write("test", 3, &mut bytes).unwrap();
        let header = FitsHeader::read(&bytes[BLOCK..]).unwrap();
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
