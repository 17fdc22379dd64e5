"""Lists array files with what the field's own libraries read in them.

`arrays.py OUT` first writes the files, as those libraries do. `arrays.py OUT FOLDER...` takes the
files that are there. OUT/cases.json has the name and shape of each, and OUT/N.f64 its values.
"""

import gzip
import json
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse
import tifffile
from astropy.io import fits
from PIL import Image

out = Path(sys.argv[1])
cases = []
random = np.random.default_rng(1)
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


def expect(path, values):
    """With no values, the file must be refused."""
    if values is not None:
        np.ascontiguousarray(values, dtype="=f8").tofile(out / f"{len(cases)}.f64")
    cases.append(
        {"path": str(path), "shape": None if values is None else np.shape(values)}
    )


def sample(kind, shape=(3, 5, 7)):
    low = 0 if np.dtype(kind).kind in "ub" else -100
    return random.uniform(low, 120, shape).astype(kind)


def only(arrays):
    return arrays[0] if len(arrays) == 1 else None


def numeric_columns(hdu):
    columns = {name: hdu.data[name] for name in hdu.columns.names}
    return {
        name: values
        for name, values in columns.items()
        if values.dtype.kind in "iuf" and values.size
    }


def expect_fits(path):
    with fits.open(path) as hdus:
        is_image = [
            hdu.is_image and not isinstance(hdu, fits.GroupsHDU) for hdu in hdus
        ]
        arrays = [
            hdu.data if image else None
            for hdu, image in zip(hdus, is_image, strict=True)
        ]
        images = [array for array in arrays if array is not None]
        tables = {
            number: numeric_columns(hdu)
            for number, hdu in enumerate(hdus)
            if type(hdu) is fits.BinTableHDU
        }
        columns = [values for table in tables.values() for values in table.values()]
        expect(path, images[0] if images else only(columns))
        for number, (hdu, array) in enumerate(zip(hdus, arrays, strict=True)):
            for name, values in tables.get(number, {}).items():
                expect(f"{path}[{number},{name}]", values)
            if number in tables:
                array = only(list(tables[number].values()))
            expect(f"{path}[{number}]", array)
            if hdu.name and "EXTNAME" in hdu.header:
                expect(f"{path}[{hdu.name.lower()},{hdu.ver}]", array)


def write_fits():
    for kind in TYPES:
        for name in (f"{kind}.fits", f"{kind}.fits.gz"):
            fits.writeto(out / name, sample(kind))
            expect_fits(out / name)
    for method in ("RICE_1", "GZIP_1", "GZIP_2", "HCOMPRESS_1", "PLIO_1", "NOCOMPRESS"):
        for kind in (
            ("u1",) if method == "PLIO_1" else ("u1", "u2", "i2", "i4", "f4", "f8")
        ):
            values, path = sample(kind, (3, 12, 20)), out / f"{method}-{kind}.fits"
            if kind == "f4" and method != "HCOMPRESS_1":
                values[1, 2, 3], values[2] = np.nan, 7
            tile = (1, 8, 8) if method == "HCOMPRESS_1" else (2, 8, 8)
            options = {"tile_shape": tile, "quantize_method": 1, "dither_seed": 9995}
            fits.CompImageHDU(values, compression_type=method, **options).writeto(path)
            expect_fits(path)


def write_fits_table():
    fields = [(kind, kind, (2, 3)) for kind in TYPES if kind != "i1"]
    rows = np.zeros(4, [("who", "S5"), ("z", "c8"), ("t", "f8"), *fields])
    for name in rows.dtype.names[2:]:
        rows[name] = sample(rows.dtype[name].base, rows[name].shape)
    fits.BinTableHDU(rows, name="LOG").writeto(out / "table.fits")
    expect_fits(out / "table.fits")


def write_numpy():
    arrays = {}
    for kind in [*TYPES, "f2", "b1"]:
        for endian, order in ("<C", ">C", "<F", ">F"):
            name = f"{kind}-{order}-{'big' if endian == '>' else 'little'}"
            arrays[name] = np.asarray(sample(kind), dtype=endian + kind, order=order)
            np.save(out / name, arrays[name])
            expect(out / f"{name}.npy", arrays[name])
    for save in (np.savez, np.savez_compressed):
        save(out / save.__name__, **arrays)
        for name, values in arrays.items():
            expect(out / f"{save.__name__}.npz[{name}]", values)
        expect(out / f"{save.__name__}.npz", None)
    (out / "packed").write_bytes(gzip.compress((out / "f4-F-big.npy").read_bytes()))
    expect(out / "packed", arrays["f4-F-big"])
    for name, values in {"complex": [1j], "strings": ["a"], "none": []}.items():
        np.save(out / name, values)
        expect(out / f"{name}.npy", None)


