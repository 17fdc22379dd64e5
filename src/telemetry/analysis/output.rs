//! Writes the page and the tables: all of them, or none.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Analysis, AnalysisOptions, FORMAT, VERSION, html, tables};
use crate::error::{About, Result, ensure};
use crate::formats::{Draft, Table, refuse_existing};

pub const PAGE: &str = "analysis.html";

fn table_file(out: &Path, name: &str) -> PathBuf {
    out.join(format!("{name}.fits"))
}

/// Fails if `out` cannot be a folder, or already holds one of the files. Call this before any work is done.
pub fn check_out(out: &Path) -> Result<()> {
    let nearest = out.ancestors().find(|path| path.exists());
    ensure!(nearest.is_none_or(Path::is_dir), "{} is not a folder", nearest.unwrap_or(out).display());
    refuse_existing(&out.join(PAGE))?;
    tables::ALL.iter().try_for_each(|(name, _)| refuse_existing(&table_file(out, name)))
}

pub fn write(analysis: &Analysis, out: &Path, options: &AnalysisOptions) -> Result<()> {
    let mut drafts = Vec::new();
    for (name, fill) in tables::ALL {
        let (draft, file) = Draft::create(&table_file(out, name))?;
        let table = fill(Table::new(name), analysis);
        table.write(FORMAT, VERSION, BufWriter::new(file)).about(draft.path().display())?;
        drafts.push(draft);
    }
    let (draft, mut file) = Draft::create(&out.join(PAGE))?;
    file.write_all(html::page(analysis).as_bytes()).about(draft.path().display())?;
    drafts.push(draft);
    options.check_interrupt()?;
    check_out(out)?;
    drafts.into_iter().try_for_each(Draft::publish)
}
