"""Hanin and Zlokapa, section 6.3: what leads in the evidence and the posterior at many rows."""

import numpy as np

from widthwise.bayes.posterior import posterior
from widthwise.core.arrays import Floats
from widthwise.core.results import Prediction
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import feature_map
from widthwise.studies.findings import Claim, Curve, Findings, Panel, growth, reproduction
from widthwise.studies.papers.depth import (
    depth_gain,
    linearity_criterion,
    nonlinear_constant,
    predictive_cumulants,
)
from widthwise.studies.papers.geometry import inverse_feature_map
from widthwise.studies.papers.power_law import PowerLawData, power_law_data
from widthwise.studies.papers.self_averaging import (
    data_dependent_features,
    self_averaged_evidence,
    self_averaged_prediction,
)

_PAPER = "Hanin and Zlokapa, "
_ROWS = (64, 128, 256, 512, 1024)
# With a positive psi, every feature vector is that of some input.
_NET = ShapedMLP(100, psi=1.0)
_EFFECTIVE_DEPTH = 0.01


@reproduction("self-averaging", "The leading terms of the evidence", _PAPER + "section 6.3")
def leading_evidence(seed: int) -> Findings:
    errors = []
    for rows in _ROWS:
        # With k^alpha a fixed share of the rows, the terms in the targets stay of leading order.
        direction = round((rows / 16) ** (1 / 1.3))
        x, y, _, _ = power_law_data(rows, 1.3, direction, net=_NET, seed=seed)
        net, ratio = _with_effective_depth(rows), _EFFECTIVE_DEPTH / rows
        misses = []
        for noise in (0.0, rows**-0.3 / 4):
            gain = depth_gain(_NET, x, y, noise=noise)
            leading = self_averaged_evidence(net, x, y, noise=noise)
            leading -= self_averaged_evidence(_NET, x, y, noise=noise)
            misses.append((leading / ratio - gain.total) / gain.total)
            if noise == 0:
                misses.append(misses[0] + _misprints_of_6_3(x, y) / gain.total)
        errors.append(np.abs(misses))
    cold, printed, warm = np.array(errors).T
    return Findings(
        [
            _leading_claim(f"{name} gives the leading correction to the log evidence.", error, 0.02)
            for name, error in (
                ("Proposition 6.1 as printed", printed),
                ("Proposition 6.1 with twice its cross term, and without K^3,", cold),
                ("Proposition 6.7, with noise and without K^3,", warm),
            )
        ],
        [
            _errors_by_rows(
                "Self-averaged against the full evidence",
                Curve("Proposition 6.1, corrected", _ROWS, cold),
                Curve("as printed", _ROWS, printed, "dashed", group=0),
                Curve("Proposition 6.7, corrected", _ROWS, warm, group=1),
            )
        ],
    )


@reproduction("data-dependent-kernel", "Features that depend on the data", _PAPER + "section 6.3")
def leading_posterior(seed: int) -> Findings:
    errors, skews, kurtoses = [], [], []
    for rows in _ROWS:
        x, y, x_test, _ = data = _spiked_data(rows, seed)
        net = _with_effective_depth(rows)
        limit, full = _predict(_NET, data), _predict(net, data)
        leading = self_averaged_prediction(net, x, y, x_test)
        features, tests = data_dependent_features(net, x), data_dependent_features(net, x, x_test)
        by_kernel = tests @ features.T @ np.linalg.solve(features @ features.T, y)
        printed = limit.variance * (1 - _EFFECTIVE_DEPTH)
        errors.append(
            [_miss(mean, full.mean, limit.mean) for mean in (leading.mean, by_kernel)]
            + [_miss(v, full.variance, limit.variance) for v in (leading.variance, printed)]
        )
        third, fourth = predictive_cumulants(net, x, y, x_test, noise=0.0)
        skews.append(np.mean(np.abs(third) / full.variance**1.5))
        kurtoses.append(np.mean(fourth / full.variance**2))
    statements = (
        "(6.4) The mean shifts by c (LP/N) sum a y (x_mu.Sigma x_mu - x.Sigma x).",
        "(1.8) That is regression with a kernel that depends on the data (the constant is -c).",
        "The variance is |x_perp|^2 (1 - LP/N - 2 c (LP/N) x.Sigma x), as that kernel implies.",
        "(6.5) The variance is |x_perp|^2 (1 - LP/N).",
    )
    mean, kernel, variance, printed = curves = np.array(errors).T
    claims = [_leading_claim(*pair, 0.1) for pair in zip(statements, curves, strict=True)]
    slopes = growth(_ROWS, skews), growth(_ROWS, kurtoses)
    claims.append(
        Claim(
            "The third and fourth cumulants vanish at the order of LP/N.",
            "At a fixed LP/N, skewness goes as P^{:.1f} and kurtosis as P^{:.1f}.".format(*slopes),
            max(slopes) < -0.7,
        )
    )
    shape = [Curve("|skewness|", _ROWS, skews), Curve("excess kurtosis", _ROWS, kurtoses)]
    return Findings(
        claims,
        [
            _errors_by_rows(
                "Leading order against the full posterior",
                Curve("mean (6.4)", _ROWS, mean),
                Curve("mean by the kernel (1.8)", _ROWS, kernel),
                Curve("variance, corrected", _ROWS, variance),
                Curve("variance (6.5)", _ROWS, printed, "dashed", group=2),
            ),
            Panel("At LP/N = 0.01", "rows P", "mean over test rows", shape, log_x=True, log_y=True),
        ],
    )


