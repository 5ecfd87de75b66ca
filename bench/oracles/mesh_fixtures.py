"""Writes tests/fixtures/meshes: meshes by Gmsh, and scikit-fem's solutions on them, which tests/mesh_physics_spec.lua
compares with bgi's.

usage: python bench/oracles/mesh_fixtures.py      (needs gmsh, meshio and scikit-fem)
"""

import json
import pathlib

import gmsh
import meshio
import numpy as np
import scipy.sparse
import skfem
from skfem.helpers import ddot, div, dot, grad, sym_grad

DIRECTORY = pathlib.Path(__file__).parents[2] / "tests/fixtures/meshes"
SIDES = {"left": (0, 0), "right": (0, 2), "bottom": (1, 0), "top": (1, 1)}  # an axis and its coordinate
SENSORS = np.array([[0.31, 0.72, 0.2], [1.53, 0.11, 0.9], [1.9, 0.85, 0.45]])
POISSON, IMPEDANCES = 0.3, [0.1, 0.02, 0.3, 0.05]
CURRENTS = np.array([[1, -1, 0, 0], [0.5, 1, -2, 0.5]])


def write_mesh(name, dimension):
    """A 2x1 plate with a hole, or a 2x1x1 block. The sides have the tags 1 to 4."""
    gmsh.clear()
    geometry = gmsh.model.occ
    if dimension == 2:
        geometry.cut([(2, geometry.addRectangle(0, 0, 0, 2, 1))], [(2, geometry.addDisk(1, 0.5, 0, 0.25, 0.25))])
    else:
        geometry.addBox(0, 0, 0, 2, 1, 1)
    geometry.synchronize()
    for tag, (side, (axis, coordinate)) in enumerate(SIDES.items(), 1):
        entities = [
            entity
            for _, entity in gmsh.model.getEntities(dimension - 1)
            if np.isclose(geometry.getCenterOfMass(dimension - 1, entity)[axis], coordinate)
        ]
        gmsh.model.addPhysicalGroup(dimension - 1, entities, tag, side)
    for tag, region in ((1, "body"), (7, "whole body")):
        gmsh.model.addPhysicalGroup(dimension, [entity for _, entity in gmsh.model.getEntities(dimension)], tag, region)
    gmsh.option.setNumber("Mesh.MeshSizeMin", 0.3 if dimension == 2 else 1)
    gmsh.option.setNumber("Mesh.MeshSizeMax", 0.3 if dimension == 2 else 1)
    gmsh.model.mesh.generate(dimension)
    for version in (2.2, 4.1):
        gmsh.option.setNumber("Mesh.MshFileVersion", version)
        gmsh.write(str(DIRECTORY / f"{name}-{version}.msh"))


def read_mesh(name, dimension):
    contents = meshio.read(DIRECTORY / f"{name}-4.1.msh", "gmsh")
    mesh_type, cell_type = (skfem.MeshTri, "triangle") if dimension == 2 else (skfem.MeshTet, "tetra")
    mesh = mesh_type(contents.points[:, :dimension].T.copy(), contents.cells_dict[cell_type].T.copy())
    return mesh.with_boundaries({side: lambda p, at=at: np.isclose(p[at[0]], at[1]) for side, at in SIDES.items()})


def compute_coefficient(basis):
    centers = basis.mesh.p[:, basis.mesh.t].mean(1)
    return np.exp(np.sin(3 * centers[0] + 2 * centers[1]))[:, None] * np.ones(basis.dx.shape)


MASS = skfem.BilinearForm(lambda u, v, _: u * v)
UNIT_LOAD = skfem.LinearForm(lambda v, _: v)
LAPLACIAN = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v)))


def solve_conduction(basis, sensors):
    right, top = basis.boundary("right"), basis.boundary("top")
    matrix = LAPLACIAN.assemble(basis, k=compute_coefficient(basis)) + 0.5 * MASS.assemble(basis)
    load = MASS.assemble(basis) @ basis.doflocs[0] + 0.7 * UNIT_LOAD.assemble(top) + 2 * 3 * UNIT_LOAD.assemble(right)
    load += 1.5 * basis.point_source(sensors[:, 0])
    system = skfem.condense(matrix + 2 * MASS.assemble(right), load, x=basis.doflocs[1], D=basis.get_dofs("left"))
    return basis.probes(sensors) @ skfem.solve(*system)


def solve_elasticity(scalar_basis, sensors):
    basis = scalar_basis.with_element(skfem.ElementVector(scalar_basis.elem))
    ratio = 2 * POISSON / (1 - 2 * POISSON)
    form = skfem.BilinearForm(lambda u, v, w: w.k * (2 * ddot(sym_grad(u), sym_grad(v)) + ratio * div(u) * div(v)))
    matrix = form.assemble(basis, k=compute_coefficient(basis))
    matrix += skfem.BilinearForm(lambda u, v, _: 0.4 * dot(u, v)).assemble(basis.boundary("top"))
    load = skfem.LinearForm(lambda v, _: -0.2 * v[1]).assemble(basis)
    load += skfem.LinearForm(lambda v, _: 0.3 * v[0] + 0.1 * v[1]).assemble(basis.boundary("right"))
    displacement = skfem.solve(*skfem.condense(matrix, load, D=basis.get_dofs("left")))
    return np.array([scalar_basis.probes(sensors) @ displacement[indices] for indices in basis.split_indices()])


def solve_electrodes(basis):
    """The complete electrode model, grounded by a Lagrange multiplier."""
    sides = [basis.boundary(side) for side in SIDES]
    matrix = LAPLACIAN.assemble(basis, k=compute_coefficient(basis))
    matrix += sum(MASS.assemble(side) / impedance for side, impedance in zip(sides, IMPEDANCES))
    coupling = np.array([UNIT_LOAD.assemble(side) / impedance for side, impedance in zip(sides, IMPEDANCES)])
    ones = np.ones((1, len(sides)))
    blocks = [[matrix, -coupling.T, None], [-coupling, np.diag(coupling.sum(1)), ones.T], [None, ones, None]]
    load = np.vstack([np.zeros((basis.N, len(CURRENTS))), CURRENTS.T, np.zeros((1, len(CURRENTS)))])
    return np.linalg.solve(scipy.sparse.bmat(blocks).toarray(), load)[basis.N : -1].T


def main():
    DIRECTORY.mkdir(exist_ok=True)
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    solutions = {}
    for name, dimension, elements in (
        ("plate", 2, (skfem.ElementTriP1, skfem.ElementTriP2)),
        ("block", 3, (skfem.ElementTetP1, skfem.ElementTetP2)),
    ):
        write_mesh(name, dimension)
        sensors = SENSORS[:, :dimension].T
        solutions[name] = [
            {
                "conduction": solve_conduction(basis, sensors).tolist(),
                "elasticity": solve_elasticity(basis, sensors).tolist(),
                "eit": solve_electrodes(basis).tolist(),
            }
            for basis in (skfem.Basis(read_mesh(name, dimension), element(), intorder=5) for element in elements)
        ]
    (DIRECTORY / "scikit_fem.json").write_text(json.dumps(solutions) + "\n")


main()
