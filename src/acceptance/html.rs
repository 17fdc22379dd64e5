//! `report.html`

use super::Report;

pub fn render(report: &Report) -> String {
    report.verdict.to_string()
}
