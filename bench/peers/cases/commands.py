"""Whole commands, from the start of the process. bench/cases/commands.lua has bgi's scripts."""

import subprocess
import sys

import numpy as np

CONVERT = """
import sys, numpy
numpy.save(sys.argv[1] + ".npy", numpy.loadtxt(sys.argv[1], delimiter=","))
"""

DRAW = """
import sys, numpy
from matplotlib.figure import Figure
figure = Figure((4.5, 4))
figure.colorbar(figure.subplots().imshow(numpy.loadtxt(sys.argv[1], delimiter=",")))
figure.savefig(sys.argv[1] + ".png")
"""

SOLVE = """
import sys, jax, numpy
from matplotlib.figure import Figure
from numpyro.infer import MCMC, NUTS
data = numpy.loadtxt(sys.argv[1], delimiter=",")
potential = lambda z: (((jax.numpy.tanh(z) - data) / 0.5) ** 2).sum() / 2 + (z**2).sum() / 2
mcmc = MCMC(NUTS(potential_fn=potential), num_warmup=300, num_samples=300, num_chains=4, chain_method="vectorized",
            progress_bar=False)
mcmc.run(jax.random.key(1), init_params=numpy.zeros((4, *data.shape)))
draws, figure = numpy.array(mcmc.get_samples()), Figure((13, 4))
numpy.save(sys.argv[1] + ".npy", draws)
for axes, field in zip(figure.subplots(1, 3), (data, draws.mean(0), draws.std(0))):
    figure.colorbar(axes.imshow(field))
figure.savefig(sys.argv[1] + ".png")
"""


def command(inputs, peer, script, shape):
    path = inputs.file("table.csv")
    np.savetxt(path, inputs.make_image(*shape), "%.6f", ",")
    return {peer: lambda: subprocess.run([sys.executable, "-c", script, path], check=True).check_returncode()}


def start(inputs):
    """starting with arrays at hand, and doing nothing"""
    return command(inputs, "NumPy", "import numpy", (2, 2))


def convert(inputs):
    """CSV of 301x203 to .npy"""
    return command(inputs, "NumPy", CONVERT, (301, 203))


def draw(inputs):
    """CSV of 29x31 to a map"""
    return command(inputs, "Matplotlib", DRAW, (29, 31))


def solve(inputs):
    """CSV of 9x11, NUTS, saved draws and figures"""
    return command(inputs, "NumPyro", SOLVE, (9, 11))
