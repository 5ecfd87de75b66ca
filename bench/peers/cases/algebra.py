"""Linear algebra and the built-in physics. NumPy and SciPy run on OpenBLAS here, which has AMD's CPUs' kernels.

The finite-element peers get their matrix ready made, with the right pattern, so they leave out the assembly that bgi's
times include and have no answer to compare.
"""

import astra
import numpy as np
import scipy.linalg as dense
import scipy.sparse as sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu

from operators import pde_calls, radon_calls


def product(a, b):
    return {"NumPy": lambda: a @ b}


def matmul_small(inputs):
    """7x9 times 9x5"""
    return product(inputs.normal("a", 7, 9), inputs.normal("b", 9, 5))


def matmul(inputs):
    """301x203 times 203x407"""
    return product(inputs.normal("a", 301, 203), inputs.normal("b", 203, 407))


def matmul32(inputs):
    """301x203 times 203x407, in float32"""
    inputs.setting("tolerance", 1e-6)
    return product(inputs.normal("a", 301, 203, dtype="float32"), inputs.normal("b", 203, 407, dtype="float32"))


def matvec(inputs):
    """1001x703 times a vector"""
    return product(inputs.normal("a", 1001, 703), inputs.normal("b", 703))


def solve(inputs):
    """a dense system of 301 unknowns"""
    a, b = inputs.normal("a", 301, 301), inputs.normal("b", 301)
    return {
        "NumPy": lambda: np.linalg.solve(a, b),
        "SciPy": lambda: dense.lu_solve(dense.lu_factor(a, check_finite=False), b),
    }


def cholesky(inputs):
    """the Cholesky factor of 501x501"""
    a = inputs.array("a", np.cov(inputs.rng.normal(size=(501, 1000))))
    return {"NumPy": lambda: np.linalg.cholesky(a), "SciPy": lambda: dense.cholesky(a, True, check_finite=False)}


def sparse_product(inputs):
    """a sparse matrix of 200,001 entries times a vector"""
    rows, columns = (inputs.array(name, inputs.rng.integers(0, 20011, 200001)) for name in ("rows", "columns"))
    matrix = sparse.csr_array((inputs.normal("values", 200001), (rows, columns)), (20011, 20011))
    x = inputs.normal("x", 20011)
    return {"SciPy": lambda: matrix @ x}


def advection(inputs):
    """advection and diffusion on 53x41: a solve, and its gradient for the wind"""
    source, width = inputs.normal("source", 53, 41).ravel(), 41

    def line(size, *weights):
        return sparse.diags(weights, [-1, 0, 1], (size, size))

    still = sparse.kronsum(line(41, -1.0, 2.0, -1.0), line(53, -1.0, 2.0, -1.0)).tocsc()
    slope = sparse.kron(sparse.identity(53), line(41, -1.0, 0.0, 1.0)).tocsc()

    def result(solve):
        u = solve(source, False)
        return u @ u, -solve(2 * u, True) @ (slope @ u)

    def superlu():
        factor = splu(still + 0.3 * slope, "MMD_AT_PLUS_A")
        return result(lambda b, adjoint: factor.solve(b, "T" if adjoint else "N"))

    def banded():
        diagonals, bands = (still + 0.3 * slope).todia(), np.zeros((3 * width + 1, source.size), order="F")
        bands[2 * width - diagonals.offsets] = diagonals.data
        factor, pivots, _ = dense.lapack.dgbtrf(bands, width, width, overwrite_ab=True)
        return result(lambda b, adjoint: dense.lapack.dgbtrs(factor, width, width, b, pivots, int(adjoint))[0])

    return {"SuperLU": superlu, "LAPACK banded": banded}


def conduction(inputs):
    """conduction on 71x45: a solve and its adjoint"""
    inputs.uniform("field", 1, 100, 71, 45)
    return pde_calls(69, 43, 1)


def elasticity(inputs):
    """elasticity on 47x33: a solve and its adjoint"""
    inputs.uniform("field", 1, 100, 47, 33)
    return pde_calls(45, 33, 2)


def diffusion(inputs):
    """uniform diffusion of 45x71, exact in time"""
    field = inputs.normal("field", 45, 71)

    def propagator(nodes):
        second = dense.toeplitz(np.pad([-2.0, 1.0], (0, nodes - 4))) * (nodes - 1) ** 2
        return np.pad(dense.expm(0.002 * second), 1)

    down, across = propagator(45), propagator(71)
    return {"NumPy": lambda: down @ field @ across}


def radon(inputs):
    """projection of 93x93 at 47 angles, and its adjoint, in float32"""
    inputs.uniform("image", 0, 1, 93, 93, dtype="float32")
    return radon_calls(93, 47)


def back_projection(inputs):
    """filtered back-projection of 47 views to 93x93, in float32"""
    sinogram = inputs.uniform("sinogram", 0, 1, 47, 93, dtype="float32")
    rays = astra.create_proj_geom("parallel", 1.0, 93, np.linspace(0, np.pi, 47, endpoint=False))
    operator = astra.OpTomo(astra.create_projector("linear", rays, astra.create_vol_geom(93, 93)))
    return {"ASTRA": lambda: (operator.reconstruct("FBP", sinogram), None)[1]}


def fire(inputs):
    """a fire's arrival times on 151x131, in still air; the peer has 16 neighbors and its graph ready"""
    slowness = 1 / inputs.uniform("fuel", 0.5, 1.5, 151, 131).ravel()
    down, across = np.indices((151, 131)).reshape(2, -1, 1)
    steps = np.array([(i, j) for i in range(-2, 3) for j in range(-2, 3) if np.gcd(i, j) == 1]).T
    to_down, to_across = down + steps[0], across + steps[1]
    start, step = np.nonzero((to_down >= 0) & (to_down < 151) & (to_across >= 0) & (to_across < 131))
    end = (to_down * 131 + to_across)[start, step]
    graph = sparse.csr_array((np.hypot(*steps)[step] * (slowness[start] + slowness[end]) / 2, (start, end)))
    return {"SciPy": lambda: (dijkstra(graph, indices=75 * 131 + 65), None)[1]}
