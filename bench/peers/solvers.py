"""Milliseconds of CHOLMOD and pyamg for a solve and its adjoint, on the matrices of bench/benchmarks/pde.lua.

The peers get the matrix assembled and CHOLMOD's analysis done, and compute no sensitivity, so the figures flatter them.
pyamg runs to a relative residual of 1e-9, which bgi's solution of conduction48cubed has.
usage: OMP_NUM_THREADS=1 solvers.py BENCHMARK
"""

import itertools
import os
import sys

import meshio
import numpy as np
import pyamg
import scipy.sparse as sparse
import skfem
from skfem.helpers import dot, grad
from skfem.models.elasticity import linear_elasticity
from skfem.models.poisson import laplace, mass, unit_load

from cholmod import make_simplicial_call, make_supernodal_call
from timing import best_ms


def make_pyamg_call(build_hierarchy, matrix, loads, **options):
    def solve():
        hierarchy = build_hierarchy(matrix, **options)
        for solution in loads.T:
            for _ in range(2):
                solution, info = hierarchy.solve(solution, tol=1e-9, maxiter=1000, accel="cg", return_info=True)
                assert info == 0

    return solve


def assemble_cube(side, element, form):
    """Returns the matrix of a cube with a stiff inclusion, numbered by node and then by component, and the nodes."""
    basis = skfem.Basis(skfem.MeshHex().scaled([1 / (side - 1)] * 3), element)
    corners, component_count = np.rint(basis.mesh.p * (side - 1)).astype(int).T, basis.N // 8
    field = np.ones((side,) * 3)
    field[side // 3 - 1 : 2 * side // 3, side // 4 - 1 : side // 2, side // 5 - 1 : side // 2] = 100
    indices = np.arange(field.size, dtype=np.int32).reshape(field.shape)
    nodes = np.stack([indices[tuple(slice(i, side - 1 + i) for i in corner)].ravel() for corner in corners], 1)
    unknowns = (component_count * nodes[..., None] + np.arange(component_count, dtype=np.int32)).reshape(-1, basis.N)
    values = field.ravel()[nodes].mean(1)[:, None] * form.assemble(basis).toarray().ravel()
    positions = np.repeat(unknowns, basis.N, 1).ravel(), np.tile(unknowns, basis.N).ravel()
    matrix = sparse.csr_array((values.ravel(), positions))
    matrix.data[np.abs(matrix.data) < 1e-12] = 0
    matrix.eliminate_zeros()
    return matrix, np.indices(field.shape).reshape(3, -1).T


def make_conduction_calls(side):
    matrix, nodes = assemble_cube(side, skfem.ElementHex1(), laplace)
    is_free = ((nodes > 0) & (nodes < side - 1)).all(1)
    matrix, loads = matrix[is_free][:, is_free], np.ones((is_free.sum(), 1))
    calls = {
        "pyamg-aggregation": make_pyamg_call(pyamg.smoothed_aggregation_solver, matrix, loads, improve_candidates=None),
        "pyamg-classical": make_pyamg_call(pyamg.ruge_stuben_solver, matrix, loads),
    }
    return calls | ({"cholmod": make_supernodal_call(matrix, loads)} if side <= 48 else {})


def make_elasticity_calls(side):
    """The peer's elements are fully integrated, which gives the same sparsity."""
    matrix, nodes = assemble_cube(side, skfem.ElementVector(skfem.ElementHex1()), linear_elasticity(1.5, 1))
    is_free = np.repeat(nodes[:, 0] > 0, 3)
    motions = [motion for axis in np.eye(3) for motion in (axis + 0 * nodes, np.cross(axis, nodes))]
    modes = np.stack([motion.ravel()[is_free] for motion in motions], 1)
    matrix = matrix[is_free][:, is_free].tobsr((3, 3))
    return {"pyamg-aggregation": make_pyamg_call(pyamg.smoothed_aggregation_solver, matrix, modes[:, 2:3], B=modes)}


def make_tomography_calls():
    """The complete electrode model, with the first electrode grounded. pyamg does not converge in 1,000 steps."""
    contents = meshio.read(os.environ["BGI_DATA"] + "/ktc2023/mesh_dense.msh", "gmsh")
    mesh = skfem.MeshTri(contents.points[:, :2].T.copy(), contents.cells_dict["triangle"].T.copy())
    basis, tags = skfem.Basis(mesh, skfem.ElementTriP2()), contents.cell_data_dict["gmsh:physical"]["line"]
    conductivity = 1 + 99 * (np.hypot(*mesh.p[:, mesh.t].mean(1)) < 0.03)[:, None] * np.ones(basis.dx.shape)
    matrix = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v))).assemble(basis, k=conductivity)
    facets = [np.isin(mesh.facets, contents.cells_dict["line"][tags == tag]).all(0) for tag in range(1, 33)]
    sides = [basis.boundary(np.flatnonzero(is_selected)) for is_selected in facets]
    matrix += 1e6 * sum(mass.assemble(side) for side in sides)
    coupling = 1e6 * np.array([unit_load.assemble(side) for side in sides[1:]])
    matrix = sparse.bmat([[matrix, -coupling.T], [-coupling, np.diag(coupling.sum(1))]])
    loads = np.zeros((matrix.shape[0], 15), order="F")
    for load, electrode in zip(loads.T, itertools.count(basis.N + 1, 2)):
        load[electrode] = 1
    return {"cholmod": make_supernodal_call(matrix, loads), "cholmod-simplicial": make_simplicial_call(matrix, loads)}


BENCHMARKS = {
    "conduction48cubed": (make_conduction_calls, 48),
    "conduction100cubed": (make_conduction_calls, 100),
    "elasticity48cubed": (make_elasticity_calls, 48),
    "ktc": (make_tomography_calls,),
}

if __name__ == "__main__":
    make_calls, *sizes = BENCHMARKS[sys.argv[1]]
    for peer, call in make_calls(*sizes).items():
        print(f"{sys.argv[1]} {peer} {best_ms(call, 1):.3f} ms")
