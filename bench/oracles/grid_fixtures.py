"""Writes tests/fixtures/meshes/scikit_fem_grids.json: scikit-fem's solutions on a 2-D and a 3-D grid, which
tests/solid_spec.lua compares with bgi's.

usage: python bench/oracles/grid_fixtures.py      (needs scikit-fem)
"""

import json
import pathlib

import numpy as np
import skfem
from skfem.helpers import ddot, div, dot, grad, sym_grad

PATH = pathlib.Path(__file__).parents[2] / "tests/fixtures/meshes/scikit_fem_grids.json"
SIZE, LENGTH, POISSON = [5, 7, 6], [1, 2, 1.5], 0.3  # the last two axes make the 2-D grid
SENSORS = np.array([[0.2, 0.31, 0.72], [0.9, 1.53, 0.11], [0.45, 1.9, 1.35]])
MASS = skfem.BilinearForm(lambda u, v, _: u * v)
UNIT_LOAD = skfem.LinearForm(lambda v, _: v)


def compute_coefficient(basis):
    centers = basis.mesh.p[:, basis.mesh.t].mean(1)
    return np.exp(np.sin(centers[0] + 3 * centers[-2] + 2 * centers[-1]))[:, None] * np.ones(basis.dx.shape)


def solve_conduction(basis, sensors):
    bottom, right = basis.boundary("bottom"), basis.boundary("right")
    laplacian = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v)))
    matrix = laplacian.assemble(basis, k=compute_coefficient(basis)) + 0.5 * MASS.assemble(basis)
    load = MASS.assemble(basis) @ basis.doflocs[0] + 0.7 * UNIT_LOAD.assemble(bottom) + 6 * UNIT_LOAD.assemble(right)
    load += 1.5 * basis.point_source(sensors[:, 0])
    system = skfem.condense(matrix + 2 * MASS.assemble(right), load, x=basis.doflocs[-1], D=basis.get_dofs("top"))
    return basis.probes(sensors) @ skfem.solve(*system)


def solve_elasticity(scalar_basis, sensors):
    """The dilation is integrated at the centers of the cells."""
    basis = scalar_basis.with_element(skfem.ElementVector(scalar_basis.elem))
    centers = skfem.Basis(basis.mesh, basis.elem, quadrature=(np.full((len(sensors), 1), 0.5), np.ones(1)))
    shear = skfem.BilinearForm(lambda u, v, w: 2 * w.k * ddot(sym_grad(u), sym_grad(v)))
    dilation = skfem.BilinearForm(lambda u, v, w: 2 * POISSON / (1 - 2 * POISSON) * w.k * div(u) * div(v))
    matrix = shear.assemble(basis, k=compute_coefficient(basis))
    matrix += dilation.assemble(centers, k=compute_coefficient(centers))
    matrix += skfem.BilinearForm(lambda u, v, _: 0.4 * dot(u, v)).assemble(basis.boundary("right"))
    load = skfem.LinearForm(lambda v, _: -0.2 * v[-1]).assemble(basis)
    load += skfem.LinearForm(lambda v, _: 0.3 * v[-2] + 0.1 * v[-1]).assemble(basis.boundary("bottom"))
    displacement = skfem.solve(*skfem.condense(matrix, load, D=basis.get_dofs("top")))
    return np.array([scalar_basis.probes(sensors) @ displacement[indices] for indices in basis.split_indices()])


def solve_problems(dimension, mesh_type, element):
    axes = [np.linspace(0, length, count) for count, length in zip(SIZE, LENGTH)][-dimension:]
    sides = {
        "top": lambda p: np.isclose(p[-2], 0),
        "bottom": lambda p: np.isclose(p[-2], LENGTH[-2]),
        "right": lambda p: np.isclose(p[-1], LENGTH[-1]),
    }
    basis, sensors = skfem.Basis(mesh_type.init_tensor(*axes).with_boundaries(sides), element), SENSORS.T[-dimension:]
    return {
        "conduction": solve_conduction(basis, sensors).tolist(),
        "elasticity": solve_elasticity(basis, sensors).tolist(),
    }


solutions = [
    solve_problems(2, skfem.MeshQuad, skfem.ElementQuad1()),
    solve_problems(3, skfem.MeshHex, skfem.ElementHex1()),
]
PATH.write_text(json.dumps(solutions) + "\n")
