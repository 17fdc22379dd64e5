"""Opens a recording as an astronomer would, and redoes its arithmetic with NumPy."""

import json
import sys
import tomllib
import warnings
import zlib
from pathlib import Path

import numpy as np
from astropy.io import fits

warnings.simplefilter("error")
folder = Path(sys.argv[1])
manifest = json.loads((folder / "manifest.json").read_text())
rig = tomllib.loads((folder / "rig.toml").read_text())

for name, checksum in manifest["checksums"].items():
    assert f"{zlib.crc32((folder / name).read_bytes()):08x}" == checksum, name
for path in folder.rglob("*.fits"):
    with fits.open(path) as hdus:
        hdus.verify("exception")


def array(table, key):
    return fits.getdata(folder / rig[table][key]).astype(float)


def stream(name):
    paths = sorted(folder.glob(f"segment-*/{name}.fits"))
    return np.concatenate([fits.getdata(path) for path in paths])


frames = stream("frames")
assert frames.dtype == np.uint16
assert list(stream("times")[:, 1]) == list(range(len(frames)))

light = (frames - array("pixels", "dark")) * array("pixels", "flat_field")
pixels = np.maximum(light - rig["pixels"]["threshold"], 0)
centroids = []
for x, y, width, height in array("sensor", "subapertures").astype(int):
    window = pixels[:, y : y + height, x : x + width]
    across = window.sum(axis=1) @ (np.arange(width) - (width - 1) / 2)
    down = window.sum(axis=2) @ (np.arange(height) - (height - 1) / 2)
    centroids.append(np.array([across, down]) / window.sum(axis=(1, 2)))
measured = np.transpose(centroids, (2, 1, 0)).reshape(len(frames), -1)
slopes = measured - array("sensor", "reference")
np.testing.assert_allclose(stream("slopes"), slopes, rtol=0, atol=2e-5)

command, matrix = 0, array("control", "matrix")
for now, sent in zip(slopes, stream("commands"), strict=True):
    command = rig["control"]["leak"] * command - rig["control"]["gain"] * matrix @ now
    np.testing.assert_allclose(sent, command, rtol=0, atol=1e-5)
