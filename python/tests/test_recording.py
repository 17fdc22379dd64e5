import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import strehl
from astropy.io import fits
from conftest import DATA, message, refusal, result
from numpy.testing import assert_array_equal

V1 = DATA / "recording-v1"
index = np.s_
MASK = np.arange(12) % 3 == 0


def stored(name):
    rows = np.concatenate(
        [fits.getdata(path) for path in sorted(V1.glob(f"*/{name}.fits"))]
    )
    return rows.astype(rows.dtype.newbyteorder("="))


@pytest.fixture
def copy():
    return Path(shutil.copytree(V1, "copy"))


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", ["frames", "slopes", "flux", "commands", "times"])
def test_the_first_format_reads_as_astropy_reads_it(name):
    lazy, expected = getattr(strehl.open_recording(V1), name), stored(name)
    assert (lazy.shape, lazy.dtype, len(lazy)) == (expected.shape, expected.dtype, 12)
    assert_array_equal(np.asarray(lazy), expected, strict=True)
    assert_array_equal(list(lazy), expected)


@pytest.mark.parametrize("piece_bytes", [1, 4000, 1 << 20])
def test_indexing_is_numpys(piece_bytes, monkeypatch):
    monkeypatch.setattr("strehl._lazy.PIECE_BYTES", piece_bytes)
    lazy, expected = strehl.open_recording(V1).frames, stored("frames")
    firsts = index[
        0, -1, np.uint8(9), 6:10, ::-5, 3:3, 5:99, ..., MASK, [], [9, 1, 9], [[8], [2]]
    ]
    rests = [
        (),
        (3,),
        (3, 4),
        index[2:5, ::-1],
        (None, 1),
        ([1], [2]),
        ([1], None, [2]),
    ]
    more = [(), (..., 3), (4, ..., [1, 2]), (..., 9, 1, 2), (..., expected[0] > 120)]
    for whole in [(first, *rest) for first in firsts for rest in rests] + more:
        assert_array_equal(lazy[whole], expected[whole], str(whole), strict=True)


@pytest.mark.parametrize(
    "bad", index[12, -13, [0, 12], 1.5, "a", MASK[1:], (0, 24), (0, 0, 0, 0)]
)
def test_a_bad_index_is_an_index_error(bad):
    with pytest.raises(IndexError):
        strehl.open_recording(V1).frames[bad]


def test_only_the_rows_that_are_named_are_read(copy):
    (copy / "segment-000000/slopes.fits").unlink()
    recording = strehl.open_recording(copy)
    assert_array_equal(recording.slopes[8:], stored("slopes")[8:])
    assert "segment-000000/slopes.fits" in message(lambda: recording.slopes[7])


def test_events_and_turns_tell_the_story():
    recording = strehl.open_recording(V1)
    assert [event.frame for event in recording.events] == [5, 6, 7, 8, 9, 11]
    assert recording.events[-1] == strehl.Event(
        11, 11, "trip", {"reason": "lost-light"}
    )
    assert list(recording.ids) == list(recording.ticks) == list(range(12))
    assert list(recording.states[7:10]) == ["closed", "held", "closed"]
    assert recording.measured.all() and not recording.gaps
    assert_array_equal(
        recording.latency_us, np.diff(stored("times")[:, 5:])[:, 0] / 1e3
    )


def test_a_key_has_the_value_of_its_turn():
    recording = strehl.open_recording(V1)
    assert [recording.get("gain", row) for row in [None, 4, 5, -1]] == [
        0.4,
        0.4,
        0.3,
        0.3,
    ]
    for row, version in [(6, "0000"), (7, "0003")]:
        expected = fits.getdata(V1 / f"arrays/{version}-sensor.offset.fits")
        assert_array_equal(recording.get("offset", row), expected)
    assert recording.get("mirror.stroke") is None


def test_gaps_are_listed(copy):
    gap = {"first_tick": 12, "ticks": 3, "first_frame": 12, "last_frame": 15}
    edit_manifest(copy, lambda manifest: manifest["gaps"].append(gap))
    assert strehl.open_recording(copy).gaps == [strehl.Gap(**gap)]


def test_an_unfinished_recording_is_as_long_as_its_shortest_file(copy):
    edit_manifest(copy, lambda manifest: manifest["segments"][1].update(rows=None))
    fits.writeto(
        copy / "segment-000001/flux.fits", stored("flux")[8:10], overwrite=True
    )
    assert_array_equal(strehl.open_recording(copy).commands[:], stored("commands")[:10])


def test_damage_is_named_in_the_commands_words(copy):
    strehl.open_recording(copy).check()
    fits.writeto(
        copy / "segment-000001/flux.fits", stored("flux")[8:] + 1, overwrite=True
    )
    assert "segment-000001/flux.fits is damaged" in message(
        strehl.open_recording(copy).check
    )
    edit_manifest(copy, lambda manifest: manifest.update(version=3))
    for folder in [copy.absolute(), Path.cwd()]:
        assert message(strehl.open_recording, folder) == refusal(
            f"replay {folder} --verify"
        )


def test_a_manifest_that_has_lost_a_segment_is_refused(copy):
    edit_manifest(copy, lambda manifest: manifest["segments"].pop())
    assert "it has lost a segment" in message(strehl.open_recording, copy)


def test_a_folder_whose_name_is_not_utf_8_is_read(copy):
    recording = strehl.open_recording(copy.rename("caf\udce9"))
    expected = fits.getdata(V1 / "arrays/0000-sensor.offset.fits")
    assert_array_equal(recording.get("offset"), expected)


def test_each_part_of_a_rig_has_its_name():
    rig = DATA / "field.toml"
    result(f"run --config {rig} --lockstep --frames 5 --no-api --record field")
    recording = strehl.Recording("field")
    assert recording.mirrors == {"ground": slice(0, 69), "high": slice(69, 166)}
    assert recording.sensors["north"] == slice(104, 208)
    expected = fits.getdata("field/segment-000000/frames-2.fits")
    assert_array_equal(recording.frames_of("south")[:], expected)
    assert "west" in message(recording.frames_of, "west")
