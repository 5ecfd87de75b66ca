"""Reading and writing files. A reader ends with floating-point numbers, and a writer with the file safely on disk."""

import gzip
import json
import os
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import scipy.io
import tifffile
from PIL import Image


def make_gray_image(inputs, rows, columns, dtype):
    return (inputs.make_image(rows, columns) * np.iinfo(dtype).max).astype(dtype)


def npy(inputs, array):
    path = inputs.file("array.npy")
    np.save(path, array)
    return {"NumPy": lambda: np.ascontiguousarray(np.load(path), float)}


def npy_small(inputs):
    """.npy of 29x31"""
    return npy(inputs, inputs.make_image(29, 31))


def npy_large(inputs):
    """.npy of 1501x1303"""
    return npy(inputs, inputs.make_image(1501, 1303))


def npy_columns(inputs):
    """.npy of 701x903 16-bit integers in Fortran order"""
    return npy(inputs, np.asfortranarray(make_gray_image(inputs, 701, 903, "int16")))


def npz(inputs):
    """compressed .npz of 701x903"""
    path = inputs.file("arrays.npz")
    np.savez_compressed(path, field=inputs.make_image(701, 903).round(3))
    return {"NumPy": lambda: np.load(path)["field"]}


def weights(inputs):
    """.safetensors of 41 float32 arrays, 10 MB"""
    path = inputs.file("weights.safetensors")
    safetensors.numpy.save_file({f"w{i}": np.float32(inputs.make_image(301, 203)) for i in range(41)}, path)
    return {"safetensors": lambda: safetensors.numpy.load_file(path)["w7"]}


def matlab(inputs):
    """compressed .mat of 701x903"""
    path = inputs.file("scan.mat")
    scipy.io.savemat(path, {"field": inputs.make_image(701, 903).round(3)}, do_compression=True)
    return {"SciPy": lambda: np.ascontiguousarray(scipy.io.loadmat(path)["field"])}


def idx(inputs):
    """gzipped IDX of 3001x28x28"""
    path = inputs.file("images.idx.gz")
    pixels = make_gray_image(inputs, 3001 * 28, 28, "uint8")
    Path(path).write_bytes(gzip.compress(struct.pack(">4I", 0x803, 3001, 28, 28) + pixels.tobytes(), 6))
    return {"NumPy": lambda: np.frombuffer(gzip.decompress(Path(path).read_bytes()), "uint8", offset=16).astype(float)}


def csv(inputs, rows=1001, columns=103, digits=7):
    """CSV of 1001x103, with 7 digits"""
    path = inputs.file("table.csv")
    np.savetxt(path, inputs.rng.normal(size=(rows, columns)), f"%.{digits}g", ",")
    return {
        "NumPy": lambda: np.loadtxt(path, delimiter=","),
        "pandas": lambda: pd.read_csv(path, header=None).to_numpy(),
    }


def csv_small(inputs):
    """CSV of 29x31, with 17 digits"""
    return csv(inputs, 29, 31, 17)


def columns(inputs):
    """CSV of 20,001 rows with a header, three numbers and a name"""
    path = inputs.file("table.csv")
    numbers = {name: inputs.rng.uniform(-90, 90, 20001).round(4) for name in ("latitude", "longitude", "power")}
    pd.DataFrame({**numbers, "sensor": inputs.rng.choice(["north", "south"], 20001)}).to_csv(path, index=False)
    return {"pandas": lambda: pd.read_csv(path)["power"].to_numpy()}


def json_numbers(inputs):
    """JSON of 301x101 numbers"""
    path = inputs.file("numbers.json")
    Path(path).write_text(json.dumps(inputs.make_image(301, 101).tolist()))
    return {"json": lambda: json.loads(Path(path).read_bytes())}


def save_image(inputs, name, pixels):
    path = inputs.file(name)
    Image.fromarray(pixels).save(path)
    return {"Pillow": lambda: np.asarray(Image.open(path), float)}


def make_colors(inputs):
    return np.dstack([make_gray_image(inputs, 701, 903, "uint8") for _ in range(3)])


def png(inputs):
    """PNG of 701x903 in color"""
    return save_image(inputs, "image.png", make_colors(inputs))


def png16(inputs):
    """PNG of 701x903 16-bit gray levels"""
    return save_image(inputs, "image.png", make_gray_image(inputs, 701, 903, "uint16"))


def jpeg(inputs):
    """JPEG of 701x903 in color"""
    return save_image(inputs, "image.jpg", make_colors(inputs))


def tiff(inputs):
    """TIFF of 701x903 16-bit gray levels"""
    peers = save_image(inputs, "image.tif", make_gray_image(inputs, 701, 903, "uint16"))
    return {**peers, "tifffile": lambda: tifffile.imread(inputs.settings["path"]).astype(float)}


def directory(inputs):
    """a directory of 201 PNGs of 45x37"""
    path = Path(inputs.file("images"))
    path.mkdir()
    for i in range(201):
        Image.fromarray(make_gray_image(inputs, 45, 37, "uint8")).save(path / f"{i:03}.png")
    return {"Pillow": lambda: np.array([np.asarray(Image.open(name)) for name in sorted(path.iterdir())], float)}


def make_save_workload(path, write):
    """As bgi saves: to a temporary file, which is synced and renamed."""

    def save():
        with open(f"{path}.tmp", "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(f"{path}.tmp", path)
        parent = os.open(Path(path).parent, os.O_RDONLY)
        os.fsync(parent)
        os.close(parent)

    return save


def save_npy(inputs):
    """writing .npy of 701x903"""
    a = inputs.normal("a", 701, 903)
    return {"NumPy": make_save_workload(inputs.file("array.npy"), lambda file: np.save(file, a))}


def save_npz(inputs):
    """writing .npz of 701x903"""
    a = inputs.normal("a", 701, 903)
    return {"NumPy": make_save_workload(inputs.file("arrays.npz"), lambda file: np.savez(file, a))}


def save_csv(inputs):
    """writing CSV of 301x101, exactly"""
    a, path = inputs.normal("a", 301, 101), inputs.file("table.csv")
    return {"NumPy": make_save_workload(path, lambda file: np.savetxt(file, a, "%.17g", ","))}


def save_json(inputs):
    """writing JSON of 301x101, exactly"""
    a = inputs.normal("a", 301, 101)
    path = inputs.file("numbers.json")
    return {"json": make_save_workload(path, lambda file: file.write(json.dumps(a.tolist()).encode()))}
