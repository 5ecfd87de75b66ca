"""The error of sigpy's L1-wavelet reconstruction on the samples that experiments/mri.lua withheld, for each weight.

usage: mri_sigpy.py KSPACE.npy|npz OUT/withheld.npy
"""

import sys

import numpy as np
import sigpy.mri

WEIGHTS = (0.02, 0.03, 0.045, 0.07)  # in units of the RMS of the withheld samples
ITERATION_COUNT = 100


def load_array(path):
    loaded = np.load(path)
    return loaded[loaded.files[0]] if path.endswith(".npz") else loaded


kspace, is_withheld = load_array(sys.argv[1]).astype(np.complex64), load_array(sys.argv[2]) > 0
expected, measured = kspace[:, is_withheld], kspace * ~is_withheld
sensitivities = sigpy.mri.app.EspiritCalib(measured, max_iter=30, show_pbar=False).run()
for weight in WEIGHTS:
    penalty = float(weight * np.sqrt(np.mean(np.abs(expected) ** 2)))
    # Sensitivities of unit norm bound the operator's norm by 1, which is therefore a valid step size.
    reconstruction = sigpy.mri.app.L1WaveletRecon(
        measured, sensitivities, penalty, alpha=1, max_iter=ITERATION_COUNT, show_pbar=False
    )
    predicted = sigpy.mri.linop.Sense(sensitivities)(reconstruction.run())[:, is_withheld]
    error = np.linalg.norm(predicted - expected) / np.linalg.norm(expected)
    print(f"lamda {penalty:.3g}: relative error {error:.4f}", flush=True)
