"""Writes tests/fixtures/files with other people's libraries: python bench/oracles/file_fixtures.py DIRECTORY"""

import gzip
import pathlib
import sys

import numpy as np
import scipy.io
import scipy.sparse
import tifffile
from files import write_v73
from PIL import Image

directory = pathlib.Path(sys.argv[1])
directory.mkdir(parents=True, exist_ok=True)


def counting(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


depths = np.array([[0, 1, 255], [256, 32768, 65535]], "u2")
Image.fromarray(depths).save(directory / "grey16.png")
Image.fromarray(counting(2, 4, 3).astype("u1")).save(directory / "rgb.png")
Image.fromarray(counting(2, 3) % 3 == 0).save(directory / "bits.png")
palette = Image.fromarray(np.array([[0, 1], [2, 0]], "u1"))
palette.putpalette([10, 10, 10, 255, 0, 0, 0, 0, 200])
palette.save(directory / "palette.png")
Image.fromarray(np.kron([[40, 80, 120], [160, 200, 240]], np.ones((8, 8))).astype("u1")).save(directory / "blocks.jpg")

Image.fromarray(depths).save(directory / "lzw16.tif", compression="tiff_lzw")
Image.fromarray(counting(3, 11) % 3 == 0).save(directory / "bits.tif")
plain = {"metadata": None, "photometric": "minisblack"}
tifffile.imwrite(directory / "pages.tif", (counting(2, 3, 4) / 4).astype("f4"), byteorder=">", rowsperstrip=2, **plain)
tifffile.imwrite(
    directory / "tiles.tif", (counting(17, 18) - 9).astype("i2"), tile=(16, 16), compression="zlib", **plain
)
planes = counting(2, 4, 3).astype("u1").transpose(2, 0, 1)
tifffile.imwrite(directory / "planes.tif", planes, photometric="rgb", planarconfig=2, metadata=None)

square, block = counting(3, 3).astype("f8"), counting(2, 3, 4).astype("i2")
variables = {"square": square, "scan": {"block": block, "name": "κ map", "step": 0.5, "angles": np.float32([1, 2])}}
write_v73(directory / "v73.mat", variables, compression=None)
variables |= {"cell": np.array([1.5, "a"], object), "sparse": scipy.sparse.csc_matrix(square), "z": 1 + 2j}
scipy.io.savemat(directory / "v6.mat", variables)
scipy.io.savemat(directory / "v7.mat", variables, do_compression=True)
np.savez_compressed(directory / "arrays.npz", square=np.asfortranarray(square), block=block.astype(">i4"), label="text")
idx = bytes([0, 0, 8, 3]) + np.array(block.shape, ">u4").tobytes() + block.astype("u1").tobytes()
(directory / "digits-idx3-ubyte.gz").write_bytes(gzip.compress(idx, mtime=0))
