"""The wave simulation of benchmarks/waveform.lua (wave70) and its gradient (waveform70) in JAX.

usage: waveform_jax.py wave70|waveform70
The shots run as one batch and in sequence, and the gradient with and without checkpoints. The last line has the norms
of the results.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_ms

SIDE, SHOT_COUNT, STEP_COUNT, SEGMENT_STEPS = 70, 5, 1000, 25
SURFACE_INDEX, BORDER_WIDTH = 10, 10

all_sources = np.zeros((SHOT_COUNT, SIDE, SIDE), np.float32)
for shot in range(SHOT_COUNT):
    all_sources[shot, SURFACE_INDEX, 15 + 10 * shot] = 1
phase = np.linspace(-4, 76, STEP_COUNT) ** 2
wavelet = ((1 - 2 * phase) * np.exp(-phase)).astype(np.float32)
depth = np.maximum(np.abs(np.linspace(-0.5, 0.5, SIDE)) * (SIDE - 1) - (SIDE / 2 - BORDER_WIDTH), 0) ** 2
damping = np.exp(-0.002 * (depth[:, None] + depth)).astype(np.float32)


def apply_laplacian(field):
    padded = jnp.pad(field, ((0, 0), (2, 2), (2, 2)))

    def sum_neighbors(distance):
        offsets = ((2 - distance, 2), (2 + distance, 2), (2, 2 - distance), (2, 2 + distance))
        return sum(padded[:, top : top + SIDE, left : left + SIDE] for top, left in offsets)

    return 16 / 12 * sum_neighbors(1) - 1 / 12 * sum_neighbors(2) - 5 * field


def compute_misfit(speed, sources, uses_checkpoints):
    squared_speed = speed**2

    def run_step(state, pulse):
        current, previous = state
        force = apply_laplacian(current) + pulse * sources
        following = current + damping * (current - previous) + squared_speed * force
        return (following, current), following[:, SURFACE_INDEX]

    start = (jnp.zeros_like(sources),) * 2
    if uses_checkpoints:
        run_segment = jax.checkpoint(lambda state, pulses: jax.lax.scan(run_step, state, pulses))
        traces = jax.lax.scan(run_segment, start, wavelet.reshape(-1, SEGMENT_STEPS))[1]
    else:
        traces = jax.lax.scan(run_step, start, wavelet)[1]
    return (traces**2).sum() / 2


def make_workload(has_gradient, is_sequential, uses_checkpoints):
    function = partial(compute_misfit, uses_checkpoints=uses_checkpoints)
    function = jax.value_and_grad(function) if has_gradient else function

    def run_shots(speed):
        if not is_sequential:
            return function(speed, all_sources)
        results = jax.lax.map(lambda source: function(speed, source[None]), all_sources)
        return jax.tree.map(lambda result: result.sum(0), results)

    compiled, speed = jax.jit(run_shots), jnp.tile(jnp.linspace(0.2, 0.45, SIDE)[:, None], (1, SIDE))
    return lambda: jax.block_until_ready(compiled(speed))


if __name__ == "__main__":
    name = sys.argv[1]
    has_gradient = name == "waveform70"
    for is_sequential in (False, True):
        for uses_checkpoints in (False, True) if has_gradient else (False,):
            workload = make_workload(has_gradient, is_sequential, uses_checkpoints)
            peer = "jax" + "-sequential" * is_sequential + "-checkpoint" * uses_checkpoints
            print(f"{name} {peer} {best_ms(workload):.1f} ms")
    print("norms:", *(np.linalg.norm(result) for result in jax.tree.leaves(workload())))
