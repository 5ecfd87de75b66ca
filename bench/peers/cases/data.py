"""Making data sets as float32 batches, and summarizing draws. Random sets have no answer to compare."""

import numpy as np
from skimage import draw


def make_batch_workload(count, shape, make):
    def call():
        fields = np.empty((count, *shape), "float32")
        for i in range(count):
            fields[i] = make()
        assert np.isfinite(fields).all()

    return call


def blobs(inputs):
    """2,001 blobs of 27x31 from a function"""
    across, down, uniform = np.linspace(0, 1, 31), np.linspace(0, 1, 27)[:, None], inputs.rng.uniform

    def blob():
        x, y, width = uniform(0.3, 0.7), uniform(0.3, 0.7), uniform(0.1, 0.2)
        return np.exp(-((across - x) ** 2 + (down - y) ** 2) / (2 * width**2))

    return {"NumPy": make_batch_workload(2001, (27, 31), blob)}


def rectangles(inputs):
    """2,001 ramps in rectangles of 27x31 from a function"""

    def rectangle():
        top, left, field = inputs.rng.integers(2, 10), inputs.rng.integers(2, 10), np.ones((27, 31))
        field[top : top + 13, left : left + 17] = np.linspace(50, 100, 17)
        return field

    return {"NumPy": make_batch_workload(2001, (27, 31), rectangle)}


def ellipses(inputs):
    """201 fields of 93x93 with five ellipses; the peer does not smooth their edges"""
    uniform = inputs.rng.uniform

    def phantom():
        field = np.zeros((93, 93))
        for _ in range(5):
            center, radii = (uniform(26, 66), uniform(26, 66)), (uniform(5, 25), uniform(5, 25))
            field[draw.ellipse(*center, *radii, field.shape, uniform(0, np.pi))] += 1
        return field

    return {"scikit-image": make_batch_workload(201, (93, 93), phantom)}


def patches(inputs):
    """2,001 patches of 45x37 from 701x903"""
    image = inputs.array("image", inputs.make_image(701, 903))
    windows = np.lib.stride_tricks.sliding_window_view(image, (45, 37))

    def extract_patch():
        fields = np.float32(windows[inputs.rng.integers(0, 657, 2001), inputs.rng.integers(0, 867, 2001)])
        assert np.isfinite(fields).all()

    return {"NumPy": extract_patch}


def symmetries(inputs):
    """the eight symmetries of 450 fields of 33x33"""
    fields = inputs.normal("fields", 500, 33, 33)[:450]

    def augment():
        turned = [np.rot90(side, k, (1, 2)) for side in (fields, fields[:, ::-1]) for k in range(4)]
        assert np.isfinite(np.stack(turned, 1, dtype="float32")).all()

    return {"NumPy": augment}


def moments(inputs):
    """mean and SD maps of 2,001 draws of 45x37"""
    draws = inputs.normal("draws", 2001, 45, 37)
    return {"NumPy": lambda: (draws.mean(0), draws.std(0, ddof=1))}


def quantiles(inputs):
    """5%, 50% and 95% maps of 1,001 draws of 45x37"""
    draws = inputs.normal("draws", 1001, 45, 37)
    return {"NumPy": lambda: np.quantile(draws, [0.05, 0.5, 0.95], 0)}
