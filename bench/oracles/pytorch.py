"""Networks that PyTorch saved, run here, and networks that bgi saved, run in PyTorch.

usage: python bench/oracles/pytorch.py ./bgi        prints the largest differences, and fails above 1e-5
       python bench/oracles/pytorch.py --fixture    writes tests/fixtures/pytorch.safetensors from narrow networks

tests/torch_networks.lua describes the same networks for bgi.
"""

import subprocess
import sys
import tempfile

import torch
from safetensors.torch import load_file, save_file
from torch import nn

TOLERANCE = 1e-5


def dcgan(width):
    """The generator of Radford, Metz and Chintala (2016), from 100 numbers to 3x64x64 at a width of 64."""
    widths = [8 * width, 4 * width, 2 * width, width] if width > 2 else [4, 3, 3, 2]
    layers, before = [nn.Unflatten(1, (-1, 1, 1))], 100 if width > 2 else 5
    for i, after in enumerate(widths):
        stride, padding = (2, 1) if i else (1, 0)
        layers += [nn.ConvTranspose2d(before, after, 4, stride, padding, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        before = after
    return nn.Sequential(*layers, nn.ConvTranspose2d(before, 3, 4, 2, 1, bias=False), nn.Tanh())


def reshaping():
    return nn.Sequential(
        *[nn.Linear(4, 24), nn.BatchNorm1d(24), nn.GELU(), nn.Unflatten(1, (4, 2, 3)), nn.Upsample(scale_factor=2)],
        *[nn.Conv2d(4, 3, 3, padding=1), nn.InstanceNorm2d(3, affine=True), nn.ELU()],
        nn.ConvTranspose2d(3, 1, 3, 2, 1, output_padding=1),
    )


def flattening():
    return nn.Sequential(
        *[nn.Conv2d(2, 3, 4, 2, 1), nn.LeakyReLU(0.2), nn.AvgPool2d(2), nn.Flatten(), nn.LayerNorm(18), nn.SiLU()],
        *[nn.Linear(18, 12), nn.Unflatten(1, (2, 3, 2)), nn.Conv2d(2, 8, 1), nn.PixelShuffle(2)],
        nn.Sequential(nn.Flatten(), nn.Linear(48, 2)),
    )


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def explicit():
    """Described with nn.transpose, with activations between it and the reshaping."""
    return nn.Sequential(
        *[nn.Linear(4, 24), nn.Unflatten(1, (2, 3, 4)), nn.ReLU(), nn.Conv2d(2, 3, 3, padding=1)],
        *[nn.Tanh(), nn.Flatten(), nn.Linear(36, 2)],
    )


def residual():
    """Residual blocks on vectors whose elements PyTorch orders differently."""
    return nn.Sequential(
        *[nn.Conv2d(2, 2, 1), nn.Flatten(), Residual(nn.Linear(12, 5), nn.Tanh(), nn.Linear(5, 12))],
        *[nn.BatchNorm1d(12), nn.Unflatten(1, (2, 3, 2)), nn.Sigmoid(), nn.Conv2d(2, 3, 1)],
    )


def channels_last(x):
    return x.permute(0, 2, 3, 1).contiguous() if x.dim() == 4 else x


def prepare_cases(width):
    """Each network with inputs, its normalizations given statistics and weights that differ between channels."""
    torch.manual_seed(1)
    latent = 100 if width > 2 else 5
    cases = dict(dcgan=(dcgan(width), [latent]), reshaping=(reshaping(), [4]), flattening=(flattening(), [2, 8, 12]))
    cases |= dict(explicit=(explicit(), [4]), residual=(residual(), [2, 2, 3]))
    for name, (net, shape) in cases.items():
        for module in net.modules():
            if "Norm" in type(module).__name__:
                module.weight.uniform_(0.5, 1.5), module.bias.normal_(0, 0.2)
                module.momentum = None
        net(torch.randn(8, *shape))
        yield name, net.eval(), torch.randn(2, *shape)


def collect_tensors(cases):
    tensors = {}
    for name, net, x in cases:
        tensors |= {f"{name}.{key}": value for key, value in net.state_dict().items()}
        tensors |= {f"input.{name}": channels_last(x), f"output.{name}": channels_last(net(x))}
    return tensors


SCRIPT = """
package.path = "tests/?.lua"
local path, results = DIRECTORY .. "/torch.safetensors", {}
local stored = bgi.load(path).tensors
for name, layers in pairs(require "torch_networks" { 512, 256, 128, 64 }) do
  local x = stored["input." .. name]
  local net = bgi.torch.load(path, layers, { input = x[1]:shape(), prefix = name .. "." })
  local fresh = bgi.nn.network(layers, { input = x[1]:shape() })
  for key, weight in pairs(fresh.weights) do
    local offset = bgi.rng(1):fork(key):uniform(0, 0.2, weight:shape(), "float32")
    fresh.weights[key] = weight:rank() > 1 and weight or weight + offset
  end
  local modules = {}
  for index, module in ipairs(net.modules) do
    modules[index] = module:sub(#name + 2)
  end
  bgi.torch.save(("%s/%s.safetensors"):format(DIRECTORY, name), fresh, { modules = modules })
  results["loaded." .. name], results["fresh." .. name] = bgi.compile(net)(bgi.each(x)), bgi.compile(fresh)(bgi.each(x))
end
bgi.save(DIRECTORY .. "/results.safetensors", { tensors = results })
"""


def compare(program):
    cases, worst = list(prepare_cases(64)), 0
    with tempfile.TemporaryDirectory() as directory:
        save_file(collect_tensors(cases), f"{directory}/torch.safetensors")
        names = f"DIRECTORY = [==[{directory}]==]"
        subprocess.run([program, "-e", names + SCRIPT], check=True)
        results = load_file(f"{directory}/results.safetensors")
        for name, net, x in cases:
            expected = channels_last(net(x))
            loaded = (results[f"loaded.{name}"] - expected).abs().max().item()
            net.load_state_dict(load_file(f"{directory}/{name}.safetensors"))
            saved = (results[f"fresh.{name}"] - channels_last(net(x))).abs().max().item()
            print(f"{name}: output SD {expected.std():.2f}; off by {loaded:.1e} from PyTorch, {saved:.1e} to PyTorch")
            worst = max(worst, loaded, saved)
    return worst <= TOLERANCE


torch.set_grad_enabled(False)
if sys.argv[1] == "--fixture":
    tensors = collect_tensors(prepare_cases(2))
    tensors["output.dcgan"] = tensors["output.dcgan"][:, ::7, ::9].contiguous()
    save_file(tensors, "tests/fixtures/pytorch.safetensors")
else:
    sys.exit(0 if compare(sys.argv[1]) else 1)
