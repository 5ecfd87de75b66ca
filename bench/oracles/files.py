"""Compares what bgi reads and writes with NumPy, SciPy, Pillow, tifffile, pandas and safetensors.

    python bench/oracles/files.py ./bgi [DIRECTORY...]

It writes files of every kind with those packages.
It also checks each .png, .mat, .npy and IDX file under the directories.
"""

import collections
import gzip
import itertools
import json
import pathlib
import subprocess
import sys
import tempfile

import h5py
import numpy as np
import pandas
import safetensors.numpy
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image

# Saves each file's value as JSON, with every array replaced by the name of an .npy file.
CONVERT = """
local count = 0
local function plain(value)
  if bgi.is_tensor(value) then
    count = count + 1
    bgi.save(count .. ".npy", value)
    return { array = count .. ".npy" }
  end
  for key, item in pairs(type(value) == "table" and value or {}) do
    value[key] = plain(item)
  end
  return value
end
local results = {}
for i, job in ipairs(bgi.load "jobs.json") do
  local read, value = pcall(bgi.load, job.path, job.options)
  results[i] = read and plain(value) or { error = value }
end
bgi.save("results.json", results)
local x = bgi.load "written.npy"
for _, extension in ipairs { "npy", "csv", "txt" } do
  bgi.save("out." .. extension, x)
end
bgi.save("out.npz", { x = x })
bgi.save("out.safetensors", { tensors = { a = x:cast "float32", x = x } })
"""
RNG = np.random.default_rng(0)


def sample(shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.newbyteorder("=")).astype(dtype)
    values = RNG.normal(size=shape)
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


def numpy_cases(directory):
    kinds = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 g".split()
    for number, (kind, ends, order) in enumerate(itertools.product(kinds, "<>", "CF")):
        array = np.asarray(sample((2, 3, 4), ends + kind), order=order)
        np.save(path := directory / f"array{number}.npy", array)
        yield "npy", path, {}, array
        arrays = {"x": array, "scalar": array[0, 0, 0]}
        (np.savez, np.savez_compressed)[number % 2](path := path.with_suffix(".npz"), label="left out", **arrays)
        yield "npz", path, {}, arrays
    arrays = {kind: sample((3, 2), kind) for kind in kinds[:-1]}
    safetensors.numpy.save_file(arrays, path := directory / "all.safetensors", {"key": "value"})
    yield "safetensors", path, {}, {"tensors": arrays, "metadata": {"key": "value"}}


def table_cases(directory):
    array = sample((5, 4), "f8")
    np.savetxt(path := directory / "table.txt", array, header="a title\nx y z t")
    yield "table", path, {}, array.copy()
    array[2, 1] = np.nan
    marks = [(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), (",", ",")]
    for number, ((sep, decimal), index, encoding) in enumerate(
        itertools.product(marks, (0, 1), ("utf-8-sig", "utf-16"))
    ):
        frame = pandas.DataFrame(array, columns=None if index else list("abcd"))
        frame.to_csv(path := directory / f"table{number}.csv", sep=sep, decimal=decimal, index=index, encoding=encoding)
        yield "table", path, {}, array


def image_cases(directory):
    layouts = [
        {},
        {"rowsperstrip": 5},
        {"tile": (16, 32)},
        {"compression": "zlib"},
        {"byteorder": ">"},
        {"bigtiff": True},
    ]
    shapes = [((21, 37), {}), ((5, 21, 37), {}), ((21, 37, 3), {"photometric": "rgb"})]
    for number, (kind, layout, (shape, colors)) in enumerate(
        itertools.product("u1 i2 u2 i4 f2 f4 f8".split(), layouts, shapes)
    ):
        tifffile.imwrite(path := directory / f"image{number}.tif", array := sample(shape, kind), **layout, **colors)
        yield "tiff", path, {}, array
    tifffile.imwrite(
        path := directory / "planes.tif", array := sample((3, 9, 7), "u2"), photometric="rgb", planarconfig=2
    )
    yield "tiff", path, {}, array.transpose(1, 2, 0)
    for mode, compression in [*itertools.product(("L", "RGB"), ("tiff_lzw", "packbits", "jpeg")), ("1", "group4")]:
        image = Image.fromarray(sample((21, 37, 3), "u1")).convert(mode)
        image.save(path := directory / f"{mode}-{compression}.tif", compression=compression)
        yield "tiff", path, {}, np.asarray(Image.open(path))
    for mode, progressive, subsampling in itertools.product(("L", "RGB"), (False, True), (0, 2)):
        image = Image.fromarray(sample((21, 37, 3), "u1")).convert(mode)
        image.save(
            path := directory / f"{mode}{progressive}{subsampling}.jpg",
            progressive=progressive,
            subsampling=subsampling,
        )
        yield "jpeg", path, {}, np.asarray(Image.open(path))


