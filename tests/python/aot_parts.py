"""Compares the AOT file of tests/data/field.toml with its recording, part by part.

Usage: aot_parts.py FILE RECORDING. A unit of either mirror is 8 µm.
"""

import sys

import aotpy
import numpy as np
from aotpy.io.fits import AOTFITSErrorLevel
from astropy.io import fits

path, folder = sys.argv[1:]
system = aotpy.AOSystem.read_from_file(path, exception_level=AOTFITSErrorLevel.PEDANTIC)
slopes, commands = (
    fits.getdata(f"{folder}/segment-000000/{name}.fits")
    for name in ("slopes", "commands")
)
columns = dict(zip(["east", "north", "south"], np.split(slopes, 3, axis=1)))
rows = dict(zip(["ground", "high"], np.split(commands, [69], axis=1)))
assert [loop.uid for loop in system.loops] == [
    f"LOOP {sensor} {mirror}" for sensor in columns for mirror in rows
]
for loop in system.loops:
    _, sensor, mirror = loop.uid.split()
    measured = loop.input_sensor.measurements.data.reshape(len(slopes), -1)
    np.testing.assert_allclose(measured, columns[sensor], rtol=2e-7)
    np.testing.assert_allclose(loop.commands.data, 8e-6 * rows[mirror], rtol=2e-7)
