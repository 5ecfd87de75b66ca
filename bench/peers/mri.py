"""Milliseconds for the MRI operator and then its adjoint, with 8 coils, on one thread.

PyTorch omits the shifts, which can be folded into the constants, and applies the mask once.
usage: OMP_NUM_THREADS=1 mri.py BENCHMARK ROWS COLUMNS torch|sigpy
"""

import sys

import numpy as np

from timing import best_ms


def make_torch_call(sensitivities, mask, image):
    import torch

    conjugates = torch.from_numpy(sensitivities.conj())
    sensitivities, mask, image = map(torch.from_numpy, (sensitivities, mask, image))

    def apply_both():
        kspace = torch.fft.fft2(sensitivities * image).mul_(mask)
        return torch.fft.ifft2(kspace, norm="forward").mul_(conjugates).sum(0)

    return apply_both


def make_sigpy_call(sensitivities, mask, image):
    import sigpy.mri

    operator = sigpy.mri.linop.Sense(sensitivities, weights=mask)
    adjoint = operator.H
    return lambda: adjoint(operator(image))


benchmark, rows, columns, peer = sys.argv[1:]
rng = np.random.default_rng(1)
coils = rng.standard_normal((9, int(rows), 2 * int(columns)), np.float32).view(np.complex64)
sampled = (rng.random(coils.shape[1:]) < 1 / 8).astype(np.complex64)
call = {"torch": make_torch_call, "sigpy": make_sigpy_call}[peer](coils[1:], sampled, coils[0])
print(f"{benchmark} {peer} {best_ms(call):.3f} ms")
