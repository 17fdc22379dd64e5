use super::samples::gzip;
use super::{read, refusal, warnings};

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

#[test]
fn numbers_that_may_be_labels_are_data_with_a_warning_until_the_brackets_settle_it() {
    for (text, remedy, as_is, shape) in [
        ("1 7 8\n2 7 8\n3 7 8\n", "[row-numbers]", [3, 3], &[3, 2][..]),
        (&"0 7 8\n1 7 8\n2 7 8\n".repeat(2), "[row-numbers]", [6, 3], &[2, 3, 2]),
        (",x,y\n4,7,8\n9,7,8\n", "[row-numbers]", [2, 3], &[2, 2]),
        ("0,1,2\n7,8,7\n8,7,8\n", "[column-numbers]", [3, 3], &[2, 3]),
        ("7 8\n7 8\n\n7 8\n7 8\n# next\n7 8\n7 8\n", "[frame-blocks]", [6, 2], &[3, 2, 2]),
    ] {
        assert!(warnings(text, "").contains(remedy), "{text:?}");
        assert_eq!(read(text, "").unwrap().0, as_is);
        let (found, values) = read(text, remedy).unwrap();
        assert!(found == shape && values.chunks(2).all(|pair| pair == [7.0, 8.0]), "{text:?}: {values:?}");
        assert_eq!(warnings(text, remedy) + &warnings(text, "[as-is]"), "");
    }
}

#[test]
fn maps_and_grids_draw_no_warning() {
    for text in
        ["1 2 3\n4 5 6\n", "1 4\n2 5\n3 6\n", "0 0\n1 0\n2 0\n0 1\n1 1\n2 1\n", "0\n1\n2\n", "7 8\n\n7 8\n"]
    {
        assert_eq!(warnings(text, ""), "", "{text:?}");
    }
}

#[test]
fn an_index_without_a_name_is_skipped_and_chosen_columns_keep_their_numbers() {
    for text in
        [" ,X,Y\n1,7,8\n2,9,10\n", ",1,2\n1,7,8\n2,9,10\n", "\"\",\"X\",\"Y\"\n\"1\",7,8\n\"2\",9,10\n"]
    {
        assert_eq!(read(text, ""), Ok((vec![2, 2], vec![7.0, 8.0, 9.0, 10.0])), "{text:?}");
    }
    assert_eq!(read(" ,X,Y\n1,7,8\n2,9,10\n", "[1]").unwrap().1, [7.0, 9.0]);
}

#[test]
fn an_instruments_settings_around_a_table_are_skipped() {
    let labview = "LabVIEW Measurement\t\nDecimal_Separator\t,\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n\
                   X0\t0,0E+0\t0,0E+0\t\n***End_of_Header***\t\t\t\nX_Value\ttip\ttilt\tComment\n\t0,5\t-1\n\t2\t30\n";
    for text in [
        labview,
        "0.5\t-1\n2\t30\n\n\nCamera:   example\nExposure (s):\t0.1\n1024\n",
        "Exposure\t0.1\nGain\t2\n\n0.5\t-1\n2\t30\n\nTemperature\t-70\n",
        "gain= 2\n>>>>>Begin Data<<<<<\n0.5 -1\n2 30\n>>>>>End Data<<<<<\n",
        "Exposure: 0.1\n0.5 -1\n2 30\nGain: 2\n",
    ] {
        assert_eq!(read(text, ""), Ok((vec![2, 2], vec![0.5, -1.0, 2.0, 30.0])), "{text:?}");
    }
    assert_eq!(read(labview, "[tilt]").unwrap().1, [-1.0, 30.0]);
}

