"""Writes tests/fixtures/images with Pillow and tifffile: python bench/oracles/image_fixtures.py DIRECTORY

expected.npz has the pixels of each file under its name: the array that was written, or what Pillow decodes.
"""

import io
import pathlib
import sys

import numpy as np
import tifffile
from PIL import Image, ImageSequence

OUTPUT_DIRECTORY = pathlib.Path(sys.argv[1])
RNG = np.random.default_rng(0)
GRAY, RGB, RGBA = (RNG.integers(0, 256, shape, "u1") for shape in [(5, 7), (5, 7, 3), (5, 7, 4)])
BITS, INDICES, COLORS = GRAY > 127, GRAY % 16, RNG.integers(0, 256, (16, 3), "u1")
GDAL_NODATA, ORIENTATION = 42113, 274
EXPECTED = {}


def write_tiff(name, stored, expected=None, **options):
    tifffile.imwrite(OUTPUT_DIRECTORY / name, stored, **options)
    EXPECTED[name] = stored if expected is None else expected


def write_bytes(name, content, expected):
    (OUTPUT_DIRECTORY / name).write_bytes(content)
    EXPECTED[name] = expected


def write_with_pillow(name, image, mode, **options):
    image.save(OUTPUT_DIRECTORY / name, **options)
    frames = [np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(Image.open(OUTPUT_DIRECTORY / name))]
    EXPECTED[name] = np.stack(frames) if len(frames) > 1 else frames[0]


def create_palette_image(indices=INDICES):
    image = Image.fromarray(indices)
    image.putpalette(COLORS.tobytes())
    return image


def get_nodata_tag(text):
    return [(GDAL_NODATA, "s", 0, text, True)]


def write_photometric_tiffs():
    write_tiff("white16.tif", GRAY.astype("u2"), 65535 - GRAY.astype("u2"), photometric="miniswhite")
    write_tiff("white1.tif", BITS, ~BITS, photometric="miniswhite", metadata=None)
    write_tiff("boolean_array.tif", np.stack([BITS, ~BITS]))
    write_with_pillow("palette.tif", create_palette_image(), "RGB")
    write_with_pillow("cmyk.tif", Image.frombytes("CMYK", (7, 5), RGBA.tobytes()), "RGB")
    write_with_pillow("jpeg.tif", Image.fromarray(RGB), "RGB", compression="jpeg")
    write_tiff("imagej_lut.tif", GRAY, imagej=True, colormap=RNG.integers(0, 65536, (3, 256), "u2"))
    write_tiff("bands.tif", RGBA, photometric="minisblack", planarconfig="contig")
    for orientation in range(2, 9):
        write_with_pillow(
            f"orientation{orientation}.tif", Image.fromarray(RGB), "RGB", tiffinfo={ORIENTATION: orientation}
        )


def write_nodata_tiffs():
    pages = np.stack([INDICES, INDICES[::-1]]).astype("i2") - 3
    write_tiff("nodata_pages.tif", pages, np.where(pages == -3, np.nan, pages), extratags=get_nodata_tag("-3"))
    for name, value, text in [("rounded", np.finfo("f4").min, "-3.40282e+38"), ("fraction", 0.1, "0.1")]:
        stored = np.where(BITS, value, GRAY).astype("f4")
        write_tiff(f"nodata_{name}.tif", stored, np.where(BITS, np.nan, GRAY), extratags=get_nodata_tag(text))
    tile = np.full((16, 16), 9, "u1")
    for name, fill, tags in [("sparse.tif", 0, []), ("sparse_nodata.tif", np.nan, get_nodata_tag("255"))]:
        expected = np.hstack([tile, np.full((16, 48), fill)])
        write_tiff(
            name, iter([tile, None, None, None]), expected, shape=(16, 64), dtype="u1", tile=(16, 16), extratags=tags
        )
    with tifffile.TiffWriter(OUTPUT_DIRECTORY / "mask_overview.tif") as writer:
        writer.write(GRAY, metadata=None)
        writer.write(BITS, photometric="mask", subfiletype=4, metadata=None)
        writer.write(GRAY[::2, ::2], subfiletype=1, metadata=None)
    EXPECTED["mask_overview.tif"] = np.where(BITS, GRAY, np.nan)


def write_stack_tiffs():
    stack = RNG.integers(0, 65536, (2, 3, 2, 5), "u2")
    gray = {"photometric": "minisblack"}
    write_tiff("imagej_hyperstack.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    write_tiff("imagej_one_ifd.tif", stack, imagej=True, truncate=True, byteorder=">", metadata={"axes": "ZCYX"})
    write_tiff("ome.tif", stack, ome=True, metadata={"axes": "TZYX", "UUID": "0"}, **gray)
    write_tiff("shaped.tif", stack, **gray)
    write_tiff("shaped_one_ifd.tif", stack.astype("f4"), truncate=True, rowsperstrip=1, **gray)
    write_tiff(
        "planar_one_ifd.tif", stack, stack.transpose(0, 2, 3, 1), truncate=True, photometric="rgb", planarconfig=2
    )


def write_jpegs():
    image = Image.fromarray(RNG.integers(0, 256, (16, 16, 3), "u1"))
    write_with_pillow("cmyk.jpg", Image.frombytes("CMYK", (7, 5), RGBA.tobytes()), "RGB")
    write_with_pillow("baseline.jpg", image, "RGB", optimize=True)
    write_with_pillow("progressive.jpg", image, "RGB", progressive=True)


def write_bitmaps():
    for extension in ["bmp", "tga", "gif"]:
        write_with_pillow(f"gray.{extension}", Image.fromarray(GRAY), "L")
        write_with_pillow(f"palette.{extension}", create_palette_image(), "RGB", optimize=False)
    write_with_pillow("bits.bmp", Image.fromarray(BITS), "L")
    write_with_pillow("rgb.bmp", Image.fromarray(RGB), "RGB")
    write_with_pillow("rgb.tga", Image.fromarray(RGB), "RGB", orientation=1)
    write_with_pillow("rle.tga", Image.fromarray(RGBA), "RGBA", compression="tga_rle")
    write_with_pillow("transparent.gif", create_palette_image(), "RGBA", transparency=3)
    write_with_pillow(
        "interlaced.gif", create_palette_image(RNG.integers(0, 16, (17, 16), "u1")), "RGB", interlace=True
    )
    frames = [INDICES.copy() for _ in range(4)]
    for index, frame in enumerate(frames):
        frame[index, index : index + 3] ^= 5
    first, *others = map(create_palette_image, frames)
    for name, disposal in [("animated", 1), ("restore_background", 2), ("restore_previous", [1, 3, 3, 1])]:
        write_with_pillow(f"{name}.gif", first, "RGB", save_all=True, append_images=others, disposal=disposal)
    first.save(OUTPUT_DIRECTORY / "animated.png", save_all=True, append_images=others)


def write_pnms():
    write_with_pillow("bits.pbm", Image.fromarray(np.hstack([BITS, BITS])), "1")
    write_with_pillow("rgb.ppm", Image.fromarray(RGB), "RGB")
    deep = RNG.integers(0, 65536, (5, 7), "u2")
    Image.fromarray(deep).save(stream := io.BytesIO(), "PPM")
    write_bytes("deep.pgm", stream.getvalue(), deep)


OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
for write in [write_photometric_tiffs, write_nodata_tiffs, write_stack_tiffs, write_jpegs, write_bitmaps, write_pnms]:
    write()
np.savez_compressed(OUTPUT_DIRECTORY / "expected.npz", **EXPECTED)
