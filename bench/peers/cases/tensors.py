"""Tensor arithmetic as in the REPL: one operation at a time, in float64 unless a case says otherwise."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

LARGE = (701, 903)


def make_workloads(f, *arrays):
    """A function of a library and some arrays, in NumPy and in PyTorch."""
    tensors = [torch.from_numpy(array) for array in arrays]
    return {"NumPy": lambda: f(np, *arrays), "PyTorch": lambda: f(torch, *tensors)}


def add_small(inputs):
    """the sum of two 5x7 tensors"""
    a, b = inputs.normal("a", 5, 7), inputs.normal("b", 5, 7)
    return {"NumPy": lambda: a + b}


def blob(inputs):
    """a Gaussian blob on 29x31, by broadcasting"""
    x, y = inputs.normal("x", 31), inputs.normal("y", 29, 1)
    return make_workloads(lambda m, x, y: m.exp(-((x - 0.3) ** 2 + (y - 0.4) ** 2) / 0.5), x, y)


def arithmetic(inputs):
    """a * b + a / 3 - b on 701x903"""
    return make_workloads(lambda _, a, b: a * b + a / 3 - b, inputs.normal("a", *LARGE), inputs.normal("b", *LARGE))


def exp(inputs):
    """exp of 701x903"""
    return make_workloads(lambda m, a: m.exp(a), inputs.normal("a", *LARGE))


def functions(inputs, dtype="float64"):
    """sin, log, tanh and a power of 301x203"""
    a = inputs.uniform("a", 0.1, 9, 301, 203, dtype=dtype)
    return make_workloads(lambda m, a: m.sin(a) + m.log(a) + m.tanh(a) + a**1.7, a)


def functions32(inputs):
    """sin, log, tanh and a power of 301x203, in float32"""
    inputs.setting("tolerance", 1e-6)
    return functions(inputs, "float32")


def where(inputs):
    """a choice by comparison on 701x903"""
    return make_workloads(lambda m, a, b: m.where(a < b, a, b), inputs.normal("a", *LARGE), inputs.normal("b", *LARGE))


def total(inputs):
    """the sum of 701x903"""
    return make_workloads(lambda _, a: a.sum(), inputs.normal("a", *LARGE))


def extremes(inputs):
    """the least of 701x903, and each column's greatest"""
    return make_workloads(lambda m, a: (a.min(), m.amax(a, 0)), inputs.normal("a", *LARGE))


def standardize(inputs):
    """each column of 2001x301 to mean 0 and SD 1"""
    return make_workloads(lambda m, a: (a - a.mean(0)) / m.std(a, 0, correction=0), inputs.normal("a", 2001, 301))


def median(inputs):
    """the median of 100,001"""
    return make_workloads(lambda m, a: m.median(a), inputs.normal("a", 100001))


def transpose(inputs):
    """a transposed copy of 701x903"""
    a = inputs.normal("a", *LARGE)
    t = torch.from_numpy(a)
    return {"NumPy": lambda: a.T.copy(), "PyTorch": lambda: t.T.contiguous()}


def part(inputs):
    """a copy of every second row and third column of 701x903"""
    return make_workloads(lambda m, a: m.asarray(a[::2, ::3], copy=True), inputs.normal("a", *LARGE))


def write_part(inputs):
    """writing 301x403 into 701x903"""

    def write(_, a, b):
        a[100:401, 200:603] = b
        return a

    return make_workloads(write, inputs.normal("a", *LARGE), inputs.normal("b", 301, 403))


def elements(inputs):
    """a loop that reads each element of 29x31"""
    a = inputs.normal("a", 29, 31)
    return {"NumPy": lambda: sum(a.item(i, j) for i in range(29) for j in range(31))}


def stack(inputs):
    """stacking 500 fields of 27x31"""
    return make_workloads(lambda m, *fields: m.stack(fields), *inputs.normal("a", 500, 27, 31))


def linspace(inputs):
    """100,001 evenly spaced numbers"""
    return make_workloads(lambda m: m.linspace(-1, 2, 100001, dtype=m.float64))


def lists(inputs):
    """301x101 to nested lists and back"""
    a = inputs.normal("a", 301, 101)
    return {"NumPy": lambda: np.array(a.tolist())}


def make_sampling_workloads(numpy, pytorch):
    """Random draws, which have no answer to compare."""
    return {"NumPy": lambda: (numpy(), None)[1], "PyTorch": lambda: (pytorch(), None)[1]}


def normal(inputs):
    """701x903 normal draws"""
    return make_sampling_workloads(
        lambda: inputs.rng.standard_normal(LARGE), lambda: torch.randn(LARGE, dtype=torch.float64)
    )


def uniform(inputs):
    """701x903 uniform draws"""
    return make_sampling_workloads(
        lambda: inputs.rng.uniform(-1, 1, LARGE), lambda: torch.empty(LARGE, dtype=float).uniform_(-1, 1)
    )


def poisson(inputs):
    """301x203 Poisson draws, with means up to 50"""
    means = inputs.uniform("means", 0, 50, 301, 203)
    return make_sampling_workloads(lambda: inputs.rng.poisson(means), lambda: torch.poisson(torch.from_numpy(means)))


def stencil(inputs):
    """a five-point stencil on 301x203"""
    a, weights = inputs.normal("a", 301, 203), inputs.array("weights", [[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])
    return {"SciPy": lambda: ndimage.correlate(a, weights, mode="constant")}


def blur(inputs):
    """a Gaussian blur of SD 2.5 on 301x203"""
    a = inputs.normal("a", 301, 203)
    return {"SciPy": lambda: ndimage.gaussian_filter(a, 2.5, mode="mirror")}


def interpolate(inputs):
    """bilinear values of 301x203 at 50,001 points"""
    a = inputs.normal("a", 301, 203)
    points = np.stack([inputs.uniform("rows", 0, 300, 50001), inputs.uniform("columns", 0, 202, 50001)])
    image, grid = torch.from_numpy(a)[None, None], torch.from_numpy(points[::-1].T / [101, 150] - 1)[None, None]
    return {
        "SciPy": lambda: ndimage.map_coordinates(a, points, order=1),
        "PyTorch": lambda: F.grid_sample(image, grid, align_corners=True),
    }