#[test]
fn rows_are_never_taken_for_settings() {
    let two_tables = "1 2\n3 4\n\nSecond run:\n5 6\n";
    assert!(refusal(two_tables, "").contains("[lines=1-3]"));
    assert_eq!(read(two_tables, "[lines=4-]").unwrap().1, [5.0, 6.0]);
    for text in ["1 2\n\nNone 2\n", "1 2\n\n3.O 4\n", "1\n2\n\nx\n", "None 2\n\n3 4\n", "1\n--\n"] {
        assert!(refusal(text, "").contains("line "), "{text:?}");
    }
    for text in [
        "Actuators:\n97\nMatrix:\n1 2 3\n4 5 6\n",
        "[Size]\n2 3\n\n[Data]\n1 2 3\n",
        "1 2\n3 4\n5 6\n7 8\n\nControl matrix\n1 2 3\n4 5 6\n",
        "1.5,2\n\n3,4\n\nNA,0.6\n",
        "NA,0.2\n\n1.5,2\n",
        "1.5,2,3\nLost,0.5,12:00\n",
    ] {
        assert!(refusal(text, "").contains("line "), "{text:?}");
    }
    assert!(
        warnings("1 2\n\nlost 4\n", "").contains("[lines=1-1]")
            && warnings("lost 4\n\n1 2\n", "").contains("[lines=3-3]")
    );
    assert!(
        warnings("0\n0.5\n0.0\n", "").contains("[column-numbers]") && warnings("0\n0.5\n0\n", "").is_empty()
    );
    assert!(warnings("1 2 first shot\n3 4\n", "").contains("line 1"));
}

#[test]
fn octaves_variables_are_kept_apart() {
    let variable = |name, kind, rest| format!("# name: {name}\n# type: {kind}\n{rest}\n\n");
    let matrix = variable("im", "matrix", "# rows: 2\n# columns: 2\n 1 2\n 3 4\n");
    let text = variable("who", "string", "# elements: 1\n# length: 2\n42\n");
    assert_eq!(read(text + &matrix, ""), Ok((vec![2, 2], vec![1.0, 2.0, 3.0, 4.0])));
    assert_eq!(read(&matrix, "[1]").unwrap().1, [2.0, 4.0]);
    let dark = variable("dark", "uint16 matrix", "# ndims: 2\n 2 3\n 1\n 4\n 2\n 5\n 3\n 6\n");
    let all = matrix + &dark + &variable("r", "double_range", "# base, limit, increment\n1 9 2\n");
    assert!(refusal(&all, "").contains("3 Octave variables: [im] [dark] [r]"));
    assert_eq!(read(&all, "[dark]"), Ok((vec![2, 3], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])));
    assert!(refusal(&all, "[r]").contains("double_range"));
}

#[test]
fn settings_beside_a_table_with_words_are_skipped_or_doubted() {
    let logged = "Exposure: 0.1\nGain: 2\ntime,x,y\n10:00:01,1.5,2.5\n10:00:02,3.5,4.5\n";
    assert_eq!(read(logged, "[x,y]"), Ok((vec![2, 2], vec![1.5, 2.5, 3.5, 4.5])));
    for (text, lines) in [
        ("name value\nA1 1.5\nA2 3.5\nA3 4.5\n\nExposure: 0.1\nGain: 2\n", "lines=1-5"),
        ("Exposure: 0.1\nGain: 2\nA1 1.5\nA2 3.5\nA3 4.5\n", "lines=3-5"),
        ("Exposure,0.1\nGain,2\n\nA1,1.5\nA2,3.5\nA3,4.5\n", "lines=3-6"),
    ] {
        assert!(super::warnings(text, "[1]").contains(lines), "{text}");
        assert_eq!(read(text, &format!("[1,{lines}]")), Ok((vec![3], vec![1.5, 3.5, 4.5])));
        assert_eq!(
            (super::warnings(text, "[1,as-is]"), read(text, "[1,as-is]").unwrap().0),
            (String::new(), vec![5])
        );
    }
    assert!(refusal(format!("{logged}10:00:03,NA,NA\n"), "[x,y]").contains("line 6"));
    assert!(read("Run 5\ntip: 1.5 um\ntilt: 2.5 um\n", "[1]").is_err());
    assert_eq!(super::warnings("name,x\ntip,1\ntilt,3\n\n# higher\nfocus,5\ncoma,7\ntrefoil,9\n", "[x]"), "");
    assert_eq!(super::warnings("tip: 1.5\ntilt: 2.5\n", "[1]"), "");
}

#[test]
fn a_header_of_numbers_may_begin_anywhere() {
    assert!(super::warnings("2,3,4\n0.1,0.2,0.3\n0.5,0.6,0.7\n", "").contains("[column-numbers]"));
    assert_eq!(super::warnings("2,3,4\n7,1,9\n", ""), "");
    assert_eq!(
        read(",2,3,4\n0,0.1,0.2,0.3\n1,0.5,0.6,0.7\n", ""),
        Ok((vec![2, 3], vec![0.1, 0.2, 0.3, 0.5, 0.6, 0.7]))
    );
}
