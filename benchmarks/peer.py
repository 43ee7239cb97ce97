"""One job, timed in a process of its own, for widthwise or for neural-tangents.

    python -m benchmarks.peer LIBRARY JOB ACTIVATION ROWS

The peer needs an older JAX, so it runs in its own environment. It gets its best: jit and float64.
"""

import json
import sys
import types

import numpy as np

from benchmarks.measure import cold_and_warm, in_fresh_process, peak_gigabytes

DEPTH, FEATURES, WEIGHT_VARIANCE, BIAS_VARIANCE, NOISE = 8, 750, 1.8, 0.1, 0.05


def measure(library, *arguments, module="peer"):
    python = ".venv-peer/bin/python" if library == "peer" else sys.executable
    figures = in_fresh_process(f"benchmarks.{module}", library, *arguments, python=python)
    return types.SimpleNamespace(**figures)


def our_jobs(activation):
    import widthwise as ww

    net = ww.MLP(
        DEPTH, None, activation, weight_variance=WEIGHT_VARIANCE, bias_variance=BIAS_VARIANCE
    )

    def moments(prediction):
        return prediction.mean, prediction.variance

    return {
        "kernels": lambda x, y, x_test: ww.kernels(net, x),
        "posterior": lambda x, y, x_test: moments(
            ww.posterior(net, x, y, noise=NOISE).predict(x_test)
        ),
        "trained": lambda x, y, x_test: moments(ww.trained(net, x, y, ridge=NOISE).predict(x_test)),
        "gram": lambda x, y, x_test: [x @ x.T],
    }


def import_peer():
    sys.modules["neural_tangents.experimental"] = types.ModuleType("unused")
    import jax

    jax.config.update("jax_enable_x64", True)
    from neural_tangents import predict, stax

    return jax, predict, stax


def peer_jobs(activation):
    jax, predict, stax = import_peer()

    def dense():
        return stax.Dense(1, W_std=WEIGHT_VARIANCE**0.5, b_std=BIAS_VARIANCE**0.5)

    nonlinearity = {
        "relu": stax.Relu,
        "erf": stax.Erf,
        "gelu": stax.Gelu,
        "tanh": lambda: stax.ElementwiseNumerical(
            jax.numpy.tanh, deg=25, df=lambda z: 1 - jax.numpy.tanh(z) ** 2
        ),
    }[activation]
    hidden = [layer for _ in range(DEPTH) for layer in (dense(), nonlinearity())]
    kernel_fn = stax.serial(*hidden, dense())[2]

    def moments(get):
        def job(x, y, x_test):
            fit = predict.gradient_descent_mse_ensemble(
                kernel_fn, x, y, diag_reg=NOISE, diag_reg_absolute_scale=True
            )
            mean, covariance = fit(x_test=x_test, get=get, compute_cov=True)
            return mean, covariance.diagonal()

        return job

    jobs = {
        "kernels": lambda x, y, x_test: tuple(kernel_fn(x, None, ("nngp", "ntk"))),
        "posterior": moments("nngp"),
        "trained": moments("ntk"),
    }
    compiled = {name: jax.jit(job) for name, job in jobs.items()}
    return {
        name: lambda *data, job=job: jax.block_until_ready(job(*data))
        for name, job in compiled.items()
    }


def main(library, job, activation, rows):
    rng = np.random.default_rng(0)
    x, x_test = rng.random((int(rows), FEATURES)), rng.random((int(rows) // 3, FEATURES))
    y = rng.standard_normal((len(x), 1))
    function = (peer_jobs if library == "peer" else our_jobs)(activation)[job]
    sample = []

    def run():
        sample[:] = [np.asarray(part).ravel()[1:50].tolist() for part in function(x, y, x_test)]

    cold, warm = cold_and_warm(run, repeats=2 if library == "peer" else 4)
    print(json.dumps({"cold": cold, "warm": warm, "memory": peak_gigabytes(), "sample": sample}))


if __name__ == "__main__":
    main(*sys.argv[1:])
