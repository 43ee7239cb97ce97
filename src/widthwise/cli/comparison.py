"""A verification on a table, as a report, a JSON record and a picture."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

from widthwise.cli import output
from widthwise.cli.answers import describe_learning, describe_network, plan_record
from widthwise.core.arrays import Floats
from widthwise.core.results import Prediction
from widthwise.networks.algorithms import GradientFlow
from widthwise.routes.route import BUDGET
from widthwise.studies.verification import least_work, verify
from widthwise.tables.fitting.calibration import class_targets
from widthwise.tables.fitting.copies import observe
from widthwise.tables.fitting.imputation import Inputs
from widthwise.tables.fitting.planning import make_plan
from widthwise.tables.fitting.settings import Settings
from widthwise.tables.reading.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A table is halved until real networks can check it in this many core-seconds: half a minute.
_MOST_WORK, _FEWEST_ROWS, _MOST_ROWS = 60.0, 6, 4000
_TEST_ROWS = 16
_ROWS_SHOWN = 6


def numeric_targets(table: Table) -> Floats:
    """The targets, or the indicators of their classes."""
    if table.schema.classes is None:
        return table.y
    classes, numbers = np.unique(table.y, return_inverse=True)
    return class_targets(numbers, len(classes))


class Comparison:
    """Checks a network on a table, or on as large a sample of it as real networks can afford."""

    def __init__(
        self,
        settings: Settings,
        training: Table,
        testing: Table,
        rows: int | None,
        samples: int | None,
        executor: Executor | None,
    ) -> None:
        rng = np.random.default_rng(settings.seed)
        order, targets = rng.permutation(len(training.x)), numeric_targets(training)
        self.testing = testing.take(np.sort(rng.permutation(len(testing.x))[:_TEST_ROWS]))
        classes = training.schema.classes is not None
        affordable = min(rows or _MOST_ROWS, len(order))
        for _ in range(2):  # a sample's own plan may differ a little from the table's
            sample = order[:affordable]
            seen = observe(training.x[sample], targets[sample], classes=classes, whole=True)
            inputs = Inputs.of(seen.x)
            # Without a warp, the networks' means and variances are the targets' own.
            plan = make_plan(
                settings, inputs, training.schema.columns, seen, classes=classes, may_warp=False
            )[0]
            learning: dict[str, Any] = {"noise": plan.noise, "algorithm": None}
            if plan.time is not None:
                learning = {"noise": None, "algorithm": GradientFlow(plan.time)}
            problem = net, x, y = plan.net, *plan.repeated_rows(inputs)
            while rows is None and affordable >= 2 * _FEWEST_ROWS:
                if least_work(net, x[:affordable], y[:affordable], **learning) <= _MOST_WORK:
                    break
                affordable //= 2
            if affordable == len(sample):
                break
        self.plan, self.rows, z = plan, len(sample), inputs.standardised(self.testing.x)
        self.result = verify(
            *problem,
            plan.features.apply(inputs.filled(z), np.isnan(z)),
            **learning,
            method=settings.method,
            tolerance=settings.tolerance,
            budget=BUDGET if settings.budget is None else settings.budget,
            samples=samples,
            seed=settings.seed,
            executor=executor,
        )
        used = f"a sample of {self.rows:,} of" if self.rows < len(order) else "all"
        self.remarks = [
            f"Learned from {used} {len(order):,} rows (see --rows), and compared at "
            f"{len(self.testing.x)} held-out rows."
        ]

    def record(self) -> dict[str, Any]:
        """Everything, for `--json`."""
        result = self.result
        columns = {"finite": None} | {
            name: self._in_target_units(prediction)
            | {"method": prediction.method, "seconds": result.seconds[name]}
            | ({} if name == "real" else {"gap": result.gap(name)._asdict()})
            for name, prediction in (result.theories | {"real": result.real}).items()
        }
        return columns | {
            "verdict": result.verdict(),
            "line": self.testing.lines,
            "training_rows": self.rows,
            "samples": result.samples,
            **plan_record(self.plan),
            "expansion_parameter": result.finite and result.finite.expansion_parameter,
            "error": result.finite and result.finite.error._asdict(),
        }

    def report(self) -> None:
        """Print the first rows' predictions, each theory's distance, and the verdict."""
        result = self.result
        print(f"Network   {describe_network(self.plan)}")
        print(f"Learning  {describe_learning(self.plan)}, from {self.rows:,} rows")
        if finite := result.finite:
            stated = "{:.1%} in the mean and {:.1%} in the variance".format(*finite.error)
            print(f"Method    {finite.method}, which states errors of {stated}")
        names = {name: f"{name} width" for name in result.theories} | {"real": "real networks"}
        columns = [self._cells(name) for name in names]
        print("\nThe first output at some held-out rows, as mean ± standard deviation:")
        lines = self.testing.lines[:_ROWS_SHOWN].tolist()
        output.print_table(["line", *names.values()], zip(lines, *columns, strict=True))
        print(f"\nDistance from {result.samples:,} real networks, as root mean squares:")
        header = ["", "mean, in se", "variance, in se", "mean, in std", "variance", "seconds"]
        table = [[names["real"], *[None] * 4, round(result.seconds["real"], 2)]]
        for name in reversed(result.theories):
            gap = result.gap(name)
            errors = round(gap.mean_in_se, 1), round(gap.variance_in_se, 1)
            shares = f"{gap.mean:.1%}", f"{gap.variance:.1%}"
            table.insert(0, [names[name], *errors, *shares, round(result.seconds[name], 2)])
        output.print_table(header, table)
        print(f"\n{result.verdict()}")

    def picture(self) -> "Figure":
        from widthwise.plots.canvas import new_figure
        from widthwise.plots.verification import plot_verification

        figure, axes = new_figure(2)
        for moment, ax in zip(("mean", "variance"), axes, strict=True):
            plot_verification(self.result, moment, ax=ax)
        return figure

    def _in_target_units(self, prediction: Prediction) -> dict[str, Any]:
        targets = self.plan.warp.scaler
        arrays = {
            "mean": targets.undo(prediction.mean),
            "mean_se": targets.scale * prediction.mean_se,
            "variance": targets.scale**2 * prediction.variance,
            "variance_se": targets.scale**2 * prediction.variance_se,
        }
        return {name: a[:, 0] if a.shape[1] == 1 else a for name, a in arrays.items()}

    def _cells(self, name: str) -> list[str]:
        """The first output's prediction at the first rows."""
        targets, prediction = self.plan.warp.scaler, getattr(self.result, name)
        means, stds = targets.undo(prediction.mean), targets.scale * prediction.std
        pairs = zip(means[:_ROWS_SHOWN, 0], stds[:_ROWS_SHOWN, 0], strict=True)
        return [" ± ".join(map(output.format_cell, pair)) for pair in pairs]