def write_hdf5(group, name, value, compression):
    """As MATLAB does for -v7.3: the axes reversed, and the class in an attribute."""
    if isinstance(value, dict):
        item, kind = group.create_group(name), "struct"
        for key, field in value.items():
            write_hdf5(item, key, field, compression)
        names = np.fromiter((np.frombuffer(key.encode(), "S1") for key in value), object)
        item.attrs.create("MATLAB_fields", names, dtype=h5py.vlen_dtype(np.dtype("S1")))
    elif isinstance(value, str):
        item, kind = group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "u2")[:, None]), "char"
        item.attrs["MATLAB_int_decode"] = np.int32(2)
    else:
        item = group.create_dataset(name, data=np.atleast_2d(value).T, compression=compression)
        kind = {"float64": "double", "float32": "single"}.get(item.dtype.name, item.dtype.name)
    item.attrs["MATLAB_class"] = np.array(kind, "S8")


def write_v73(path, variables, compression="gzip"):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_hdf5(file, name, value, compression)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(116) + bytes(8) + b"\0\2IM")


def matlab_cases(directory):
    plain = {"square": sample((3, 3), "f8"), "row": sample(4, "f8"), "number": 2.5}
    nested = plain | {"s": {"block": sample((2, 3, 4), "f4"), "name": "κ map", "inner": {"i": sample((2, 3), "i2")}}}
    rich = nested | {"sparse": scipy.sparse.random(4, 5, 0.4, "csc", rng=RNG), "cell": np.array([1.5, "a"], object)}
    for name, value, options in [
        ("v4", plain, {"format": "4"}),
        ("v6", rich, {}),
        ("v7", rich, {"do_compression": True}),
    ]:
        scipy.io.savemat(path := directory / f"{name}.mat", value, **options)
        yield "mat", path, {}, value
    write_v73(path := directory / "v73.mat", nested)
    yield "mat", path, {}, nested


def png_cases(path):
    image = Image.open(path)
    depth, color = path.read_bytes()[24:26]
    if image.mode == "P":
        yield "external png, as indices", path, {"indices": True}, np.asarray(image)
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = np.asarray(image)
    if depth == 16 and color != 0:
        # Pillow keeps only the high byte of these, and spreads gray with alpha over four channels.
        pixels = pixels[..., 2:] if color == 4 else pixels
        yield "external png, high byte", path, {}, lambda actual: is_equal(actual // 256, pixels)
    else:
        yield "external png", path, {}, pixels


def external_cases(directory):
    for path in sorted(directory.resolve().rglob("*")):
        if path.suffix == ".png":
            yield from png_cases(path)
        elif path.suffix == ".mat":
            variables = scipy.io.loadmat(path, simplify_cells=True)
            yield "external mat", path, {}, {name: value for name, value in variables.items() if name[:2] != "__"}
        elif path.suffix == ".npy":
            yield "external npy", path, {}, np.load(path)
        elif path.name.endswith("-ubyte.gz"):
            content = gzip.decompress(path.read_bytes())
            shape = np.frombuffer(content, ">u4", content[3], 4)
            yield "external idx", path, {}, np.frombuffer(content, "u1", offset=4 + 4 * content[3]).reshape(shape)


def is_equal(actual, expected):
    if isinstance(expected, dict):
        return (
            isinstance(actual, dict)
            and actual.keys() == expected.keys()
            and all(is_equal(actual[key], expected[key]) for key in actual)
        )
    if isinstance(expected, str):
        return actual == expected
    expected = expected.toarray() if scipy.sparse.issparse(expected) else np.asarray(expected)
    if expected.size == 0:
        return len(actual) == 0
    if expected.dtype.kind in "OU":
        return len(actual) == len(expected) and all(map(is_equal, actual, expected))
    return not isinstance(actual, dict) and np.array_equal(actual, expected.astype("f8"), equal_nan=True)


def main(bgi, *directories):
    with tempfile.TemporaryDirectory() as name:
        work = pathlib.Path(name)
        cases = [case for write in (numpy_cases, table_cases, image_cases, matlab_cases) for case in write(work)]
        cases += [case for directory in directories for case in external_cases(pathlib.Path(directory))]
        (work / "jobs.json").write_text(json.dumps([{"path": str(case[1]), "options": case[2]} for case in cases]))
        np.save(work / "written.npy", x := sample((3, 5), "f8"))
        subprocess.run([pathlib.Path(bgi).resolve(), "-e", CONVERT], cwd=work, check=True)
        text = (work / "results.json").read_text()
        results = json.loads(text, object_hook=lambda item: np.load(work / item["array"]) if "array" in item else item)
        outcomes = [
            (kind, path, expected(actual) if callable(expected) else is_equal(actual, expected))
            for (kind, path, _, expected), actual in zip(cases, results)
        ]
        for name, read in {
            "npy": np.load,
            "csv": lambda path: np.loadtxt(path, delimiter=","),
            "txt": np.loadtxt,
            "npz": lambda path: np.load(path)["x"],
            "safetensors": lambda path: safetensors.numpy.load_file(path)["x"],
        }.items():
            outcomes.append(("written by bgi", name, is_equal(read(work / f"out.{name}"), x)))
    counts = collections.Counter(kind for kind, _, _ in outcomes)
    for kind, count in counts.items():
        wrong = [str(path) for other, path, equal in outcomes if other == kind and not equal]
        print(f"{kind:24} {count - len(wrong)} of {count} equal", *wrong[:5])
    return not all(equal for _, _, equal in outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
