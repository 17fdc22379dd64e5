//! Builds HTML in such a way that text can never become markup.

use std::fmt::{Display, Write};

use super::escape::escape;
use super::{Chart, Map};

const STYLE: &str = include_str!("style.css");

/// A part of a page. The classes are those of `style.css`.
#[derive(Clone, Debug, Default)]
pub struct Html(String);

impl Html {
    /// Returns the whole document, with this part as its body.
    pub fn page(&self, title: impl Display) -> String {
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
            escape(title),
            self.0
        )
    }

    /// Adds an element around whatever `fill` adds. The class may be empty.
    pub fn within(
        &mut self,
        tag: &'static str,
        class: &'static str,
        fill: impl FnOnce(&mut Self),
    ) -> &mut Self {
        self.open(tag, class);
        fill(self);
        self.close(tag)
    }

    #[inline(never)]
    fn open(&mut self, tag: &str, class: &str) {
        _ = if class.is_empty() {
            write!(self.0, "<{tag}>")
        } else {
            write!(self.0, "<{tag} class=\"{class}\">")
        };
    }

    #[inline(never)]
    fn close(&mut self, tag: &str) -> &mut Self {
        _ = write!(self.0, "</{tag}>{}", if matches!(tag, "td" | "th" | "dt") { "" } else { "\n" });
        self
    }

    #[inline(never)]
    pub fn element(&mut self, tag: &'static str, class: &'static str, text: impl Display) -> &mut Self {
        self.within(tag, class, |html| html.0 += &escape(text))
    }

    pub fn append(&mut self, part: &Self) -> &mut Self {
        self.0 += &part.0;
        self
    }

    pub fn title(&mut self, text: impl Display) -> &mut Self {
        self.element("h1", "", text)
    }

    pub fn heading(&mut self, text: impl Display) -> &mut Self {
        self.element("h2", "", text)
    }

    /// Adds a heading and whatever `fill` adds. In print they stay on one sheet if they fit.
    pub fn section(&mut self, heading: impl Display, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.within("section", "", |html| fill(html.heading(heading)))
    }

    /// Lays out the things that `fill` adds in two columns. Charts among them should be [`Chart::half`].
    pub fn columns(&mut self, fill: impl FnOnce(&mut Self)) -> &mut Self {
        self.within("div", "columns", fill)
    }

    pub fn paragraph(&mut self, text: impl Display) -> &mut Self {
        self.element("p", "", text)
    }

    /// Adds a paragraph in small print.
    pub fn note(&mut self, text: impl Display) -> &mut Self {
        self.element("p", "note", text)
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = impl Display>) -> &mut Self {
        self.within("ul", "", |html| items.into_iter().for_each(|item| _ = html.element("li", "", item)))
    }

    /// Adds labelled values, one to a line.
    pub fn fields(&mut self, lines: impl IntoIterator<Item = (impl Display, impl Display)>) -> &mut Self {
        self.within("dl", "", |html| {
            for (label, value) in lines {
                html.element("dt", "", label).element("dd", "", value);
            }
        })
    }

    pub fn table(&mut self, table: &Table) -> &mut Self {
        let line = |html: &mut Self, tag, class, cells: &[String]| {
            html.within("tr", class, |html| {
                for (column, cell) in cells.iter().enumerate() {
                    html.element(tag, if table.words.contains(&column) { "words" } else { "" }, cell);
                }
            });
        };
        self.within("table", "", |html| {
            html.within("thead", "", |html| line(html, "th", "", &table.header));
            html.within("tbody", "", |html| {
                table.rows.iter().for_each(|(class, cells)| line(html, "td", class, cells));
            });
        })
    }

    pub fn chart(&mut self, chart: &Chart) -> &mut Self {
        self.figure(&chart.title, &chart.svg())
    }

    pub fn map(&mut self, map: &Map) -> &mut Self {
        self.figure(&map.title, &map.svg())
    }

    /// Adds a picture of a frame. `png` shows a frame of this width and height, with row 0 at the bottom.
    pub fn photo(&mut self, title: &str, png: &[u8], size: (usize, usize)) -> &mut Self {
        self.figure(title, &super::photo::svg(title, png, size))
    }

    fn figure(&mut self, title: &str, svg: &str) -> &mut Self {
        self.within("figure", "", |html| html.element("figcaption", "", title).0 += svg)
    }
}

/// A table whose first column holds words, aligned left. The other columns hold numbers, aligned right.
#[derive(Clone, Debug)]
pub struct Table {
    header: Vec<String>,
    words: Vec<usize>,
    rows: Vec<(&'static str, Vec<String>)>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Display>) -> Self {
        Self {
            header: header.into_iter().map(|cell| cell.to_string()).collect(),
            words: vec![0],
            rows: Vec::new(),
        }
    }

    /// Marks another column as holding words.
    pub fn words(mut self, column: usize) -> Self {
        self.words.push(column);
        self
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) -> &mut Self {
        self.styled_row("", cells)
    }

    /// Adds a row of the class `bad`, `faint`, `part` (a part of the row above) or `total`.
    pub fn styled_row(
        &mut self,
        class: &'static str,
        cells: impl IntoIterator<Item = impl Display>,
    ) -> &mut Self {
        self.rows.push((class, cells.into_iter().map(|cell| cell.to_string()).collect()));
        self
    }
}
