//! Tests of numbers in a file that would make a decoder run for ever, or allocate without bound.

use super::samples::{gzip, mat_struct, one_tile, tiff_with, zlib};
use super::{read, refusal};

/// A Rice-coded tile: a first value of 7, and eight blocks in which nothing changes.
const RICE: [u8; 6] = [0, 7, 0, 0, 0, 0];

fn sevens() -> crate::error::Result<super::ShapeAndValues> {
    Ok((vec![16, 16], vec![7.0; 256]))
}

#[test]
fn a_rice_block_that_would_never_end_is_refused() {
    assert_eq!(read(one_tile("", &RICE), ""), sevens());
    // The decoder takes the two parameters the other way round if that looks more likely.
    assert_eq!(read(one_tile("ZVAL1=2 ZVAL2=32", &RICE), ""), sevens());
    for cards in ["ZVAL1=0", "ZVAL1=-1", "ZVAL1=2147483648", "ZVAL1=4294967296", "ZVAL1=2 ZVAL2=4294967296"] {
        assert!(refusal(one_tile(cards, &RICE), "").contains("Rice block size"), "{cards}");
    }
}

#[test]
fn the_decoder_of_tiles_is_given_only_sizes_that_were_checked() {
    assert!(refusal(one_tile("TFIELDS=99999999999999", &RICE), "").contains("TFIELDS"));
    // The decoder does not read keywords in small letters, and so would take the second of each pair.
    for cards in ["znaxis1=16 ZNAXIS1=99999999999999", "znaxis=2 ZNAXIS=99999999999999", "ztile1=16 ZTILE1=1"]
    {
        assert_eq!(read(one_tile(cards, &RICE), ""), sevens(), "{cards}");
    }
}

#[test]
fn a_tile_that_unpacks_to_more_than_its_size_is_refused_in_every_wrapping() {
    type Compress = fn(&[u8]) -> Vec<u8>;
    let wrappings: [Compress; 4] = [
        gzip,
        zlib,
        |bytes| zlib(bytes)[2..].into(),
        |bytes| [gzip(&bytes[..2]), gzip(&bytes[2..])].concat(),
    ];
    for wrap in wrappings {
        let file = |values| one_tile("ZCMPTYPE='GZIP_1'", &wrap(&[0, 7].repeat(values)));
        assert_eq!(read(file(256), ""), sevens());
        assert!(refusal(file(50_000), "").contains("more than its size"));
    }
}

#[test]
fn a_tiff_whose_tags_claim_too_much_is_refused() {
    let tiles = |width| tiff_with(&[(322, 1, width), (323, 1, 2), (324, 1, 8), (325, 1, 4)]);
    assert_eq!(read(tiles(2), ""), Ok((vec![2, 2], vec![1.0, 2.0, 3.0, 4.0])));
    assert!(refusal(tiles(1 << 31), "").contains("2147483648 pixels wide"));
    assert!(refusal(tiff_with(&[(273, 8_000_000, 8), (279, 1, 4)]), "").contains("claims 8000000 values"));
}

#[test]
fn a_matlab_field_that_overruns_its_length_or_has_an_endless_name_is_refused() {
    assert_eq!(read(mat_struct("x", 48), "[s.x]"), Ok((vec![1, 1], vec![7.0])));
    assert!(refusal(mat_struct("x", 8), "").contains("longer than it says"));
    assert!(refusal(mat_struct(&"x".repeat(60_000), 48), "").contains("a name has 60002 bytes"));
}
