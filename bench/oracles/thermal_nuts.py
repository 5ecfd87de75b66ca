"""NumPyro's NUTS on the cases that `bench/sampling.lua benchmark` wrote, with the same network and equation in JAX.

Each of 4 chains has DRAWS draws after as many of warm-up.
NumPyro is charged only its count of gradients times the least time of one jitted gradient.
usage: taskset -c 0 python bench/oracles/thermal_nuts.py DRAWS CASE.safetensors...
"""

import json
import sys
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from safetensors import safe_open

numpyro.enable_x64()
SIDE, CHAINS = 28, 4


def read(path):
    with safe_open(path, "np") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()


def apply(layer, x, weight, bias):
    match layer["type"]:
        case "dense":
            return x.ravel() @ weight + bias
        case "conv":
            order = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(x[None], weight, (1, 1), "SAME", dimension_numbers=order)[0] + bias
        case "leaky_relu":
            return jax.nn.leaky_relu(x, layer["slope"])
        case "reshape":
            return x.reshape(layer["shape"])
        case "upsample":
            return x.repeat(2, 0).repeat(2, 1)
        case "pixel_shuffle":
            side = len(x)
            return x.reshape(side, side, -1, 2, 2).transpose(0, 3, 1, 4, 2).reshape(2 * side, 2 * side, -1)
        case "two_material":
            inside = jax.nn.softplus(0.25 * x[..., 1] + 1.25)
            return layer["background"] + jax.nn.sigmoid(layer["steepness"] * x[..., 0]) * inside
    raise ValueError(f"no rule for the layer {layer['type']}")


def generator(path):
    weights, metadata = read(path)
    header = json.loads(metadata["bgi"])

    def field(z):
        x = jnp.float32(z)
        for number, layer in enumerate(header["generator"]["layers"], 1):
            x = apply(layer, x, weights.get(f"generator.{number}.weight"), weights.get(f"generator.{number}.bias"))
        return jnp.float64(x) * header["scaling"]["half_range"] + header["scaling"]["centre"]

    return field


def tridiagonal(below, on, above):
    return jnp.diag(below, -1) + jnp.diag(on) + jnp.diag(above, 1)


def temperature(nodal):
    """Bilinear elements. The rows of interior nodes make a block tridiagonal system, which is eliminated in turn."""
    k = (nodal[1:, 1:] + nodal[1:, :-1] + nodal[:-1, 1:] + nodal[:-1, :-1]) / 4

    def multiply(u):
        u = jnp.pad(u, 1)
        corners = [u[:-1, :-1], u[:-1, 1:], u[1:, 1:], u[1:, :-1]]
        a, b, c, d = (k * (5 * corners[i] - corners[i - 2] - sum(corners)) / 6 for i in range(4))
        return a[1:, 1:] + b[1:, :-1] + c[:-1, :-1] + d[:-1, 1:]

    def factor(inverse, cells):
        over, under = cells
        both = over + under
        link = tridiagonal(over[1:-1] / -3, (over[1:] + over[:-1]) / -6, over[1:-1] / -3)
        own = tridiagonal(both[1:-1] / -6, (both[1:] + both[:-1]) * 2 / 3, both[1:-1] / -6)
        gain = link @ inverse
        inverse = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(own - gain @ link), jnp.eye(SIDE - 2))
        return inverse, (inverse, gain)

    frozen, zero = jax.lax.stop_gradient(k), jnp.zeros(SIDE - 2)
    _, (inverses, gains) = jax.lax.scan(factor, jnp.zeros((SIDE - 2, SIDE - 2)), (frozen[:-1], frozen[1:]))

    def down(above, row):
        reduced = row[0] - row[1] @ above
        return reduced, reduced

    def up(pull, row):
        u = row[0] @ row[1] - pull
        return u @ row[2], u

    def solve(_, load):
        reduced = jax.lax.scan(down, zero, (load, gains))[1]
        return jax.lax.scan(up, zero, (inverses, reduced, gains), reverse=True)[1]

    load = jnp.full((SIDE - 2, SIDE - 2), 100 / (SIDE - 1) ** 2)
    return jnp.pad(jax.lax.custom_linear_solve(multiply, load, solve, symmetric=True), 1)


def benchmark(path, draws):
    case, metadata = read(path)
    field, noise, latent = generator(metadata["model"]), float(metadata["noise"]), case["latent"]
    np.testing.assert_allclose(jax.jit(temperature)(field(latent)), case["temperature"], atol=1e-3)

    def potential(z):
        return (((temperature(field(z)) - case["data"]) / noise) ** 2).sum() / 2 + (z**2).sum() / 2

    gradient, point = jax.jit(jax.value_and_grad(potential)), jnp.array(latent)
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(gradient(point)), number=1, repeat=2000))
    print(f"{path}: a gradient takes {1e3 * seconds:.3f} ms", flush=True)
    kernel = numpyro.infer.NUTS(potential_fn=potential)
    mcmc = numpyro.infer.MCMC(
        kernel, num_warmup=draws, num_samples=draws, num_chains=CHAINS, chain_method="sequential", progress_bar=False
    )
    starts = np.random.default_rng(1).normal(size=(CHAINS, len(latent)))
    mcmc.warmup(jax.random.key(1), init_params=starts, collect_warmup=True, extra_fields=("num_steps",))
    warm = int(mcmc.get_extra_fields()["num_steps"].sum())
    mcmc.run(mcmc.post_warmup_state.rng_key, init_params=starts, extra_fields=("num_steps",))
    gradients = warm + int(mcmc.get_extra_fields()["num_steps"].sum())
    fields = np.array(jax.vmap(field)(mcmc.get_samples()))
    estimates = dict(mean=fields.mean(0), sd=fields.std(0))
    mean, sd = (np.linalg.norm(estimates[name] - case[name]) / np.linalg.norm(case[name]) for name in estimates)
    cost = f"{gradients} gradients ({warm} warming up), {gradients * seconds:.2f} s"
    print(f"{path}: numpyro {cost}, mean {mean:.4f}, SD {sd:.4f}", flush=True)


for path in sys.argv[2:]:
    benchmark(path, int(sys.argv[1]))
