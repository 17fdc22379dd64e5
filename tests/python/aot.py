"""Reads an AOT file with aotpy at its strictest, and compares it with the recording that it came from.

Usage: aot.py FILE RECORDING METRES_PER_UNIT [FIRST_FRAME END_FRAME]. 0 metres is the mirror's units.
"""

import json
import sys
import tomllib
import warnings
from pathlib import Path

import aotpy
import numpy as np
from aotpy.io.fits import AOTFITSErrorLevel
from astropy.io import fits

warnings.simplefilter("error")
path, folder, metres = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
first, end = map(float, sys.argv[4:] or (0, np.inf))
manifest = json.loads((folder / "manifest.json").read_text())
tables = tomllib.loads((folder / "rig.toml").read_text())


def stream(name):
    paths = sorted(folder.glob(f"segment-*/{name}.fits"))
    return np.concatenate([fits.getdata(path) for path in paths])


times = stream("times")
kept = (times[:, 3] == 0) & (times[:, 1] >= first) & (times[:, 1] < end)
times = times[kept]
rig = {
    f"{table}.{key}": value
    for table in ("pixels", "sensor", "control", "mirror", "calibration")
    for key, value in tables[table].items()
}
changed = set()
for event in map(json.loads, (folder / "events.jsonl").read_text().splitlines()):
    if event["kind"] == "set" and event["tick"] <= times[0, 0]:
        rig |= event["values"]
    elif event["kind"] == "set" and event["tick"] <= times[-1, 0]:
        changed |= set(event["values"])


def array(key):
    return fits.getdata(folder / rig[key])


def check(image, expected, unit, keys=()):
    if changed & set(keys):
        assert image is None, image.name
        return
    assert (image.data.shape, image.unit) == (np.shape(expected), unit), (
        image.name,
        image.unit,
    )
    np.testing.assert_allclose(
        image.data, expected, rtol=2e-7, atol=0, err_msg=image.name
    )


with fits.open(path) as hdus:
    hdus.verify("exception")
system = aotpy.AOSystem.read_from_file(path, exception_level=AOTFITSErrorLevel.PEDANTIC)
(loop,) = system.loops
axes = 1 if rig["sensor.kind"] == "pixels" else 2
sensor, frames, sites = loop.input_sensor, len(times), manifest["slopes"] // axes
is_pyramid = rig["sensor.kind"] != "shack-hartmann"
assert type(sensor) is (aotpy.Pyramid if is_pyramid else aotpy.ShackHartmann)
assert (sensor.n_valid_subapertures, sensor.dimensions) == (sites, axes)
assert loop.commanded_corrector.n_valid_actuators == manifest["actuators"]
assert loop.framerate == manifest["rate_hz"]
closed = set(times[:, 4] == 1)
assert loop.closed == (closed.pop() if len(closed) == 1 else None)

assert list(loop.time.frame_numbers) == list(times[:, 1])
seconds = manifest["origin_unix_s"] + times[:, 5] / 1e9
np.testing.assert_allclose(loop.time.timestamps, seconds, rtol=0, atol=1e-6)
assert abs(system.date_beginning.timestamp() - seconds[0]) < 1e-5
assert loop.commands.time is loop.time and sensor.measurements.time is loop.time

slope, length, scale = (
    None if is_pyramid else "pix",
    "m" if metres else None,
    metres or 1,
)
check(sensor.measurements, stream("slopes")[kept].reshape(frames, axes, sites), slope)
check(sensor.subaperture_intensities, stream("flux")[kept], "adu")
reference = (array("sensor.reference") + array("sensor.offset")).reshape(axes, sites)
check(sensor.ref_measurements, reference, slope, ["sensor.reference", "sensor.offset"])
check(loop.commands, scale * stream("commands")[kept].astype(float), length)
check(
    loop.ref_commands,
    scale * array("mirror.flat").astype(float),
    length,
    ["mirror.flat"],
)
matrix = scale * array("control.matrix").astype(float).reshape(-1, axes, sites)
check(
    loop.control_matrix,
    matrix,
    "m/pix" if length and slope else length,
    ["control.matrix"],
)
if "calibration.interaction" in rig:
    responses = array("calibration.interaction").astype(float).reshape(axes, sites, -1)
    np.testing.assert_allclose(
        loop.interaction_matrix.data, responses.swapaxes(0, 1) / scale, rtol=1e-6
    )
    assert loop.delay == tables["sim"]["delay_frames"]
if "calibration.modes" in rig:
    modes = scale * array("calibration.modes").astype(float).T
    np.testing.assert_allclose(loop.modes_to_commands.data, modes, rtol=1e-6)
filter_keys = ["control.gain", "control.leak"]
check(loop.time_filter_num, [[rig["control.gain"]]], None, filter_keys)
check(loop.time_filter_den, [[1, -rig["control.leak"]]], None, filter_keys)
check(sensor.detector.dark, array("pixels.dark"), "adu", ["pixels.dark"])
check(
    sensor.detector.flat_field, array("pixels.flat_field"), None, ["pixels.flat_field"]
)
if manifest["pixels"]:
    check(sensor.detector.pixel_intensities, stream("frames")[kept], "adu")
else:
    assert sensor.detector.pixel_intensities is None

# The mask, its offsets and its size lead back to the pixels of each site.
mask = sensor.subaperture_mask.data
assert mask.shape[0] == mask.shape[1] and sorted(mask[mask >= 0]) == list(range(sites))
y, x = np.argwhere(mask >= 0)[np.argsort(mask[mask >= 0])].T * sensor.subaperture_size
corners = [(x + offset.x, y + offset.y) for offset in sensor.mask_offsets]
if axes == 1:
    np.testing.assert_array_equal(corners[0][::-1], np.nonzero(array("sensor.mask")))
elif is_pyramid:
    indices = [y * manifest["frame"]["width"] + x for x, y in corners]
    np.testing.assert_array_equal(np.transpose(indices), array("sensor.pupils"))
else:
    np.testing.assert_array_equal(
        np.transpose(corners[0]), array("sensor.subapertures")[:, :2]
    )
