"""CHOLMOD in both of its modes. scikit-sparse 0.5 converts every factor to a simplicial one, which in 3-D is many times
slower, so the supernodal mode goes through the C interface.
"""

import ctypes
import sys

import numpy as np
import scipy.sparse as sparse
from sksparse.cholmod import CholeskyFactor

LIBRARY = ctypes.CDLL(f"{sys.prefix}/lib/libcholmod.so")
LIBRARY.cholmod_analyze_p.restype = LIBRARY.cholmod_solve.restype = ctypes.c_void_p
COMMON_BYTES, SOLVE_A, REAL, LOWER = 1 << 16, 0, 1, -1


def declare_fields(sizes, pointers, integers):
    kinds = ((sizes, ctypes.c_size_t), (pointers, ctypes.c_void_p), (integers, ctypes.c_int))
    return [(name, kind) for names, kind in kinds for name in names.split()]


class Sparse(ctypes.Structure):
    _fields_ = declare_fields("nrow ncol nzmax", "p i nz x z", "stype itype xtype dtype sorted packed")


class Dense(ctypes.Structure):
    _fields_ = declare_fields("nrow ncol nzmax d", "x z", "xtype dtype")


def make_simplicial_call(matrix, loads):
    matrix = sparse.csc_array(matrix)
    factor = CholeskyFactor(matrix, order="metis")

    def solve():
        factor.factorize(matrix)
        factor.solve(factor.solve(loads))

    return solve


def make_supernodal_call(matrix, loads):
    """Analyzes in METIS's order, and returns the call of one factorization and two solves."""
    permutation = np.array(CholeskyFactor(sparse.csc_array(matrix), order="metis").perm, np.int32)
    lower, loads = sparse.csc_array(sparse.tril(matrix)), np.asfortranarray(loads)
    lower.sort_indices()
    arrays = lower.indptr.astype(np.int32), lower.indices.astype(np.int32), lower.data, loads
    starts, rows, values, rhs = (array.ctypes.data for array in arrays)
    a = ctypes.pointer(Sparse(*lower.shape, lower.nnz, starts, rows, None, values, None, LOWER, 0, REAL, 0, 1, 1))
    b = ctypes.pointer(Dense(*loads.shape, loads.size, len(loads), rhs, None, REAL, 0))
    common = ctypes.create_string_buffer(COMMON_BYTES)
    LIBRARY.cholmod_start(common)
    factor = ctypes.c_void_p(LIBRARY.cholmod_analyze_p(a, permutation.ctypes, None, ctypes.c_size_t(0), common))

    def solve(_retained_arrays=arrays):
        assert LIBRARY.cholmod_factorize(a, factor, common)
        solution = ctypes.c_void_p(LIBRARY.cholmod_solve(SOLVE_A, factor, b, common))
        adjoint = ctypes.c_void_p(LIBRARY.cholmod_solve(SOLVE_A, factor, solution, common))
        assert adjoint
        for result in (solution, adjoint):
            LIBRARY.cholmod_free_dense(ctypes.byref(result), common)

    return solve
