"""Writes PyTorch's results for tests/convolutions_spec.lua and tests/torch_layers_spec.lua to tests/fixtures.

usage: python bench/oracles/pytorch_layers.py

pytorch_unet.safetensors is the state dict of the U-Net of docs/pytorch.md, trained as a DDPM on planes of 8x8 pixels.
"""

import json
import math

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

STORED_ELEMENTS = 64

# The input's size, the channels, the filters, the kernel and the options. Those of 16 channels use Winograd's algorithm.
CONVOLUTIONS = [
    ([5, 8, 9], 16, 32, [3, 3, 3], {"padding": 1}),
    ([8, 5, 8], 16, 16, [3, 1, 3], {"padding": [1, 0, 1]}),
    ([8, 8, 3], 16, 16, [3, 3, 1], {"padding": [1, 1, 0]}),
    ([6, 7, 8], 1, 5, [4, 4, 4], {"padding": 1, "stride": 2}),
    ([7, 6, 8], 3, 2, [2, 3, 5], {"padding": 0, "stride": 3}),
    ([6, 7, 5], 2, 3, [3, 3, 3], {"padding": 2, "dilation": 2}),
    ([7, 8, 7], 2, 1, [3, 2, 3], {"padding": 1, "dilation": 2, "stride": 2}),
    ([17, 16], 16, 16, [3, 3], {"padding": 2, "dilation": 2}),
    ([10, 11], 2, 3, [3, 3], {"padding": 0, "dilation": 3}),
    ([9, 8], 3, 2, [3, 2], {"padding": [1, 2], "dilation": 3}),
]


def make_values(shape, frequency):
    """The spec computes the same values, so the fixture need not hold them."""
    indices = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return torch.sin(frequency * (indices * indices % 1009)).reshape(shape).requires_grad_()


def compute_convolutions():
    tensors = {}
    for index, (size, channels, filters, kernel, options) in enumerate(CONVOLUTIONS, 1):
        rank = len(size)
        for name, torch_name, inputs in [("conv", "conv", channels), ("conv_transposed", "conv_transpose", filters)]:
            x, weights = make_values([*size, inputs], 1), make_values([*kernel, channels, filters], 2)
            convolve = getattr(functional, f"{torch_name}{rank}d")
            y = convolve(x.movedim(-1, 0), weights.permute(rank + 1, rank, *range(rank)), **options).movedim(0, -1)
            gradients = torch.autograd.grad((y * make_values(y.shape, 3)).sum(), [x, weights])
            for part, value in zip(["output", "input_gradient", "weight_gradient"], [y, *gradients], strict=True):
                step = max(value.numel() // STORED_ELEMENTS, 1) | 1
                tensors[f"{name}.{index}.{part}"] = value.flatten()[::step]
    return tensors


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(4, inputs), nn.Conv2d(inputs, width, 3, padding=1)
        self.time = nn.Linear(16, width)
        self.norm2, self.conv2 = nn.GroupNorm(4, width), nn.Conv2d(width, width, 3, padding=2, dilation=2)
        self.skip = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, x, embedding):
        hidden = self.conv1(functional.silu(self.norm1(x))) + self.time(embedding)[:, :, None, None]
        return self.conv2(functional.silu(self.norm2(hidden))) + self.skip(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.input = nn.Linear(16, 16), nn.Conv2d(1, 8, 3, padding=1)
        self.down, self.pool, self.middle = Block(8, 8), nn.Conv2d(8, 16, 3, 2, 1), Block(16, 16)
        self.norm, self.attention = nn.GroupNorm(4, 16), nn.MultiheadAttention(16, 2, batch_first=True)
        self.up, self.output = Block(24, 8), nn.Conv2d(8, 1, 3, padding=1)

    def forward(self, x, t):
        angles = t[:, None] * 10000 ** (-torch.arange(8) / 8)
        embedding = functional.silu(self.embed(torch.cat([angles.sin(), angles.cos()], 1)))
        skip = self.down(self.input(x), embedding)
        hidden = self.middle(self.pool(skip), embedding)
        cells = self.norm(hidden).flatten(2).transpose(1, 2)
        hidden = hidden + self.attention(cells, cells, cells)[0].transpose(1, 2).reshape(hidden.shape)
        return self.output(self.up(torch.cat([functional.interpolate(hidden, scale_factor=2), skip], 1), embedding))


class SeparateAttention(nn.Module):
    """Its projections are each kind of module that can hold a linear map."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = nn.Conv2d(6, 6, 1), nn.Conv1d(6, 6, 1), nn.Linear(6, 6), nn.Conv2d(6, 6, 1)

    def forward(self, x):
        cells = x.flatten(2)
        parts = [self.q(x), self.k(cells), self.v(cells.transpose(1, 2)).transpose(1, 2)]
        heads = [part.reshape(len(x), 3, 2, -1).transpose(2, 3) for part in parts]
        return self.out(functional.scaled_dot_product_attention(*heads).transpose(2, 3).reshape(x.shape))


def train_unet(step_count=600, batch_size=32):
    net, ramp = UNet(), torch.linspace(-1, 1, 8)
    signal_fractions = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000), 0)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    for _ in range(step_count):
        offset, down, across = torch.rand(3, batch_size, 1, 1, 1) * 2 / 3 - 1 / 3
        fields, t = offset + down * ramp[:, None] + across * ramp, (1000 * torch.rand(batch_size) ** 2).long()
        noise, fraction = torch.randn_like(fields), signal_fractions[t].reshape(-1, 1, 1, 1)
        optimizer.zero_grad()
        functional.mse_loss(net(fraction.sqrt() * fields + (1 - fraction).sqrt() * noise, t), noise).backward()
        optimizer.step()
        schedule.step()
    return net


def compute_networks():
    volume = nn.Sequential(
        *[nn.Conv3d(1, 4, (3, 1, 2)), nn.GroupNorm(2, 4, eps=0.1), nn.Upsample(scale_factor=2)],
        *[nn.Conv3d(4, 3, 3, 2, 1), nn.InstanceNorm3d(3, affine=True), nn.Flatten(), nn.Linear(72, 24)],
        *[nn.Unflatten(1, (2, 2, 3, 2)), nn.ConvTranspose3d(2, 3, 4, 2, 1), nn.AvgPool3d(2)],
    )
    tensors = {}
    for name, net, shape in [("volume", volume, [1, 4, 3, 5]), ("attention", SeparateAttention(), [6, 3, 4])]:
        for key, weight in net.state_dict().items():
            tensors[f"{name}.{key}"] = weight.add_(0.3 * torch.randn_like(weight))
        x = torch.randn(2, *shape)
        tensors |= {f"input.{name}": x.movedim(1, -1), f"output.{name}": net(x).movedim(1, -1)}
    return tensors


torch.manual_seed(1)
unet = train_unet()
save_file(unet.state_dict(), "tests/fixtures/pytorch_unet.safetensors")
images, steps = torch.randn(3, 1, 8, 8), torch.tensor([0, 37.5, 999])
results = {"input.unet": images.movedim(1, -1), "step.unet": steps, "output.unet": unet(images, steps).movedim(1, -1)}
results |= compute_networks() | compute_convolutions()
results = {key: value.detach().contiguous() for key, value in results.items()}
save_file(results, "tests/fixtures/pytorch_layers.safetensors", {"convolutions": json.dumps(CONVOLUTIONS)})
