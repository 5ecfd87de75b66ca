"""Users' own models in float64, each as a value and its gradient; compiling them; and sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.scipy.ndimage import map_coordinates
from numpyro.infer.hmc import hmc

from cases.networks import jitted


def make_gradient_workload(f, x):
    return {"JAX": jitted(jax.value_and_grad(f), x)}


def call(inputs):
    """a call of a compiled function of three numbers"""
    x = inputs.normal("x", 3)
    return {"JAX": jitted(lambda x: (x * x).sum(), x), "NumPy": lambda: (x * x).sum()}


def one_gradient(inputs):
    """a gradient of a function of 101 numbers that is used once"""
    x = torch.from_numpy(inputs.normal("x", 101)).requires_grad_()
    return {"PyTorch": lambda: torch.autograd.grad((torch.tanh(x) ** 2 + torch.exp(-x) * x).sum(), x)[0]}


def unrolled(inputs):
    """tracing, compiling and a first gradient of 101 steps written as a plain loop"""
    start = inputs.normal("x", 33)

    def steps(m, x):
        for _ in range(101):
            x = x + 0.01 * m.sin(x) * x.mean()
        return x.sum()

    x = torch.from_numpy(start).requires_grad_()
    return {"PyTorch": lambda: torch.autograd.grad(steps(torch, x), x)[0]}


def make_regression_density(inputs, rows, columns):
    features, labels = inputs.normal("features", rows, columns), inputs.array("labels", inputs.rng.integers(0, 2, rows))

    def density(w):
        logits = features @ w
        return (labels * logits - jax.nn.softplus(logits)).sum() - (w**2).sum() / 2

    return density


def regression(inputs):
    """logistic regression on 2001x37"""
    return make_gradient_workload(make_regression_density(inputs, 2001, 37), inputs.normal("x", 37))


def gaussian_process(inputs):
    """the marginal likelihood of a Gaussian process on 101 points"""
    points, y = inputs.normal("points", 101), inputs.normal("y", 101)

    def density(x):
        covariance = x[0] * jnp.exp(-((points - points[:, None]) ** 2) / x[1]) + x[2] * jnp.eye(101)
        factor = jnp.linalg.cholesky(covariance)
        return (jax.scipy.linalg.solve_triangular(factor, y, lower=True) ** 2).sum() / 2 + jnp.log(
            jnp.diag(factor)
        ).sum()

    return make_gradient_workload(density, inputs.array("x", [1.5, 0.7, 0.1]))


def deblurring(inputs):
    """Poisson counts of 93x71 under a 9x9 blur"""
    kernel, counts = inputs.uniform("kernel", 0, 1, 9, 9), inputs.array("counts", inputs.rng.poisson(40, (93, 71)))

    def density(x):
        rate = jax.scipy.signal.correlate(jnp.exp(x), kernel, "same")
        return (counts * jnp.log(rate) - rate).sum()

    return make_gradient_workload(density, inputs.normal("x", 93, 71))


def registration(inputs):
    """a bilinear warp of 93x71 by a displacement field"""
    image, target = inputs.array("image", inputs.make_image(93, 71)), inputs.array("target", inputs.make_image(93, 71))

    def misfit(x):
        return ((map_coordinates(image, list(np.indices((93, 71)) + x), 1) - target) ** 2).sum()

    return make_gradient_workload(misfit, inputs.normal("x", 2, 93, 71))


def wave(inputs):
    """201 leapfrog steps of a wave on 61x47"""
    start = inputs.normal("start", 61, 47)

    def energy(speed):
        def step(state, _):
            now, before = state
            p = jnp.pad(now, 1)
            force = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * now
            return (2 * now - before + speed**2 * force, now), None

        return (jax.lax.scan(step, (start, start), length=201)[0][0] ** 2).sum()

    return make_gradient_workload(energy, inputs.uniform("x", 0.3, 0.5, 61, 47))


def predators(inputs):
    """501 steps of the two Lotka-Volterra equations"""

    def misfit(x):
        def step(state, _):
            prey, hunters = state
            prey = prey + 0.01 * prey * (x[0] - x[1] * hunters)
            return (prey, hunters + 0.01 * hunters * (x[2] * prey - x[3])), prey

        return (jax.lax.scan(step, (1.0, 0.5), length=501)[1] ** 2).sum()

    return make_gradient_workload(misfit, inputs.array("x", [1.1, 0.9, 0.8, 1.2]))


def nuts(inputs, density, size, summary=lambda draws: draws.std(0)):
    """Four chains of 300 + 300, shared among the threads, with compilation left out. The answer is the SDs."""
    inputs.setting("tolerance", 0.15)
    start, step = hmc(lambda x: -density(x))

    def chain(key):
        def transition(state, _):
            state = step(state)
            return state, state.z

        return jax.lax.scan(transition, start(jnp.zeros(size), 300, rng_key=key), length=600)[1][300:]

    chains = jax.pmap(lambda keys: jax.lax.map(chain, keys))
    keys = jax.random.split(jax.random.key(1), (jax.device_count(), 4 // jax.device_count()))
    return {"NumPyro": lambda: summary(np.asarray(chains(keys)).reshape(-1, size))}


def sample_regression(inputs):
    """NUTS on logistic regression of 501x13, 4 chains of 300 + 300"""
    return nuts(inputs, make_regression_density(inputs, 501, 13), 13)


def sample_posterior(inputs):
    """NUTS on a posterior of 9x11 pixels through a 3x3 blur, 4 chains of 300 + 300"""
    kernel, data = inputs.uniform("kernel", 0, 0.3, 3, 3), inputs.normal("data", 9, 11)

    def density(z):
        blurred = jax.scipy.signal.correlate(jnp.tanh(z.reshape(9, 11)), kernel, "same")
        return -(((blurred - data) / 0.5) ** 2).sum() / 2 - (z**2).sum() / 2

    return nuts(inputs, density, 99, lambda draws: np.tanh(draws).std(0))
