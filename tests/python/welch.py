"""Checks the tables of `strehl analyze` against numpy and scipy.signal.welch.

Usage: welch.py DIR, in the folder where the analysis was run. The recordings must be
finished ones, whose mirror limits are set and were not changed.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose
from scipy.signal import welch

TABLES = [
    "groups",
    "recordings",
    "residual",
    "spectra",
    "lines",
    "saturation",
    "flux",
    "latency",
]


def open_table(path):
    with fits.open(path) as file:
        file.verify("exception")
        header = file[1].header
        assert (header["FORMAT"], header["VERSION"]) == ("strehl-analysis", 1)
    return Table.read(path, mask_invalid=False)


def load(folder):
    """The measured frames of a recording, and where each unbroken run begins."""

    def whole(name):
        paths = sorted(folder.glob(f"segment-*/{name}.fits"))
        return np.concatenate([fits.getdata(path) for path in paths]).astype(float)

    measured = whole("times")[:, 3] == 0
    names = ["times", "slopes", "flux", "commands"]
    data = {name: whole(name)[measured] for name in names}
    steps = np.diff(data["times"][:, :2], axis=0)
    data["breaks"] = np.flatnonzero((steps != 1).any(axis=1)) + 1
    for bound, reached in [("min", np.less_equal), ("max", np.greater_equal)]:
        limit = fits.getdata(folder / f"arrays/0000-mirror.{bound}.fits")
        data[bound] = reached(data["commands"], limit)
    return data


def check_spectra(group, spectra, recordings):
    window = int(group["WINDOW"])
    for name in ["slopes", "commands"]:
        runs = [r for data in recordings for r in np.split(data[name], data["breaks"])]
        runs = [run for run in runs if len(run) >= window]
        weights = [len(run) // (window // 2) - 1 for run in runs]
        assert group["WINDOWS"] == sum(weights)
        found = [welch(run, group["RATE"], "hann", window, axis=0) for run in runs]
        means = [density.mean(axis=1) for _, density in found]
        expected = np.average(means, axis=0, weights=weights)
        assert_allclose(spectra["FREQUENCY"], found[0][0], rtol=1e-12)
        assert_allclose(spectra[name.upper()], expected, rtol=1e-9)


def check_group(group, tables):
    recordings = [load(Path(path)) for path in tables["recordings"]["PATH"]]
    check_spectra(group, tables["spectra"], recordings)

    def pooled(name):
        return np.concatenate([data[name] for data in recordings])

    mean_square = np.mean(pooled("slopes") ** 2)
    trace = tables["residual"]
    assert_allclose(group["RESIDUAL"] ** 2, mean_square)
    assert_allclose(np.average(trace["RMS"] ** 2, weights=trace["FRAMES"]), mean_square)
    assert_allclose(tables["flux"]["FLUX"], pooled("flux").mean(axis=0))
    assert_allclose(tables["saturation"]["AT_MIN"], pooled("min").mean(axis=0))
    assert_allclose(tables["saturation"]["AT_MAX"], pooled("max").mean(axis=0))
    latency_us = (pooled("times")[:, 6] - pooled("times")[:, 5]) / 1e3
    median_us = np.quantile(latency_us, 0.5, method="inverted_cdf")
    assert_allclose(group["LATENCY_P50"], median_us, rtol=1e-3)
    assert_allclose(group["LATENCY_MAX"], latency_us.max())
    assert group["FRAMES"] == tables["latency"]["FRAMES"].sum() == len(latency_us)


def main(out):
    warnings.simplefilter("error")
    tables = {name: open_table(out / f"{name}.fits") for name in TABLES}
    assert len(tables["groups"]) > 0
    for group in tables["groups"]:
        own = {name: t[t["GROUP"] == group["GROUP"]] for name, t in tables.items()}
        check_group(group, own)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
