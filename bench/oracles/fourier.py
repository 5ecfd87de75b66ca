"""Writes tests/fixtures/fourier.npz and fourier.mat: a complex array in several layouts, and its transform by NumPy."""

from pathlib import Path

import numpy as np
import scipy.io

FIXTURES = Path(__file__).resolve().parents[2] / "tests" / "fixtures"

parts = np.random.default_rng(1).integers(-3, 4, (2, 3, 67, 4), dtype=np.int8)
z = parts[0] + 1j * parts[1]
np.savez_compressed(
    FIXTURES / "fourier.npz",
    parts=parts,
    z=z,
    column_major=np.asfortranarray(z),
    big_endian=z.astype(">c8"),
    transform=np.fft.fftn(z),
)
scipy.io.savemat(FIXTURES / "fourier.mat", {"z": z}, do_compression=True)
