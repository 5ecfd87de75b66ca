"""Compares bgi's conduction and elasticity with scikit-fem on random coefficients and mixed boundary conditions.

usage: python bench/oracles/scikit_fem.py [BGI]      (needs numpy and scikit-fem; exits 1 above 1e-8)
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
import skfem
from skfem.helpers import ddot, div, dot, grad, sym_grad

ROWS, COLUMNS, HEIGHT, WIDTH = 37, 50, 1.5, 2.5
SIZE = f"size = {{ {ROWS}, {COLUMNS} }}, length = {{ {HEIGHT}, {WIDTH} }}"
POINT = (0.61, 1.37)
BGI = os.path.abspath(sys.argv[1] if len(sys.argv) > 1 else "bgi")

# The mesh's first coordinate runs down and its second across.
mesh = skfem.MeshQuad.init_tensor(np.linspace(0, HEIGHT, ROWS), np.linspace(0, WIDTH, COLUMNS)).with_boundaries(
    {
        "top": lambda p: np.isclose(p[0], 0),
        "bottom": lambda p: np.isclose(p[0], HEIGHT),
        "left": lambda p: np.isclose(p[1], 0),
        "right": lambda p: np.isclose(p[1], WIDTH),
    }
)
node = tuple(np.rint(mesh.p / [[HEIGHT / (ROWS - 1)], [WIDTH / (COLUMNS - 1)]]).astype(int))
rng = np.random.default_rng(1)


def per_cell(field):
    return field[node][mesh.t].mean(axis=0)[:, None] * np.ones(9)


def run_bgi(call, **arrays):
    with tempfile.TemporaryDirectory() as directory:
        for name, array in arrays.items():
            np.save(f"{directory}/{name}.npy", array)
        loads = "".join(f"local {name} = bgi.load '{name}.npy' " for name in arrays)
        subprocess.run([BGI, "-e", f"{loads} bgi.save('u.npy', {call})"], cwd=directory, check=True)
        return np.load(f"{directory}/u.npy")


def conduction():
    k = np.stack([10 ** rng.uniform(0, 2, (ROWS, COLUMNS)) for _ in range(2)] + [rng.uniform(-1, 1, (ROWS, COLUMNS))])
    source, value, flux = rng.normal(size=(3, ROWS, COLUMNS))
    basis = skfem.Basis(mesh, skfem.ElementQuad1(), intorder=4)
    left, bottom = basis.boundary("left"), basis.boundary("bottom")

    @skfem.BilinearForm
    def stiffness(u, v, w):
        a, b = grad(u), grad(v)
        return w.down * a[0] * b[0] + w.across * a[1] * b[1] + w.mixed * (a[0] * b[1] + a[1] * b[0])

    mass = skfem.BilinearForm(lambda u, v, _: u * v)
    matrix = stiffness.assemble(basis, down=per_cell(k[0]), across=per_cell(k[1]), mixed=per_cell(k[2]))
    matrix += 3 * mass.assemble(basis) + 7 * mass.assemble(left)
    load = mass.assemble(basis) @ source[node] + mass.assemble(bottom) @ flux[node]
    load += 7 * mass.assemble(left) @ np.full(basis.N, 2.0) + 5 * basis.point_source(np.array(POINT))
    expected = skfem.solve(*skfem.condense(matrix, load, x=value[node], D=basis.get_dofs("top")))
    call = f"""bgi.forward.conduction {{ {SIZE}, anisotropic = true, source = source, reaction = 3,
        point_sources = {{ at = {{ {{ {POINT[0]}, {POINT[1]} }} }}, strength = 5 }},
        boundary = {{ {{ at = 'top', value = value }}, {{ at = 'bottom', flux = flux }},
                      {{ at = 'left', transfer = 7, ambient = 2 }} }} }}(k)"""
    return expected, run_bgi(call, k=k, source=source, value=value, flux=flux)[node]


def elasticity(form, ratio):
    modulus = 10 ** rng.uniform(0, 2, (ROWS, COLUMNS))
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad1()), intorder=4)
    stiffness = skfem.BilinearForm(
        lambda u, v, w: w.mu * (2 * ddot(sym_grad(u), sym_grad(v)) + ratio * div(u) * div(v))
    )
    matrix = stiffness.assemble(basis, mu=per_cell(modulus))
    matrix += skfem.BilinearForm(lambda u, v, _: 4 * dot(u, v)).assemble(basis.boundary("left"))
    load = skfem.LinearForm(lambda v, _: 2 * v[0] - v[1]).assemble(basis)
    load += skfem.LinearForm(lambda v, _: 0.5 * v[0] + 3 * v[1]).assemble(basis.boundary("right"))
    top, bottom, values = basis.get_dofs("top").all("u^1"), basis.get_dofs("bottom").all("u^1"), basis.zeros()
    values[top], values[bottom] = 0.084, 0.392
    expected = skfem.solve(*skfem.condense(matrix, load, x=values, D=np.concatenate([top, bottom])))
    call = f"""bgi.forward.elasticity {{ {SIZE}, {form}, force = {{ down = 2, across = -1 }},
        boundary = {{ {{ at = 'top', down = 0.084 }}, {{ at = 'bottom', down = 0.392 }}, {{ at = 'left', stiffness = 4 }},
                      {{ at = 'right', traction = {{ down = 0.5, across = 3 }} }} }} }}(modulus)"""
    return expected[basis.nodal_dofs], run_bgi(call, modulus=modulus)[:, node[0], node[1]]


def main():
    results = {
        "conduction": conduction(),
        "incompressible": elasticity("form = 'incompressible'", 2),
        "plane_stress": elasticity("form = 'plane_stress', poisson = 0.3", 0.6 / 0.7),
        "plane_strain": elasticity("form = 'plane_strain', poisson = 0.3", 0.6 / 0.4),
    }
    errors = {
        name: np.abs(actual - expected).max() / np.abs(expected).max() for name, (expected, actual) in results.items()
    }
    for name, error in errors.items():
        print(f"{name:15} {error:.1e}")
    sys.exit(0 if all(error <= 1e-8 for error in errors.values()) else 1)


if __name__ == "__main__":
    main()
