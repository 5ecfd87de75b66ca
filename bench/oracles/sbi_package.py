"""Trains the neural posterior estimator of the sbi package on the simulations that bench/sbibm.lua saved.

usage: python bench/oracles/sbi_package.py SIMULATIONS.npz REFERENCE.npz DRAWS.npy      (needs sbi)

It uses the package's defaults, and gives it the prior's bounds, outside which it rejects draws.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform

BOUNDS = {"two_moons": (-1, 1), "slcp": (-3, 3), "gaussian_mixture": (-10, 10)}

torch.manual_seed(1)
simulations = np.load(sys.argv[1])
parameters, measurements = (torch.tensor(simulations[name]).float() for name in ("parameters", "measurements"))
low, high = BOUNDS.get(Path(sys.argv[2]).stem, (0, 100))  # one round of NPE uses only the prior's support
ones = torch.ones(parameters.shape[1])
inference = NPE(BoxUniform(low * ones, high * ones), show_progress_bars=False)

start_time = time.process_time()
inference.append_simulations(parameters, measurements).train()
print(f"trained in {time.process_time() - start_time:.0f} CPU seconds", flush=True)

posterior = inference.build_posterior()
observations = torch.tensor(np.load(sys.argv[2])["observations"]).float()
np.save(sys.argv[3], np.stack([posterior.sample((10000,), x=y, show_progress_bars=False) for y in observations]))
