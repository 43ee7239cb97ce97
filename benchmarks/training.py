"""Finite-width training: the sampler against a plain one and real networks, and its cost."""

import json
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import widthwise as ww
from benchmarks.measure import in_fresh_process, peak_gigabytes, print_table
from benchmarks.plain_sampler import PlainSampler

TEST_ROWS = 32


def problem(rows, width):
    """Digits without its near-constant pixels, standardised; the target is the digit's value."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = x[order][:, x.std(axis=0) > 1], y[order]
    x, y = ((a - a.mean(axis=0)) / a.std(axis=0) for a in (x, y))
    net = ww.MLP(2, width, "erf", weight_variance=1.5, bias_variance=0.05)
    return net, x[:rows], y[:rows], x[-TEST_ROWS:]


def timed(function):
    """The result, and the core-seconds that it took."""
    start = time.process_time()
    return function(), time.process_time() - start


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def squared_errors(prediction):
    return np.array([np.mean(prediction.mean_se**2), np.mean(prediction.variance_se**2)])


def theory(net, x, y, x_test, samples):
    return ww.trained(net, x, y, method="first-order", samples=samples).predict(x_test)


def against_plain(rows, samples):
    net, x, y, x_test = problem(rows, 1024)
    theory(net, x, y, x_test, 1)
    ours, seconds = timed(lambda: theory(net, x, y, x_test, samples))
    draws, plain_seconds = timed(lambda: PlainSampler(net, x, y, x_test).sample(samples // 2))
    plain = draws.var(axis=1).mean(axis=1) / draws.shape[1]
    sampled = sum(ours.terms[name] for name in ("NTK fluctuation", "dNTK", "ddNTK"))
    apart = rms(sampled - draws[0].mean(axis=0)) / np.sqrt(plain[0] + squared_errors(ours)[0])
    gains = plain * plain_seconds / (squared_errors(ours) * seconds)
    return [rows, seconds, plain_seconds, *gains, float(apart)], squared_errors(ours) * seconds


def against_real_networks(our_costs, networks=24):
    net, x, y, x_test = problem(100, 1024)
    control = ww.trained(net, x, y, method="infinite").weights

    def simulate(count):
        return ww.simulate.trained(net, x, y, networks=count, control=control).predict(x_test)

    simulate(4)
    real, seconds = timed(lambda: simulate(networks))
    return [networks, seconds, *(squared_errors(real) * seconds / our_costs)]


def default_answer(rows):
    net, x, y, x_test = problem(rows, 2048)
    frozen = ww.trained(net, x, y, method="infinite").predict(x_test)
    start = time.perf_counter()
    try:
        found = ww.trained(net, x, y, budget=0).predict(x_test)
    except ww.OutOfRange as refusal:
        figures = [f"refused: needs width {refusal.width:,}", "-", "-"]
    else:
        shares = rms(found.mean_se) / np.array([rms(found.mean - frozen.mean), rms(found.std)])
        figures = [found.expansion_parameter, *shares]
    return [rows, time.perf_counter() - start, peak_gigabytes(), *figures]


def main():
    print("## Training at finite width\n")
    print(
        "Digits, erf, depth 2, trained to convergence. A gain is the other method's squared "
        "standard error times core-seconds over ours, set-up and prediction included. The plain "
        "sampler draws every average of the same formula, in float64 with 12 time nodes.\n"
    )
    small, costs = against_plain(100, 24_000)
    header = ["rows", "ours, s", "plain, s", "gain, mean", "gain, variance"]
    print_table(
        [*header, "means apart, in standard errors"], [small, against_plain(300, 12_000)[0]]
    )
    print(
        "Against `simulate.trained` at 100 rows and width 1,024. The gain is how much later it "
        "would reach the same standard error, extrapolated from this short run.\n"
    )
    print_table(["networks", "s", "gain, mean", "gain, variance"], [against_real_networks(costs)])
    print("The default at width 2,048, from a cold start, with the mean's standard error (se).\n")
    header = ["rows", "wall s", "peak GB", "expansion parameter", "se / correction", "se / std"]
    print_table(header, [in_fresh_process("benchmarks.training", rows) for rows in (300, 1000)])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(default_answer(int(sys.argv[1]))))
    else:
        main()
