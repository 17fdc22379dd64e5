use super::samples::gzip;
use super::{read, refusal};

#[test]
fn a_table_is_the_same_in_every_dialect() {
    let utf_16: Vec<_> =
        "\u{feff}x\ty\r\n0,5\t-1\r\n2\t30\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let dialects: [&[u8]; _] = [
        b"0.5,-1\n2,30",
        b"\xef\xbb\xbf0.5, -1,\r\n2, 30,\r\n,,\r\n",
        b"sep=;\n0,5;-1\n2;3,0E+01\n",
        b"0.5;-1\r2;30\r",
        b"Flat of 12 May, in \xb5m\n\nx y\n  0.5   -1 # first\n% a note\n  2.  +3.0D1\n\x1a",
        b"\"x\",\"y\"\n\"0,5\",\"-1\"\n2,30\n",
        b"0,5 -1\n2 30\n",
        b",0,1\n0,0.5,-1\n1,2,30\n",
        b";;\n;0,5;-1\n;2;30\n",
        &utf_16,
        &gzip(b"5e-1\t-1\n2\t30\n"),
    ];
    for text in dialects {
        assert_eq!(read(text, ""), Ok((vec![2, 2], vec![0.5, -1.0, 2.0, 30.0])), "{}", text.escape_ascii());
    }
}

#[test]
fn a_row_or_a_column_is_a_vector() {
    for (text, selector) in [
        ("1 2.5", ""),
        ("flat\n1\n2,5\n", ""),
        ("n,flat\n0,1\n1,2.5", "[flat]"),
        ("0 1\n1 2.5", "[1]"),
        ("name;flat\nA1;1\nA2;2,5", "[flat]"),
    ] {
        assert_eq!(read(text, selector), Ok((vec![2], vec![1.0, 2.5])), "{text:?}");
    }
}

#[test]
fn a_comma_that_may_be_decimal_is_never_guessed() {
    let text = "1,5\n2,25\n";
    assert!(refusal(text, "").contains("[decimal-comma]"));
    assert_eq!(read(text, "[decimal-comma]").unwrap().1, [1.5, 2.25]);
    assert_eq!(read(text, "[decimal-point]").unwrap().1, [1.0, 5.0, 2.0, 25.0]);
    assert_eq!(read(format!("x,y\n{text}"), "").unwrap().0, [2, 2]);
    assert_eq!(read(format!("{text}3,05\n"), "").unwrap().1, [1.5, 2.25, 3.05]);
    assert!(refusal("1,234\t999\n", "").contains("thousands"));
}

#[test]
fn a_typing_mistake_is_refused_with_its_line() {
    for (text, cause) in [
        ("1 2\n3\n", "line 2 (\"3\") has 1 columns"),
        ("1,2,3\n4,,6\n", "line 2, column 2 is empty"),
        ("1\n#N/A\n3\n", "line 2, column 1 is \"#N/A\""),
        ("1.O 2\n3 4\n", "line 1 (\"1.O 2\") may be a header"),
        ("1.234;2,5\n", "line 1, column 1"),
        ("1 2\nmean 2\n", "line 2, column 1"),
    ] {
        assert!(refusal(text, "").contains(cause), "{}", refusal(text, ""));
    }
}
