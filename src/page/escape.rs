//! Keeps text from being read as markup.

use std::fmt::Display;

/// Makes text safe to put in an element or in a quoted attribute. Control characters are shown as `�`.
pub(super) fn escape(text: impl Display) -> String {
    let mut safe = String::new();
    for c in text.to_string().chars() {
        match c {
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '"' => safe.push_str("&quot;"),
            '\'' => safe.push_str("&#39;"),
            _ if c.is_control() && c != '\n' && c != '\t' => safe.push('\u{fffd}'),
            _ => safe.push(c),
        }
    }
    safe
}
