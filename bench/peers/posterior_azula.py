"""CPU seconds until azula's moment-matching sampler reaches a PSNR, on the weights of a bgi diffusion prior.

usage: posterior_azula.py MODEL PROBLEM PSNR_DB TIMEOUT_SECONDS
bench/time_to_psnr.lua writes PROBLEM and runs this. The model must be a U-Net on single-channel images whose sides
are divisible at every level, with a linear scale. Its port is checked against a result of bgi's.
"""

import json
import math
import sys
import time
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from azula.denoise import Denoiser, DiracPosterior
from azula.guidance import MMPSDenoiser
from azula.linalg.covariance import IsotropicCovariance
from azula.noise import VESchedule
from azula.sample import DDPMSampler
from safetensors import safe_open

FREQUENCIES = torch.tensor([0.25, 0.5, 0.75, 1, 1.5, 2])
MIN_SIGMA, MAX_SIGMA = 0.002, 100
SCHEDULE = VESchedule(0.01, 20)
SETTINGS = [(16, 3), (8, 3), (8, 5), (16, 5), (32, 5)]  # steps, and solver iterations in each
MAX_DRAW_COUNT = 64


class BgiDenoiser(Denoiser):
    """A port of lua/bgi/nn/denoiser.lua and of the U-Net in denoising_networks.lua, on flattened images."""

    schedule = SCHEDULE

    def __init__(self, path, shape, data_sd):
        super().__init__()
        self.shape, self.data_sd = shape, data_sd
        with safe_open(path, "pt") as file:
            self.level_count = len(json.loads(file.metadata()["bgi"])["layers"]["widths"])
            self.tensors = {name: file.get_tensor(name).float() for name in file.keys()}
        for name, tensor in self.tensors.items():
            if tensor.ndim == 4:
                self.tensors[name] = tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)

    def apply_linear(self, name, x):
        weight, bias = self.tensors[f"denoiser.{name}.weight"], self.tensors[f"denoiser.{name}.bias"]
        if weight.ndim == 2:
            return x @ weight + bias
        return F.conv2d(x.contiguous(memory_format=torch.channels_last), weight, bias, padding=weight.shape[2] // 2)

    def apply_block(self, name, x, embedding):
        scale, shift = (self.apply_linear(f"{name}.{part}", embedding)[:, None, None] for part in ("scale", "shift"))
        hidden = F.silu(torch.addcmul(shift, self.apply_linear(f"{name}.first", F.silu(x)), 1 + scale))
        return x + self.apply_linear(f"{name}.second", hidden)

    def apply_unet(self, x, sigma, signal_fraction):
        angles = FREQUENCIES * sigma.clamp(MIN_SIGMA, MAX_SIGMA).log()
        embedding = F.silu(self.apply_linear("embedding", torch.cat([angles.sin(), angles.cos()])))
        position = self.tensors.get("position", torch.empty(*self.shape, 0)).permute(2, 0, 1)
        hidden, skips = self.apply_linear("input1", torch.cat([x, position.expand(len(x), -1, -1, -1)], 1)), []
        for level in range(1, self.level_count + 1):
            if level > 1:
                x = F.avg_pool2d(x, 2)
                normalized = x / (signal_fraction + (1 - signal_fraction) / 4 ** (level - 1)).sqrt()
                hidden = self.apply_linear(f"widen{level}", F.avg_pool2d(hidden, 2))
                hidden = hidden + self.apply_linear(f"input{level}", normalized)
            hidden = self.apply_block(f"down{level}", hidden, embedding)
            skips.append(hidden)
        for level in range(self.level_count - 1, 0, -1):
            enlarged = F.interpolate(self.apply_linear(f"narrow{level}", hidden), scale_factor=2)
            hidden = self.apply_block(f"up{level}", enlarged + skips[level - 1], embedding)
        return self.apply_linear("output", hidden * (1 + self.apply_linear("output_scale", embedding))[:, None, None])

    def denoise(self, x, sigma):
        image, total_sd = x.view(-1, 1, *self.shape), (self.data_sd**2 + sigma**2).sqrt()
        signal_fraction = (self.data_sd / total_sd) ** 2
        output = self.apply_unet(image / total_sd, sigma, signal_fraction)
        denoised = signal_fraction * image + sigma * self.data_sd / total_sd * output
        if "bounds.low" in self.tensors:
            denoised = denoised.clamp(self.tensors["bounds.low"], self.tensors["bounds.high"])
        return denoised.flatten(1)

    def forward(self, x_t, t):
        return DiracPosterior(self.denoise(x_t, self.schedule.sigma(t)))


def make_sparse_operator(dense):
    """Returns x -> x dense', with the forward and reverse derivatives that PyTorch's sparse products lack."""
    matrix, transposed = dense.to_sparse_csr(), dense.T.contiguous().to_sparse_csr()

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return (matrix @ x.T).T

        @staticmethod
        def setup_context(context, inputs, output):
            pass

        @staticmethod
        def backward(context, gradient):
            return (transposed @ gradient.T).T

        @staticmethod
        def jvp(context, tangent):
            return Product.apply(tangent)

    return Product.apply


def compute_psnr(problem, denoiser, operator, setting, draw_count):
    """Returns the PSNR of the posterior mean for a peak of 1, averaged over the cases."""
    step_count, iteration_count = setting
    noise = IsotropicCovariance(problem["noise_sd"] ** 2)
    total = 0
    for data, truth in zip(problem["data"], problem["truths"]):
        guided = MMPSDenoiser(denoiser, data.flatten(), operator, noise, iterations=iteration_count)
        sampler = DDPMSampler(guided, steps=step_count, silent=True)
        draws = sampler(sampler.init((draw_count, truth.numel()), var=denoiser.data_sd**2))
        error = problem["gain"] * (draws.mean(0) - truth.flatten())
        total -= 10 * math.log10(error.square().mean())
    return total / len(problem["data"])


def main(model_path, problem_path, target_db, timeout_seconds):
    torch.set_num_threads(1)
    torch.manual_seed(1)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    problem = {name: torch.tensor(array, dtype=torch.float32) for name, array in np.load(problem_path).items()}
    denoiser = BgiDenoiser(model_path, problem["truths"].shape[1:], problem["data_sd"].item())
    denoised = denoiser.denoise(problem["probe"], problem["probe_sigma"]).view_as(problem["probe"])
    torch.testing.assert_close(denoised, problem["denoised_probe"], rtol=0, atol=1e-4)
    operator = make_sparse_operator(problem["matrix"])
    compute_psnr(problem, denoiser, operator, (1, 1), 1)  # a warm-up
    min_seconds = math.inf
    for setting in SETTINGS:
        draw_count, seconds = 2, 0
        while draw_count <= MAX_DRAW_COUNT and 1.5 * seconds < min(min_seconds, float(timeout_seconds)):
            start = time.process_time()
            psnr_db = compute_psnr(problem, denoiser, operator, setting, draw_count)
            seconds = (time.process_time() - start) / len(problem["data"])
            label = f"azula, {setting[0]} steps of {setting[1]} iterations, {draw_count} draws"
            print(f"{label}: {psnr_db:.2f} dB in {seconds:.2f} s", flush=True)
            if psnr_db >= float(target_db):
                min_seconds = min(min_seconds, seconds)
            if not float(target_db) - 10 * math.log10(1 + 1 / draw_count) - 1 < psnr_db:
                break  # more draws would not reach the target either
            draw_count *= 2
    print(f"azula reaches the target in {min_seconds:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
