"""Compares bgi's UM-Bridge client with the umbridge package's own, on that package's server on the loopback interface.

usage: python bench/oracles/umbridge_server.py [BGI]      (needs umbridge; exits 1 above 1e-12)
"""

import functools
import json
import multiprocessing
import os
import socket
import subprocess
import sys

import numpy as np
import umbridge
from aiohttp import web

BGI = os.path.abspath(sys.argv[1] if len(sys.argv) > 1 else "bgi")
MATRIX = np.random.default_rng(1).normal(size=(3, 400))
SCRIPT = """
local model = bgi.umbridge { url = "%s", config = { gain = 2.5 } }
local x, weights = bgi.linspace(-0.1, 0.2, 400), bgi.tensor { 1, -2, 3 }
local gradient = bgi.grad(function(y) return (model(y) * weights):sum() end)(x)
local gives_nan, gives_exception = pcall(model, x * 0 + 7), pcall(model, x * 0 - 7)
print(bgi.json.encode { x:totable(), model(x):totable(), gradient:totable(), gives_nan or gives_exception })
"""


class Model(umbridge.Model):
    def get_input_sizes(self, config):
        return [400]

    def get_output_sizes(self, config):
        return [3]

    def supports_evaluate(self):
        return True

    def supports_gradient(self):
        return True

    def __call__(self, parameters, config):
        if parameters[0][0] == -7:
            raise ValueError("an intended failure")
        gain = np.nan if parameters[0][0] == 7 else config["gain"]
        return [(gain * np.sin(MATRIX @ parameters[0])).tolist()]

    def gradient(self, out_wrt, in_wrt, parameters, sens, config):
        return (config["gain"] * (np.cos(MATRIX @ parameters[0]) * sens) @ MATRIX).tolist()


def serve_model(listener):
    # serve_models would otherwise listen on every interface.
    run_app = functools.partial(web.run_app, sock=listener, print=None)
    web.run_app = lambda app, **_: run_app(app)
    umbridge.serve_models([Model("forward")])


def main():
    os.environ["no_proxy"] = "127.0.0.1"
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    multiprocessing.get_context("fork").Process(target=serve_model, args=(listener,), daemon=True).start()
    x, output, gradient, accepts_failure = json.loads(subprocess.check_output([BGI, "-e", SCRIPT % url]))
    client, config = umbridge.HTTPModel(url, "forward"), {"gain": 2.5}
    output_error = np.abs(np.subtract(output, client([x], config)[0])).max()
    gradient_error = np.abs(np.subtract(gradient, client.gradient(0, 0, [x], [1, -2, 3], config))).max()
    print(f"output {output_error:.1e}, gradient {gradient_error:.1e}, failures rejected: {not accepts_failure}")
    return int(accepts_failure or max(output_error, gradient_error) > 1e-12)


if __name__ == "__main__":
    sys.exit(main())