@reproduction("linearity", "When the nonlinearity is ignored", _PAPER + "section 2.2.2")
def linearity(seed: int) -> Findings:
    rows, criteria, differences = 500, [], []
    net = _with_effective_depth(rows)
    for exponent in np.linspace(0.6, 1.4, 5):
        data = power_law_data(rows, exponent, net=_NET, test_rows=1000, seed=seed)
        same_features = power_law_data(rows, exponent, test_rows=1000, seed=seed)
        linear = _predict(net.replace(psi=0.0), same_features).mean
        criteria.append(linearity_criterion(data.x, net))
        differences.append(_miss(_predict(net, data).mean, linear, 0.0) / _EFFECTIVE_DEPTH)
    slope = growth(criteria, differences)
    return Findings(
        [
            Claim(
                "(1.7) The posterior is that of a deep linear network on the features if and only "
                "if tr(Sigma^2) / tr(Sigma)^2 is small.",
                f"As that ratio falls from {criteria[-1]:.2f} to {criteria[0]:.3f}, the two means "
                f"differ by {differences[-1]:.2f} to {differences[0]:.3f} times LP/N: "
                f"as its power {slope:.2f}.",
                slope > 0.7,
            )
        ],
        [
            Panel(
                "Shaped against deep linear networks",
                r"tr$(\Sigma^2)$ / tr$(\Sigma)^2$",
                "relative change in mean, over LP/N",
                [Curve("exponents 0.6 to 1.4", criteria, differences, "points")],
                log_x=True,
                log_y=True,
            )
        ],
    )


@reproduction("effective-depth", "LP/N as the depth that counts", _PAPER + "section 1.1")
def collapse(seed: int) -> Findings:
    effective, shrinkages, curves = np.linspace(0.1, 2.0, 8), [], []
    for rows, depth in ((150, 10), (300, 50), (600, 200)):
        x, y, x_test, _ = power_law_data(rows, 1.2, test_rows=1, seed=seed)
        nets = [ShapedMLP(depth, round(depth * rows / value)) for value in effective]
        fits = [posterior(net, x, y, noise=0.0) for net in (ShapedMLP(depth), *nets)]
        limit, *variances = (fit.predict(x_test).variance.item() for fit in fits)
        shrinkages.append(np.array(variances) / limit)
        curves.append(Curve(f"P = {rows}, L = {depth}", effective, shrinkages[-1]))
    spread = np.max(np.ptp(shrinkages, axis=0) / np.mean(shrinkages, axis=0))
    slope = (shrinkages[-1][0] - 1) / effective[0]
    return Findings(
        [
            Claim(
                "Depth, width and rows act on a deep linear posterior through LP/N alone.",
                f"At equal LP/N, up to {effective[-1]:g}, the exact variances for "
                f"{'; '.join(curve.label for curve in curves)} agree within {spread:.0%}.",
                spread < 0.1,
            ),
            Claim(
                "(6.5) At first order, its variance shrinks by the factor 1 - LP/N.",
                f"At LP/N = {effective[0]:g} the factor is 1 - {-slope:.2f} LP/N; "
                f"at {effective[-1]:g}, far past first order, it is {shrinkages[-1][-1]:.2f}.",
                abs(slope + 1) < 0.1,
            ),
        ],
        [
            Panel(
                "Exact deep linear posteriors",
                "effective depth LP/N",
                "variance, over that at infinite width",
                [*curves, Curve("1 - LP/N", [0, 1], [1, 0], "dashed", group=7)],
            )
        ],
    )


def _with_effective_depth(rows: int) -> ShapedMLP:
    return _NET.replace(width=round(_NET.depth * rows / _EFFECTIVE_DEPTH))


def _predict(net: ShapedMLP, data: PowerLawData) -> Prediction:
    return posterior(net, data.x, data.y, noise=0.0, method="large-depth").predict(data.x_test)


def _miss(approximation: Floats, full: Floats, limit: Floats | float) -> float:
    """The error as a share of the correction."""
    return float(np.linalg.norm(approximation - full) / np.linalg.norm(full - limit))


def _leading_claim(statement: str, errors: Floats, at_most: float) -> Claim:
    """A leading term's errors must fall with the rows, and be small at the most rows."""
    power = growth(_ROWS, errors)
    return Claim(
        statement,
        f"It misses the full correction by {errors[0]:.1%} at P = {_ROWS[0]} and {errors[-1]:.1%} "
        f"at P = {_ROWS[-1]:,}, which goes as P^{power:.1f}.",
        power < -0.5 and errors[-1] < at_most,
    )


def _errors_by_rows(title: str, *curves: Curve) -> Panel:
    return Panel(title, "rows P", "error, over the correction", curves, log_x=True, log_y=True)


def _spiked_data(rows: int, seed: int) -> PowerLawData:
    """Two strong directions in a flat bulk, on which self-averaging sets in as fast as 1 / rows."""
    white = np.random.default_rng(seed).normal(size=(rows + 300, 4 * rows))
    spectrum = np.append([0.4, 0.1], np.full(4 * rows - 2, 0.5 / (4 * rows - 2)))
    x = inverse_feature_map(_NET, white * np.sqrt(spectrum))
    return PowerLawData(x[:rows], white[:rows, 0], x[rows:], white[rows:, 0])


def _misprints_of_6_3(x: Floats, y: Floats) -> float:
    """The printed (6.3) less the corrected one, over L/N."""
    features = feature_map(_NET, x)
    kernel = features @ features.T
    precision = np.linalg.inv(kernel)
    half_cross_term = np.sum(kernel**2 @ (y * (precision @ y)))
    exchanged = np.vdot(kernel**2 * precision, np.outer(y, y) - kernel)
    return float(nonlinear_constant(_NET) / 2 * (half_cross_term + exchanged))
