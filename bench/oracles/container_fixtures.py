"""Writes tests/fixtures/containers with third-party libraries: python bench/oracles/container_fixtures.py DIRECTORY"""

import pathlib
import sys

import h5py
import hdf5storage
import numpy as np
import scipy.io
import scipy.sparse

directory = pathlib.Path(sys.argv[1])
directory.mkdir(parents=True, exist_ok=True)

y = np.arange(6.0).reshape(2, 3)
runs = np.array([[(y, "a"), (y + 1, "b")]], [("y", object), ("name", object)])
variables = {
    "y": y,
    "mask": y > 2,
    "counts": y.astype("i2"),
    "z": (y + 1j).astype("c8"),
    "cell": np.array([y, "text"], object),
    "runs": runs,
    "empty": np.zeros((0, 3)),
    "scan": {"y": y, "rank7": np.zeros((2,) * 7, "u1")},
}
sparse = scipy.sparse.csc_matrix(y)
handle = scipy.io.matlab.MatlabObject(np.array([[(1.0,)]], [("value", object)]), "model")
scipy.io.savemat(directory / "v7.mat", variables | {"sparse": sparse, "handle": handle}, do_compression=True)

(path := directory / "v73.mat").unlink(missing_ok=True)
hdf5storage.savemat(str(path), variables, store_python_metadata=False)
with h5py.File(path, "r+") as file:
    del file["scan"].attrs["MATLAB_fields"]
    file.create_group("handle").attrs.update(MATLAB_class=np.bytes_("function_handle"), MATLAB_object_decode=1)
    group = file.create_group("sparse")
    group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
    group.update(data=sparse.data, ir=sparse.indices.astype("u8"), jc=sparse.indptr.astype("u8"))

unsupported = {"z": y + 1j, "records": np.zeros(2, [("a", "f8")]), "rank7": np.zeros((2,) * 7), "empty": np.zeros(0)}
np.savez_compressed(directory / "arrays.npz", **{"y": y, "dense/kernel:0": y, "conv.weight": y}, **unsupported)