def write_matlab():
    for level, packed in (("4", False), ("5", False), ("5", True)):
        path, shape = (
            out / f"{level}-{packed}.mat",
            (5, 7) if level == "4" else (3, 5, 7),
        )
        arrays = {f"a_{kind}": sample(kind, shape) for kind in TYPES}
        arrays |= {"b": sample("u1", (1, 2)), "mask": sample("f8", (4, 3)) > 0}
        others = {"note": "text", "z": np.array([1j])}
        if level == "5":
            others["cal"] = {
                "who": "me",
                "dark": arrays["a_f4"],
                "dm": {"flat": arrays["b"]},
            }
        scipy.io.savemat(path, others | arrays, format=level, do_compression=packed)
        for name, values in arrays.items():
            expect(f"{path}[{name}]", values)
        for refused in ("", "[z]", "[note]"):
            expect(f"{path}{refused}", None)
        if level == "5":
            expect(f"{path}[cal.dark]", arrays["a_f4"])
            expect(f"{path}[cal.dm.flat]", arrays["b"])
            expect(f"{path}[a_u2,frames-last]", np.moveaxis(arrays["a_u2"], -1, 0))


def write_matlab_containers():
    frames, sparse = sample("u2"), scipy.sparse.random(9, 4, 0.3, "csc", random_state=1)
    cell, grid = np.empty(3, object), np.empty((2, 2), object)
    for place, frame in enumerate(frames):
        cell[place], grid.flat[place] = frame, frame
    grid[1, 1] = "text"
    pokes = np.array(
        [(frame, 0.5) for frame in frames], [("frame", "O"), ("size", "O")]
    )
    for packed in (False, True):
        path = out / f"containers-{packed}.mat"
        arrays = {
            "c": cell,
            "g": grid,
            "s": {"poke": pokes},
            "im": sparse,
            "mask": sparse > 0.5,
        }
        scipy.io.savemat(path, arrays | {"zero": sparse * 0}, do_compression=packed)
        for name, values in {
            "c": frames,
            "c{3}": frames[2],
            "g": None,
            "g{2,1}": frames[2],
            "s.poke.frame": frames,
            "s.poke(2).frame": frames[1],
            "im": sparse.toarray(),
            "mask": sparse.toarray() > 0.5,
            "zero": np.zeros((9, 4)),
        }.items():
            expect(f"{path}[{name}]", values)
    scipy.io.savemat(out / "sparse4.mat", {"im": sparse}, format="4")
    expect(out / "sparse4.mat", sparse.toarray())


def list_matlab_originals():
    """SciPy ships files that MATLAB itself wrote, in many versions and both byte orders."""
    folder = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    for path in sorted(folder.glob("testsparse_*.mat")):
        expect(path, scipy.io.loadmat(path)["testsparse"].toarray())
    for path in sorted(folder.glob("testcell_*.mat")):
        expect(f"{path}[testcell{{4}}]", [[1, 2, 3]])
    for path in sorted(folder.glob("teststructarr_*.mat")):
        expect(f"{path}[teststructarr(1).two]", [[2]])
    for path in folder.glob("logical_sparse.mat"):
        expect(path, scipy.io.loadmat(path)["sp_log_5_4"].toarray())


def write_hdf5():
    ways = {
        "plain": {},
        "chunks": {"chunks": (2, 3, 4)},
        "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "growing": {"maxshape": (None, 5, 7), "chunks": (1, 5, 7)},
    }
    for version, block in (("earliest", None), ("latest", 1024)):
        path = out / f"{version}.h5"
        with h5py.File(path, "w", libver=version, userblock_size=block) as file:
            for way, options in ways.items():
                for kind in [*TYPES, "f2", "b1", ">u2", ">f8"]:
                    name, values = f"run/{way}/{kind}", sample(kind)
                    file.create_dataset(name, data=values, **options)
                    expect(f"{path}[/{name}]", values)
            file["run/again"], file["gain"], file["who"] = file["run"], 2.5, "me"
            long = sample("u2", (70, 100, 90))
            file.create_dataset(
                "long", data=long, chunks=(7, 64, 64), compression="gzip"
            )
            wide = sample("f4", (6, 6, 10))
            for name, most in {
                "first": (99, 6, 10),
                "last": (6, 6, 99),
                "both": (99, 6, None),
            }.items():
                file.create_dataset(name, data=wide, maxshape=most, chunks=(2, 2, 2))
                expect(
                    f"{path}[{name}]",
                    wide if name == "first" or version == "earliest" else None,
                )
            file["Dark, raw [adu]"] = wide
            expect(f"{path}[Dark, raw [adu]]", wide)
            file.create_dataset("lzf", data=np.zeros(999), compression="lzf")
            file.create_dataset("unwritten", (10**6, 10**6), "f4", chunks=(1, 9))
        expect(f"{path}[gain]", [2.5])
        expect(f"{path}[long]", long)
        for refused in ("", "[who]", "[lzf]", "[unwritten]"):
            expect(f"{path}{refused}", None)


