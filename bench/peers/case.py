"""Times the peers in the cases of bench/speed.lua. usage: case.py DIRECTORY THREADS SECONDS FAMILY.CASE...

A case is a function in cases/FAMILY.py. Its docstring describes it, and it gives a call for each peer by name. It
takes its inputs from `inputs`, which leaves them in DIRECTORY/FAMILY.CASE/ for bgi, with the times and the first peer's
answer. Calls are timed as bench/timing.lua times bgi's.
"""

import importlib
import json
import math
import os
import resource
import shutil
import sys
import time
from pathlib import Path

directory, threads, seconds = Path(sys.argv[1]).resolve(), int(sys.argv[2]), float(sys.argv[3])
# The libraries size their pools when they load, and JAX looks only at the CPUs that it may use.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
os.environ.update({f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")})
os.environ.update(JAX_ENABLE_X64="1", MPLBACKEND="agg", JAX_NUM_CPU_DEVICES=str(math.gcd(threads, 4)))
np = importlib.import_module("numpy")

SAMPLE_SECONDS, MIN_SAMPLES, LONG_CALL_SECONDS = 0.02, 3, 2


class Inputs:
    """A case's inputs: arrays, other settings and files."""

    def __init__(self, path):
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        self.path, self.rng, self.arrays, self.settings = path, np.random.default_rng(1), {}, {}

    def array(self, name, values):
        self.arrays[name] = np.ascontiguousarray(values)
        return self.arrays[name]

    def normal(self, name, *shape, dtype="float64"):
        return self.array(name, self.rng.normal(size=shape).astype(dtype))

    def uniform(self, name, low, high, *shape, dtype="float64"):
        return self.array(name, self.rng.uniform(low, high, shape).astype(dtype))

    def setting(self, name, value):
        self.settings[name] = value
        return value

    def file(self, name):
        return self.setting("path", str(self.path / name))

    def make_image(self, rows, columns):
        """A smooth field from 0 to 1 with a little noise, which compresses as a photograph does."""
        down, across = np.ogrid[:rows, :columns]
        smooth = np.sin(down * 9 / rows + self.rng.uniform(0, 6)) * np.cos(across * 7 / columns)
        return np.clip(0.5 + 0.4 * smooth + 0.01 * self.rng.normal(size=(rows, columns)), 0, 1)


def clock():
    if threads > 1:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def sample(call, count):
    start = clock()
    for _ in range(count):
        answer = call()
    return (clock() - start) / count, answer


def measure(call, cold):
    """The least time of a call in seconds, and its answer. A cold call has nothing to compile or to cache first."""
    best, answer = sample(call, 1)
    if cold and best > LONG_CALL_SECONDS:
        return best, answer
    best, samples, end = sample(call, 1)[0], 1, clock() + seconds
    while best < LONG_CALL_SECONDS and (samples < MIN_SAMPLES or clock() < end):
        best, samples = min(best, sample(call, int(SAMPLE_SECONDS / best) + 1)[0]), samples + 1
    return best, answer


def flat(answer):
    parts = answer if isinstance(answer, tuple) else (answer,)
    return np.concatenate([np.asarray(part, float).ravel() for part in parts])


def run(name):
    family, case = name.split(".")
    make, inputs = getattr(importlib.import_module(f"cases.{family}"), case), Inputs(directory / name)
    times, answers = {}, []
    for peer, call in make(inputs).items():
        times[peer], answer = measure(call, cold=family == "commands")
        answers += [] if answer is None else [flat(answer)]
    tolerance = inputs.settings.setdefault("tolerance", 1e-9)
    for other in answers[1:]:
        assert np.linalg.norm(other - answers[0]) <= tolerance * np.linalg.norm(answers[0]), f"{name}: peers disagree"
    np.savez(inputs.path / "inputs.npz", answer=answers[0] if answers else 0, **inputs.arrays)
    record = dict(about=make.__doc__, times=times, answered=bool(answers), settings=inputs.settings)
    (inputs.path / "peers.json").write_text(json.dumps(record))


for name in sys.argv[4:]:
    run(name)
