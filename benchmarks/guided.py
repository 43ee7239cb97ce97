"""The posterior where networks learn features: `python -m benchmarks.guided [NAME ...]`.

A name is that of a large job, or of a reference case to race NUTS on. The job "kin8nm" needs that
table in the folder that the environment variable TABLES names.
"""

import json
import os
import sys
import time
from types import SimpleNamespace

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from sklearn import datasets

import widthwise as ww
from benchmarks.measure import in_fresh_process, peak_gigabytes, print_table
from tests.cases import errors, load, network_of
from widthwise.models.layered import LayeredModel

RACES = {case["name"]: case for case in load("proportional")} | {
    case["name"]: case for case in load("posteriors") if case["name"] == "mpg-gelu-d3-w96-p64"
}
NUTS_WARM_UP = 30
BUDGET, PATIENCE = 1, 150  # ours, and the seconds after which NUTS is stopped


def standardised(array):
    return (array - array.mean(axis=0)) / array.std(axis=0)


def kin8nm():
    table = standardised(
        np.loadtxt(f"{os.environ['TABLES']}/kin8nm.csv", delimiter=",", skiprows=1)
    )
    return ww.MLP(3, 1024, "relu"), table[:800, :-1], table[:800, -1], 0.1


def digits():
    x, y = datasets.load_digits(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0).mean()
    return ww.MLP(3, 512, "relu"), x[:1000], np.eye(10)[y[:1000]] - 0.1, 0.01


def friedman():
    x, y = datasets.make_friedman1(5000, noise=1.0, random_state=0)
    return ww.MLP(2, 128, "relu"), standardised(x), standardised(y), 1 / y.var()


JOBS = {job.__name__: job for job in (kin8nm, digits, friedman)}


def large_job(name):
    (net, x, y, noise), start = JOBS[name](), (time.perf_counter(), time.process_time())
    try:
        fit = ww.posterior(net, x, y, noise=noise)
        found = [fit.method, "{:.2f}, {:.2f}".format(*fit.error)]
        print(fit.considered, file=sys.stderr)
    except ww.OutOfRange as refusal:
        found = ["refused", "-"]
        print(refusal, file=sys.stderr)
    spent = time.perf_counter() - start[0], time.process_time() - start[1]
    job = f"{name}: {len(x):,} x {y[0].size}, ReLU {net.depth} x {net.width:,}, noise {noise:.2g}"
    return [job, *found, *spent, peak_gigabytes()]


def nuts_draws(case):
    """The test rows' outputs at each draw of one float32 chain on all the weights, after tuning."""
    x, y, x_test = (np.float32(case[name]) for name in ("x_train", "y_train", "x_test"))
    model = LayeredModel.of(network_of(case), x.shape[1:], y[0].size)

    def log_density(weights):
        misfit = model(model.from_standard(weights), x) - y.reshape(len(y), -1)
        prior = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(weights))
        return -(jnp.sum(misfit**2) / case["noise"] + prior) / 2

    @jax.jit
    def move(index, state, step):
        key = jax.random.fold_in(jax.random.key(0), index)
        state, info = blackjax.nuts(log_density, step, jnp.ones(size)).step(key, state)
        return state, info.acceptance_rate, model(model.from_standard(state.position), x_test)

    weights = model.standard_draw(np.random.default_rng(0))
    size, state = model.size, blackjax.nuts.init(weights, log_density)
    begin, update, settled = dual_averaging_adaptation(0.8)
    tuning = begin(1e-3)
    jax.block_until_ready(move(0, state, jnp.float32(1.0)))
    yield None  # compiled
    for index in range(1, sys.maxsize):
        warming = index <= NUTS_WARM_UP
        step = jnp.exp(tuning.log_step_size) if warming else settled(tuning)
        state, acceptance, outputs = move(index, state, jnp.float32(step))
        tuning = update(tuning, acceptance) if warming else tuning
        yield None if warming else np.asarray(outputs).reshape(-1, *y.shape[1:])


def race(name):
    case, real = RACES[name], RACES[name]["measured"]
    for _ in range(2):  # the first compiles
        start = time.process_time()
        question = network_of(case), case["x_train"], case["y_train"]
        fit = ww.posterior(*question, noise=case["noise"], method="guided", budget=BUDGET)
        error = errors(fit.predict(case["x_test"]), real).max()
        ours = time.process_time() - start
    chain, draws, reached = nuts_draws(case), [], np.inf
    next(chain)
    start = time.process_time()
    while (theirs := time.process_time() - start) < PATIENCE and reached > error:
        if (draw := next(chain)) is not None:
            draws.append(draw)
            moments = SimpleNamespace(mean=np.mean(draws, axis=0), variance=np.var(draws, axis=0))
            reached = errors(moments, real).max()
    ratio = f"{'over ' * bool(reached > error)}{theirs / ours:.0f}x"
    return [name, ours, float(error), theirs, float(reached) if draws else "tuning", ratio]


def main(names):
    print("## The posterior where networks learn features\n")
    if jobs := [name for name in names if name in JOBS]:
        print("The default fit, with compilation, each in a fresh process.\n")
        print_table(
            ["job", "method", "stated error", "seconds", "processor seconds", "peak memory (GB)"],
            [in_fresh_process("benchmarks.guided", "--job", name) for name in jobs],
        )
    if races := [name for name in names if name in RACES]:
        print(
            f'`method="guided", budget={BUDGET}`, fit and predict, beside BlackJAX\'s NUTS on the '
            "plain weights in float32, in "
            "processor seconds without compilation. An error is the larger of the two, against "
            f"long exact chains. NUTS stops as soon as it reaches our error, or at {PATIENCE} s.\n"
        )
        header = ["case", "guided (s)", "its error", "NUTS (s)", "its error", "ratio"]
        print_table(header, [race(name) for name in races])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        print(json.dumps(large_job(sys.argv[2])))
    else:
        available = [name for name in JOBS if name != "kin8nm" or "TABLES" in os.environ]
        main(sys.argv[1:] or [*available, *RACES])
