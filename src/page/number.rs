//! Formats numbers for people to read.

/// Groups the digits in threes, as in `1,234,567`.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Rounds to `digits` significant digits, or to a whole number if that keeps more: `0.25`, `1,500`,
/// `3×10⁻⁷`. A value that is not finite becomes a dash.
pub fn significant(value: f64, digits: usize) -> String {
    if !value.is_finite() {
        return "–".into();
    }
    let (sign, size) = (if value < 0.0 { "−" } else { "" }, value.abs());
    let scientific = format!("{size:.*e}", digits.max(1) - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let power: i32 = exponent.parse().unwrap_or(0);
    if (-3..6).contains(&power) {
        let plain = format!("{size:.*}", (digits as i32 - 1 - power).max(0) as usize);
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let number = format!("{}.{}", grouped(whole.parse().unwrap_or(0)), fraction.trim_end_matches('0'));
        return format!("{sign}{}", number.trim_end_matches('.'));
    }
    let superscript = |c: char| c.to_digit(10).and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize));
    let exponent: String = exponent.chars().map(|c| superscript(c).unwrap_or('⁻')).collect();
    match mantissa.trim_end_matches('0').trim_end_matches('.') {
        "1" => format!("{sign}10{exponent}"),
        mantissa => format!("{sign}{mantissa}×10{exponent}"),
    }
}
