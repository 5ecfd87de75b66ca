"""Networks in float32: results, gradients and training. One list of bgi's layers serves all three libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from train_jax import adam, normalize


def conv(filters, kernel, stride=1, kind="conv"):
    return [kind, filters, {"kernel": kernel, "stride": stride}]


LEAKY, TANH, SILU = ["leaky_relu", 0.2], ["tanh"], ["silu"]
NETWORKS = {
    "thin": ((37, 45, 3), [conv(5, 3), LEAKY, conv(7, 3), LEAKY, conv(1, 3)]),
    "strided": ((37, 45, 3), [conv(12, 5, 2), LEAKY, conv(20, 5, 2), LEAKY, ["dense", 10]]),
    "wide": ((19, 23, 37), [conv(53, 3), ["instance_norm"], SILU, conv(41, 1), TANH]),
    "large": ((201, 303, 1), [conv(6, 7, 3), LEAKY, conv(11, 5), LEAKY]),
    "decoder": ((13,), [["dense", 630], LEAKY, ["reshape", [5, 7, 18]], conv(10, 4, 2, "conv_transposed"), LEAKY,
                        ["upsample"], conv(3, 5), TANH]),
    "dense": ((101,), [["dense", 300], SILU, ["dense", 203], SILU, ["dense", 77]]),
}  # fmt: skip


def jax_layer(layer, x, weight, bias):
    order = ("NHWC", "HWIO", "NHWC")
    match layer:
        case ["dense", _]:
            return x.reshape(len(x), -1) @ weight + bias
        case ["conv", _, {"kernel": kernel, "stride": stride}]:
            padding = [((kernel - 1) // 2,) * 2] * 2
            return jax.lax.conv_general_dilated(x, weight, (stride, stride), padding, dimension_numbers=order) + bias
        case ["conv_transposed", *_]:
            return jax.lax.conv_transpose(x, weight, (2, 2), "SAME", None, order, transpose_kernel=True) + bias
        case ["reshape", shape]:
            return x.reshape(-1, *shape)
        case ["upsample"]:
            return x.repeat(2, 1).repeat(2, 2)
        case ["instance_norm"]:
            return normalize(x, (1, 2))
    return getattr(jax.nn, layer[0])(x, *layer[1:])


def channels_last(x):
    return x.permute(0, 2, 3, 1) if x.ndim == 4 else x


def torch_layer(layer, x, weight, bias):
    match layer:
        case ["dense", _]:
            return torch.addmm(bias, channels_last(x).flatten(1), weight)
        case ["conv", _, {"kernel": kernel, "stride": stride}]:
            return F.conv2d(x, weight, bias, stride, (kernel - 1) // 2)
        case ["conv_transposed", *_]:
            return F.conv_transpose2d(x, weight, bias, 2, 1)
        case ["reshape", shape]:
            return x.view(-1, *shape).permute(0, 3, 1, 2)
        case ["upsample"]:
            return F.interpolate(x, scale_factor=2)
        case ["instance_norm"]:
            return F.group_norm(x, x.shape[1])
    return getattr(F, layer[0])(x, *layer[1:])


def apply(rule, layers, weights, x):
    for number, layer in enumerate(layers, 1):
        x = rule(layer, x, weights.get(f"{number}.weight"), weights.get(f"{number}.bias"))
    return x


def initialize_weights(rng, shape, layers):
    weights, x = {}, jax.ShapeDtypeStruct((1, *shape), "float32")
    for number, layer in enumerate(layers, 1):
        weight = bias = None
        if layer[0] in ("dense", "conv", "conv_transposed"):
            sides = (x.size,) if layer[0] == "dense" else (layer[2]["kernel"],) * 2 + x.shape[3:]
            weight = np.float32(rng.normal(size=(*sides, layer[1])) / np.prod(sides) ** 0.5)
            weight = weights[f"{number}.weight"] = weight.swapaxes(2, 3) if "transposed" in layer[0] else weight
            bias = weights[f"{number}.bias"] = np.float32(0.1 * rng.normal(size=layer[1]))
        x = jax.eval_shape(lambda *values: jax_layer(layer, *values), x, weight, bias)
    return weights


def convert_weights(weights, layout=torch.channels_last):
    def permute_weight(w):
        return w.permute(3, 2, 0, 1).contiguous(memory_format=layout) if w.ndim == 4 else w

    return {name: permute_weight(torch.tensor(w)).requires_grad_() for name, w in weights.items()}


def convert_input(x):
    return torch.from_numpy(x).permute(0, 3, 1, 2) if x.ndim == 4 else torch.from_numpy(x)


def prepare(inputs, name, batch):
    shape, layers = NETWORKS[name]
    inputs.settings.update(layers=layers, tolerance=1e-3)
    weights = {key: inputs.array(key, w) for key, w in initialize_weights(inputs.rng, shape, layers).items()}
    return layers, weights, inputs.normal("x", batch, *shape, dtype="float32")


def compile_workload(f, *arguments):
    compiled, arguments = jax.jit(f), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def result(inputs, name, batch):
    layers, weights, x = prepare(inputs, name, batch)
    tensors, images = convert_weights(weights), convert_input(x)
    return {
        "JAX": compile_workload(lambda w, x: apply(jax_layer, layers, w, x), weights, x),
        "PyTorch": torch.inference_mode()(lambda: channels_last(apply(torch_layer, layers, tensors, images))),
    }


def gradient(inputs, name, batch, first_call=False):
    """The gradient of the mean squared result, for every weight. The answer is that of the first layer."""
    layers, weights, x = prepare(inputs, name, batch)
    tensors, images = convert_weights(weights), convert_input(x)
    if batch == 1:  # PyTorch's kernels for one small image cannot always take a gradient with the channels last
        tensors, images = convert_weights(weights, torch.contiguous_format), images.contiguous()

    def compile_jax():
        return compile_workload(jax.grad(lambda w, x: (apply(jax_layer, layers, w, x) ** 2).sum() / batch), weights, x)

    def run_torch():
        loss = apply(torch_layer, layers, tensors, images).square().sum() / batch
        first = torch.autograd.grad(loss, list(tensors.values()))[0]
        return first.permute(2, 3, 1, 0) if first.ndim == 4 else first

    if first_call:
        return {"JAX": lambda: compile_jax()()["1.weight"], "PyTorch": run_torch}
    run_jax = compile_jax()
    return {"JAX": lambda: run_jax()["1.weight"], "PyTorch": run_torch}


def define(name, description, make, *arguments):
    globals()[name] = lambda inputs: make(inputs, *arguments)
    globals()[name].__doc__ = description


for name, batch, description in [
    ("thin", 1, "3x3 convolutions of 37x45 with 3, 5, 7 and 1 channels"),
    ("thin", 33, "3x3 convolutions of 37x45 with 3, 5, 7 and 1 channels"),
    ("strided", 1, "5x5 convolutions of stride 2 on 37x45x3"),
    ("strided", 512, "5x5 convolutions of stride 2 on 37x45x3"),
    ("wide", 7, "37, 53 and 41 channels on 19x23, normalized"),
    ("large", 1, "7x7 of stride 3, then 5x5, on 201x303"),
    ("decoder", 65, "a transposed convolution, upsampling and 5x5, to 20x28x3"),
    ("dense", 1, "dense layers of 300, 203 and 77"),
    ("dense", 512, "dense layers of 300, 203 and 77"),
]:
    define(f"{name}_{batch}", f"{description}; batch {batch}", result, name, batch)
    define(f"{name}_{batch}_gradient", f"the weights' gradient for networks.{name}_{batch}", gradient, name, batch)
define("compile", "tracing, compiling and a first gradient of decoder, batch 3", gradient, "decoder", 3, True)


def training(inputs, shape, latent, generator, critic, batch):
    """A round of WGAN-GP, as train_jax.py and train_torch.py have it."""
    inputs.settings.update(latent=latent, generator=generator, critic=critic, batch=batch)
    x = inputs.uniform("data", -1, 1, 2 * batch, *shape, dtype="float32")[:batch]
    g, d = initialize_weights(inputs.rng, (latent,), generator), initialize_weights(inputs.rng, shape, critic)
    arguments = generator, critic, g, d, x, latent
    return {"JAX": make_jax_iteration(*arguments), "PyTorch": make_torch_iteration(*arguments)}


def make_jax_iteration(generator, critic, g, d, x, latent):
    def generate_batch(g, key):
        return apply(jax_layer, generator, g, jax.random.normal(key, (len(x), latent), "float32"))

    def evaluate_critic(d, h):
        return apply(jax_layer, critic, d, h)

    def critic_loss(d, x, fake, key):
        x_hat = x + jax.random.uniform(key, (len(x),) + (1,) * (x.ndim - 1), "float32") * (fake - x)
        x_gradient = jax.grad(lambda h: evaluate_critic(d, h).sum())(x_hat).reshape(len(x), -1)
        penalty = ((jnp.sqrt((x_gradient**2).sum(1) + 1e-12) - 1) ** 2).mean()
        return (evaluate_critic(d, fake) - evaluate_critic(d, x)).mean() + penalty

    def generator_loss(g, d, key):
        return -evaluate_critic(d, generate_batch(g, key)).mean()

    critic_step = jax.jit(lambda g, d, x, key: adam(d, jax.grad(critic_loss)(d[0], x, generate_batch(g[0], key), key)))
    generator_step = jax.jit(lambda g, d, key: adam(g, jax.grad(generator_loss)(g[0], d[0], key)))
    g, d = (jax.device_put((p, *(jax.tree.map(np.zeros_like, p),) * 2)) for p in (g, d))
    x, key = jax.device_put(x), jax.random.key(0)

    def run_iteration():
        nonlocal g, d
        for _ in range(5):
            d = critic_step(g, d, x, key)
        g = jax.block_until_ready(generator_step(g, d, key))

    return run_iteration


def make_torch_iteration(generator, critic, g, d, x, latent):
    g, d, x = convert_weights(g), convert_weights(d), convert_input(x)
    g_step, d_step = (torch.optim.Adam(p.values(), 1e-4, (0.5, 0.9), fused=True) for p in (g, d))

    def generate_batch():
        return apply(torch_layer, generator, g, torch.randn(len(x), latent))

    def evaluate_critic(h):
        return apply(torch_layer, critic, d, h)

    def run_iteration():
        for _ in range(5):
            with torch.no_grad():
                fake = generate_batch()
            x_hat = torch.lerp(x, fake, torch.rand((len(x),) + (1,) * (x.ndim - 1))).requires_grad_()
            (x_gradient,) = torch.autograd.grad(evaluate_critic(x_hat).sum(), x_hat, create_graph=True)
            penalty = ((x_gradient.square().flatten(1).sum(1) + 1e-12).sqrt() - 1).square().mean()
            d_step.zero_grad()
            ((evaluate_critic(fake) - evaluate_critic(x)).mean() + penalty).backward(inputs=list(d.values()))
            d_step.step()
        g_step.zero_grad()
        (-evaluate_critic(generate_batch()).mean()).backward(inputs=list(g.values()))
        g_step.step()

    return run_iteration


def train_dense(inputs):
    """a round of WGAN-GP with dense networks on vectors of 77; batch 512"""
    critic = [["dense", 150], LEAKY, ["dense", 150], LEAKY, ["dense", 1]]
    return training(inputs, (77,), 101, NETWORKS["dense"][1], critic, 512)


def train_images(inputs):
    """a round of WGAN-GP with decoder and a strided 5x5 critic on 20x28x3; batch 37"""
    critic = [conv(12, 5, 2), LEAKY, conv(20, 5, 2), LEAKY, ["dense", 1]]
    return training(inputs, (20, 28, 3), 13, NETWORKS["decoder"][1], critic, 37)
