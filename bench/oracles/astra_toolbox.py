"""Compares bgi's Radon transform, its adjoint and filtered back-projection with the ASTRA Toolbox.

ASTRA's `linear` projector is the same method, so parallel beams must agree on random images to its float32 rounding.
It has no such projector for fan beams, so those are compared with `line_fanflat` on a smooth image.

usage: python bench/oracles/astra_toolbox.py [BGI]      (needs numpy and astra-toolbox; exits 1 on a difference)
"""

import os
import subprocess
import sys
import tempfile

import astra
import numpy as np

BGI = os.path.abspath(sys.argv[1] if len(sys.argv) > 1 else "bgi")
ROWS, COLUMNS, DETECTORS, VIEWS = 96, 128, 150, 128
rng = np.random.default_rng(1)


def run(options, call, x):
    with tempfile.TemporaryDirectory() as directory:
        np.save(f"{directory}/x.npy", x)
        code = f"""local scan = bgi.forward.radon {{ size = {{ {ROWS}, {COLUMNS} }}, detectors = {DETECTORS},
          angles_deg = bgi.linspace(0, {VIEWS - 1}, {VIEWS}) * 180 / {VIEWS}, {options} }}
          bgi.save("y.npy", {call}(bgi.load "x.npy"))"""
        subprocess.run([BGI, "-e", code], cwd=directory, check=True)
        return np.load(f"{directory}/y.npy")


def operator(projector, beam, spacing, *distances):
    rays = astra.create_proj_geom(beam, spacing, DETECTORS, np.arange(VIEWS) * np.pi / VIEWS, *distances)
    return astra.OpTomo(astra.create_projector(projector, rays, astra.create_vol_geom(ROWS, COLUMNS)))


def agrees(name, ours, theirs, tolerance):
    gap = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"{name}: {gap:.1e}")
    return gap < tolerance


image, sinogram = rng.random((ROWS, COLUMNS), np.float32), rng.random((VIEWS, DETECTORS), np.float32)
row, column = np.indices((ROWS, COLUMNS))
bump = np.exp(-((row - 40) ** 2) / 200 - (column - 75) ** 2 / 400).astype(np.float32)
results = []
for spacing in (1.0, 0.6, 2.5):
    peer, options = operator("linear", "parallel", spacing), f"detector_spacing = {spacing}"
    results += [
        agrees(f"parallel, spacing {spacing}", run(options, "scan", image), peer.FP(image), 1e-4),
        agrees(f"its adjoint, spacing {spacing}", run(options, "scan:adjoint", sinogram), peer.BP(sinogram), 1e-4),
    ]
peer = operator("line_fanflat", "fanflat", 1.5, 200, 100)
options = "detector_spacing = 1.5, source_distance = 200, detector_distance = 100"
results.append(agrees("fan", run(options, "scan", bump), peer.FP(bump), 1e-2))
peer = operator("linear", "parallel", 1.0)
data = peer.FP(bump)
results.append(agrees("filtered back-projection", run("", "scan:fbp", data), peer.reconstruct("FBP", data), 5e-2))
sys.exit(0 if all(results) else 1)
