"""Effective draws per gradient of NumPyro's NUTS on posteriordb, to set beside bench/posteriordb.lua.

The figure is the least bulk ESS of any parameter over the gradients after the warm-up, with 4 chains of 1000 + 1000.
usage: BGI_DATA=DIR python bench/oracles/posteriordb.py [SEEDS]
"""

import json
import os
import sys

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.distributions import constraints

numpyro.enable_x64()


def flat(name, support=constraints.real, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(data):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = numpyro.deterministic("theta", mu + tau * sample("_eta", dist.Normal(0, 1).expand([8])))
    sample("y", dist.Normal(theta, data["sigma"]), obs=data["y"])


def garch(data):
    mu, alpha0, alpha1 = flat("mu"), flat("alpha0", constraints.positive), flat("alpha1", constraints.unit_interval)
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * flat("_fraction", constraints.unit_interval))
    numpyro.factor("jacobian", jnp.log1p(-alpha1))

    def step(variance, y):
        return alpha0 + alpha1 * (y - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(step, data["sigma1"] ** 2, data["y"])
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=data["y"])


def kidiq(data):
    beta, sigma = flat("beta", shape=(2,)), sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(beta[0] + beta[1] * data["mom_iq"], sigma), obs=data["kid_score"])


def mixture(data):
    mu = flat("mu", constraints.ordered_vector, (2,))
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    terms = dist.Normal(mu, sigma).log_prob(data["y"][:, None]) + jnp.log(jnp.array([theta, 1 - theta]))
    numpyro.factor("y", jax.nn.logsumexp(terms, 1).sum() + dist.Normal(0, 2).log_prob(mu).sum())


MODELS = {
    "eight_schools-eight_schools_noncentered": eight_schools,
    "garch-garch11": garch,
    "kidiq-kidscore_momiq": kidiq,
    "low_dim_gauss_mix-low_dim_gauss_mix": mixture,
}

for name, model in MODELS.items():
    with open(f"{os.environ['BGI_DATA']}/posteriordb/{name}.json") as file:
        data = {key: jnp.array(value, float) for key, value in json.load(file)["data"].items()}
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=1000, num_samples=1000, num_chains=4 * seeds,
        chain_method="vectorized", progress_bar=False,
    )  # fmt: skip
    mcmc.run(jax.random.key(1), data, extra_fields=("num_steps",))
    samples = [np.reshape(x, (seeds, 4, 1000, -1)) for key, x in mcmc.get_samples(True).items() if key[0] != "_"]
    gradients = np.reshape(mcmc.get_extra_fields(True)["num_steps"], (seeds, -1)).sum(1)
    sizes = [min(arviz.ess(x) for x in np.moveaxis(run, 2, 0)) for run in np.concatenate(samples, 3)]
    print(f"{name:42} numpyro {np.median(np.array(sizes) / gradients):.4f}", flush=True)
