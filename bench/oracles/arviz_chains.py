"""Opens a fit's chains.npz in ArviZ, and compares its diagnostics with those in summary.json.

usage: python bench/oracles/arviz_chains.py ./bgi
"""

import json
import subprocess
import sys
import tempfile

import arviz
import numpy

SCRIPT = "bgi.sample { log_density = function(x) return -(x ^ 4):sum() end, start = { 0, 0, 0 } }:save [==[%s]==]"

with tempfile.TemporaryDirectory() as directory:
    subprocess.run([sys.argv[1], "-e", SCRIPT % directory], check=True)
    data = arviz.from_dict({"posterior": dict(numpy.load(f"{directory}/chains.npz"))})
    with open(f"{directory}/summary.json") as summary:
        ours = json.load(summary)["diagnostics"]

theirs = dict(
    rhat=max(float(values.max()) for values in arviz.rhat(data).data_vars.values()),
    ess_bulk=float(arviz.ess(data)["x"].min()),
)
print(dict(data.posterior.sizes))
for name, value in theirs.items():
    print(f"{name}: ArviZ {value:.6f}, bgi {ours[name]:.6f}")
    numpy.testing.assert_allclose(ours[name], value, rtol=1e-6)