def write_stacks():
    values = sample("u2", (4, 2, 3, 5, 7))
    for name, options in {
        "imagej": {"imagej": True, "metadata": {"axes": "TZCYX"}},
        "one-page": {"imagej": True, "truncate": True, "metadata": {"axes": "TZCYX"}},
        "ome": {"ome": True, "metadata": {"axes": "TZCYX"}},
        "shaped": {"metadata": {"axes": "TZCYX"}},
    }.items():
        tifffile.imwrite(out / name, values, photometric="minisblack", **options)
        expect(out / f"{name}[slice=1,channel=2]", values[:, 1, 2])
        expect(out / f"{name}[time=3,channel=0]", values[3, :, 0])
    # Micro-Manager may put the slices first, and write its units in Latin-1. This run was cut short.
    text = "ImageJ=1.5\nimages=6\nchannels=2\nslices=3\norder=zct\nunit=@m\n"
    pages = sample("u2", (5, 5, 7))
    tifffile.imwrite(
        out / "zct", pages, description=text, metadata=None, photometric="minisblack"
    )
    (out / "zct").write_bytes((out / "zct").read_bytes().replace(b"=@m", b"=\xb5m"))
    expect(out / "zct[channel=1]", pages[3:])
    packed = sample("u2", (5, 7, 3, 1))
    np.save(out / "last.npy", packed)
    expect(out / "last.npy[frames-last]", np.moveaxis(packed, 2, 0))


def write_tiff():
    grey, palette = (
        {"photometric": "minisblack"},
        random.integers(0, 65536, (3, 256), dtype="u2"),
    )
    ways = [
        (kind, grey | {"byteorder": order}) for kind in [*TYPES, "f2"] for order in "<>"
    ]
    ways += [
        ("u2", grey | {"compression": "zlib", "predictor": True, "rowsperstrip": 4}),
        ("u2", grey | {"tile": (16, 16)}),
        ("u2", {"photometric": "miniswhite", "bigtiff": True, "byteorder": ">"}),
        ("u1", {"photometric": "palette", "colormap": palette}),
        ("u1", {"photometric": "palette", "colormap": palette, "byteorder": ">"}),
        ("u2", {"imagej": True}),
        ("u2", {"imagej": True, "truncate": True, "byteorder": ">"}),
    ]
    for number, (kind, options) in enumerate(ways):
        values = sample(kind, (5, 18, 21))
        tifffile.imwrite(out / f"{number}.tif", values, **options)
        expect(out / f"{number}.tif", values)
    expect(out / "0.tif[3]", tifffile.imread(out / "0.tif")[3])
    planes = sample("u2")
    tifffile.imwrite(
        out / "planes.tif", planes, photometric="rgb", planarconfig="separate"
    )
    expect(out / "planes.tif[blue]", planes[2])


def write_pictures():
    grey, colour = sample("u1", (5, 7)), sample("u1", (5, 7, 3))
    indexed = Image.fromarray(grey % 16)
    indexed.putpalette(bytes(sample("u1", 48)))
    pictures = [
        Image.fromarray(values)
        for values in (grey, grey > 60, sample("u2", (5, 7)) * 500)
    ]
    pictures = [(picture, np.asarray(picture)) for picture in [*pictures, indexed]]
    pictures += [
        (Image.fromarray(grey).convert(mode), grey) for mode in ("RGB", "RGBA")
    ]
    pictures += [(Image.fromarray(colour), None)]
    for number, (picture, values) in enumerate(pictures):
        for suffix, modes in (("bmp", "L P RGB RGBA"), ("pnm", "L I;16 RGB")):
            if picture.mode in modes.split():
                picture.save(out / f"picture{number}.{suffix}")
                expect(out / f"picture{number}.{suffix}", values)
    for suffix, options in (("png", {}), ("tiff", {"compression": "tiff_lzw"})):
        for number, (picture, values) in enumerate(pictures):
            picture.save(out / f"picture{number}.{suffix}", **options)
            expect(out / f"picture{number}.{suffix}", values)
        expect(out / f"picture{number}.{suffix}[green]", colour[..., 1])
    Image.fromarray(grey).convert("LA").save(out / "alpha.png")
    expect(out / "alpha.png", grey)
    shrunk = Image.fromarray(grey).quantize(64)
    shrunk.save(out / "shrunk.png")
    expect(out / "shrunk.png[grey]", np.asarray(shrunk.convert("L")))


warnings.simplefilter("ignore")
for folder in sys.argv[2:]:
    for path in sorted(Path(folder).iterdir()):
        if path.suffix == ".png":
            expect(path, np.asarray(Image.open(path)))
        else:
            expect_fits(path)
if not sys.argv[2:]:
    for write in (
        write_fits,
        write_fits_table,
        write_numpy,
        write_matlab,
        write_matlab_containers,
        list_matlab_originals,
        write_hdf5,
        write_tiff,
        write_stacks,
        write_pictures,
    ):
        write()
(out / "cases.json").write_text(json.dumps(cases))
