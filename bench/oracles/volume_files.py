"""Writes tests/fixtures/volumes with h5py and nibabel, and checks the files that bgi writes with nibabel and tifffile.

usage: volume_files.py BGI, in the repository's root
"""

import pathlib
import subprocess
import sys
import tempfile

import h5py
import nibabel
import numpy as np
import tifffile

FIXTURES = pathlib.Path("tests/fixtures/volumes")
RAMP = np.arange(24).reshape(2, 3, 4)
OBLIQUE = np.array([[0, -1.6, 1.8, 10], [0, 1.2, 2.4, -20], [0.5, 0, 0, 30.5], [0, 0, 0, 1]])  # left-handed
SHEARED = OBLIQUE + np.diag([0.25, 0, 0, 0])


def write_hdf5():
    with h5py.File(FIXTURES / "linked.h5", "w") as file:
        file["entry/counts"] = RAMP.astype("u2")
    with h5py.File(FIXTURES / "scan.h5", "w") as file:
        file.create_dataset(
            "exchange/data", data=RAMP.astype(">i2"), chunks=(1, 2, 4), compression="gzip", shuffle=True
        )
        file["exchange/title"], file["exchange/gain"] = "tooth é", 2.5
        file["kspace"], file["v1.0/half"] = (RAMP + 0.5j).astype("c8"), RAMP[0].astype("f2")
        file["parts"] = np.array([(1, 2), (3, 4)], dtype=[("imag", ">f8"), ("real", ">f8")])
        file["flags"], file["label"] = np.array([True, False]), np.bytes_("fixed")
        file["records"], file["empty"] = np.zeros(2, dtype=[("a", "f4"), ("b", "f4")]), np.zeros((0, 3))
        file["external"], file["dangling"] = h5py.ExternalLink("linked.h5", "entry"), h5py.SoftLink("/nowhere")
    with h5py.File(FIXTURES / "exchange.h5", "w") as file:  # a disc of radius 8, with 0.02 per detector times the row
        angles = np.arange(12) * np.pi / 12
        distances = np.arange(1, 41) - 19.2 - 2 * np.cos(angles)[:, None, None]
        integrals = 0.02 * np.arange(1, 4)[:, None] * 2 * np.sqrt(np.maximum(64 - distances**2, 0))
        means = {
            "data": 3000 * np.exp(-integrals),
            "data_white": np.full((4, 3, 40), 3000),
            "data_dark": np.zeros((1, 3, 40)),
        }
        rng = np.random.default_rng(1)
        for name, mean in means.items():
            file[f"exchange/{name}"] = (rng.poisson(mean) + 100).astype("u2")
        file["exchange/theta"] = angles
    with h5py.File(FIXTURES / "unreadable.h5", "w") as file:
        file.create_dataset("lzf", data=np.zeros(100), compression="lzf")
        file.create_dataset("unwritten", shape=(40000, 40000), dtype="f8", chunks=(100, 100))
        file["small"] = [1, 2]


def write_nifti():
    image = nibabel.Nifti1Image(RAMP.astype(">i2"), None, nibabel.Nifti1Header(endianness=">"), dtype=">i2")
    image.header.set_slope_inter(0.5, -3)
    image.header.set_xyzt_units("mm", "msec")
    image.set_qform(OBLIQUE, 1)
    image.set_sform(SHEARED, 4)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels"))
    nibabel.save(image, FIXTURES / "scaled.nii.gz")
    values = (RAMP + 0.5j).astype("c8")
    values[0, 0, 0] = np.nan
    image = nibabel.Nifti2Image(values, None)
    image.set_qform(OBLIQUE, 1)
    nibabel.save(image, FIXTURES / "complex2.nii")


def check_written_files(bgi, directory):
    script = f"""
      local ramp, source = bgi.arange(0, 119):reshape {{ 2, 3, 4, 5 }} / 7, "{FIXTURES}/scaled.nii.gz"
      bgi.save("{directory}/copy.nii.gz", bgi.load(source), {{ geometry = bgi.io.load_geometry(source) }})
      bgi.save("{directory}/plain.nii", ramp:cast "float32", {{ geometry = {{ spacing = {{ 1, 2, 3, 4 }} }} }})
      bgi.save("{directory}/stack.tif", ramp, {{ geometry = {{ spacing = {{ 1, 3, 0.5, 0.25 }}, unit = "mm" }} }})
      for count = 1, 4 do
        bgi.save("{directory}/channels" .. count .. ".tif", ramp[1]:slice({{}}, {{}}, {{ 1, count }}):cast "float32")
      end"""
    subprocess.run([bgi, "-e", script], check=True)
    ramp = np.arange(120).reshape(2, 3, 4, 5) / 7
    source, copy = nibabel.load(FIXTURES / "scaled.nii.gz"), nibabel.load(f"{directory}/copy.nii.gz")
    np.testing.assert_array_equal(copy.get_fdata(), source.get_fdata())
    for get_form in (nibabel.Nifti1Image.get_qform, nibabel.Nifti1Image.get_sform):
        np.testing.assert_allclose(get_form(copy), get_form(source), atol=1e-6)
        assert get_form(copy, coded=True)[1] == get_form(source, coded=True)[1]
    assert copy.header.get_xyzt_units() == ("mm", "msec") and copy.header.get_zooms() == source.header.get_zooms()
    plain = nibabel.load(f"{directory}/plain.nii")
    assert np.array_equal(plain.dataobj, ramp.astype("f4")) and plain.header.get_zooms() == (1, 2, 3, 4)
    with tifffile.TiffFile(f"{directory}/stack.tif") as stack:
        assert np.array_equal(stack.asarray(), ramp) and stack.pages[0].get_resolution() == (40, 20)
        assert stack.pages[0].resolutionunit == tifffile.RESUNIT.CENTIMETER
        assert stack.shaped_metadata[0]["spacing"] == [1, 3, 0.5, 0.25]
    for count in range(1, 5):
        assert np.array_equal(tifffile.imread(f"{directory}/channels{count}.tif"), ramp[0, ..., :count].astype("f4"))


FIXTURES.mkdir(exist_ok=True)
write_hdf5()
write_nifti()
with tempfile.TemporaryDirectory() as temporary:
    check_written_files(sys.argv[1], temporary)
print("nibabel and tifffile agree")
