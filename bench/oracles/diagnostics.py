"""ArviZ's diagnostics of the chains that tests/diagnostics_spec.lua makes by the same formula.

usage: python bench/oracles/diagnostics.py > tests/fixtures/arviz.json
"""

import json

import arviz
import numpy as np

CASES = [
    dict(name="independent", chains=4, draws=500, memory=0.0),
    dict(name="slow, odd length", chains=3, draws=401, memory=0.95),
    dict(name="antithetic", chains=4, draws=300, memory=-0.6),
    dict(name="shifted chains", chains=4, draws=200, memory=0.5, shift=0.4),
    dict(name="unequal spreads", chains=4, draws=200, memory=0.2, stretch=1.0),
    dict(name="ties", chains=4, draws=250, memory=0.7, grid=0.25),
    dict(name="short", chains=2, draws=9, memory=0.3),
]


def chains(case):
    state, rows = 1, []
    for chain in range(case["chains"]):
        x, row = 0.0, []
        for _ in range(case["draws"]):
            state = state * 48271 % 2147483647
            x = case["memory"] * x + (state / 2147483647) ** 2 - 1 / 3
            value = x * (1 + chain * case.get("stretch", 0)) + chain * case.get("shift", 0)
            row.append(np.floor(value / case["grid"]) if "grid" in case else value)
        rows.append(row)
    return np.array(rows)


for case in CASES:
    draws = chains(case)
    case["expected"] = dict(
        rhat=float(arviz.rhat(draws)),
        ess_bulk=float(arviz.ess(draws, method="bulk")),
        ess_tail=float(arviz.ess(draws, method="tail", prob=(0.05, 0.95))),
        mcse_mean=float(arviz.mcse(draws, method="mean")),
        mcse_sd=float(arviz.mcse(draws, method="sd")),
    )
print(json.dumps(dict(arviz=arviz.__version__, cases=CASES), indent=1))
