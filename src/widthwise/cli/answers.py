"""A model's predictions for a table, as a report, a JSON record, a CSV table and a picture."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from widthwise.cli import cautions, output
from widthwise.core.accuracy import Error
from widthwise.core.arrays import root_mean_square
from widthwise.tables.fitting.model import Classification, Regression
from widthwise.tables.fitting.planning import Plan, Settings
from widthwise.tables.fitting.scores import Z95, regression_scores
from widthwise.tables.reading.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_SHOWN, _CLASSES_SHOWN = 8, 4


def answer(settings: Settings, training: Table, testing: Table) -> "Answer":
    """Learn from one table and predict the other."""
    if training.schema.classes is None:
        return NumericAnswer(Regression(settings, training.x, training.y), training, testing)
    return ClassAnswer(Classification(settings, training.x, training.y), training, testing)


def network_record(plan: Plan) -> dict[str, Any]:
    """The network's description, by the names of its arguments."""
    names = ("depth", "width", "psi", "eta", "weight_variance", "bias_variance", "output_scale")
    numbers = {name: getattr(plan.net, name) for name in names if hasattr(plan.net, name)}
    return {"activation": getattr(plan.net, "activation", "shaped")} | numbers


def describe_network(plan: Plan) -> str:
    """The network in a line."""
    record = network_record(plan) | {"width": plan.net.width or "infinite"}
    activation, _ = record.pop("activation"), record.pop("weight_variance")
    parts = [f"{name.replace('_', ' ')} {output.format_cell(v)}" for name, v in record.items()]
    return ", ".join([str(activation), *parts])


def _finite(value: float) -> float | None:
    """JSON has neither NaN nor infinity."""
    return float(value) if np.isfinite(value) else None


def _error_record(error: Error) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in error._asdict().items()}


def _distinct(names: list[str], reserved: list[str]) -> list[str]:
    """The names, with "input_" before any that is reserved, in any letter case."""
    clashing = {name.casefold() for name in reserved}
    taken, renamed = clashing | {name.casefold() for name in names}, []
    for name in names:
        if name.casefold() in clashing:
            while name.casefold() in taken:
                name = f"input_{name}"
            taken.add(name.casefold())
        renamed.append(name)
    return renamed


class Answer(ABC):
    """What regression and classification share."""

    def __init__(self, model: Regression | Classification, training: Table, testing: Table) -> None:
        self.plan, self.fit, self.testing = model.plan, model.fit, testing
        self.names = [column.name for column in testing.schema.targets]
        self.remarks = cautions.about_inputs(training, testing)
        if copies := len(training.x) - len(self.plan.data.x):
            self.remarks.append(f"Counted copies of a training row once: {copies:,} left out.")

    @abstractmethod
    def _figures(self) -> dict[str, Any]:
        """Predictions and scores, for JSON."""

    @abstractmethod
    def _columns(self, *, brief: bool) -> list[tuple[str, np.ndarray]]:
        """The predictions as named columns; if `brief`, no more than a report can show."""

    @abstractmethod
    def _findings(self) -> list[str]:
        """Lines of the report that say how well it did."""

    @abstractmethod
    def picture(self) -> "Figure":
        """The predictions beside the targets, where those are known."""

    def record(self) -> dict[str, Any]:
        """Everything, for `--json`."""
        stop = self.plan.stop
        return self._figures() | {
            "line": self.testing.lines,
            "target": self.names[0] if len(self.names) == 1 else self.names,
            "training_rows": len(self.plan.data.x),
            "learning": self.plan.settings.learning,
            "time": stop and _finite(stop.time),
            "network": network_record(self.plan),
            "method": self.fit.method,
            "expansion_parameter": _finite(self.fit.expansion_parameter),
            "error": _error_record(self.fit.error),
            "considered": [
                {
                    "method": method,
                    "work": _finite(work),
                    "error": _error_record(error),
                    "note": note,
                }
                for method, work, error, _, note in self.fit.considered
            ],
        }

    def table(self, *, brief: bool = False) -> tuple[list[str], list[tuple]]:
        """A header and rows: each row's line, its identifiers, any target and the predictions."""
        table, ours = self.testing, self._columns(brief=brief)
        theirs = list(table.identifiers.items())
        if table.known.any():
            targets = table.y.reshape(len(table.y), -1).astype(object)
            targets[~table.known] = None
            theirs += zip(self.names, targets.T, strict=True)
        names = _distinct([name for name, _ in theirs], ["line", *(name for name, _ in ours)])
        header = ["line", *names, *(name for name, _ in ours)]
        columns = [table.lines, *(values for _, values in theirs + ours)]
        return header, list(zip(*(column.tolist() for column in columns), strict=True))

    def report(self, *, all_rows: bool = False) -> None:
        """Print what was chosen, how well it did, and the first predictions or all of them."""
        stop = self.plan.stop
        learning = f"gradient flow to time {stop.time:.3g}" if stop else "Bayesian posterior"
        header, rows = self.table(brief=True)
        print(f"Network   {describe_network(self.plan)}")
        print(f"Learning  {learning}, from {len(self.plan.data.x):,} rows")
        print(f"Method    {self._describe_method()}")
        print(*self._findings(), "", sep="\n")
        output.print_table(header, rows if all_rows else rows[:_ROWS_SHOWN])
        if not all_rows and len(rows) > _ROWS_SHOWN:
            print(f"and {len(rows) - _ROWS_SHOWN:,} more rows")

    def _describe_method(self) -> str:
        fit = self.fit
        if self.plan.net.width is None and fit.method == "infinite":
            return "infinite, which is exact for this network"
        mean, variance = (f"{each:.2g}" if each >= 0 else "unknown" for each in fit.error)
        error = f"error {mean} in the mean (in standard deviations) and {variance} in the variance"
        quotes = repr(fit.considered).splitlines() if len(fit.considered) > 1 else []
        return "\n          ".join([f"{fit.method}, {error}", *quotes])


class NumericAnswer(Answer):
    """Means and standard deviations."""

    def __init__(self, model: Regression, training: Table, testing: Table) -> None:
        super().__init__(model, training, testing)
        self.noise, known = model.noise, testing.known
        self.mean, self.std = model.predict(testing.x)
        self.scores = {}
        if known.any():
            self.scores = regression_scores(testing.y[known], self.mean[known], self.std[known])
            self._guess_error = root_mean_square(testing.y[known] - training.y.mean(axis=0), axis=0)
            self.remarks += cautions.about_coverage(self.scores["coverage"], int(known.sum()))
        self.remarks += cautions.about_targets(training, self.noise)
        for name, seen, asked in self._by_target(training.y, testing.y):
            self.remarks += cautions.about_codes(name, seen, asked, testing.lines)

    def _figures(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std, **self.scores, "noise": self.noise}

    def _by_target(self, *arrays: np.ndarray) -> list[tuple]:
        columns = (np.reshape(array, (-1, len(self.names))).T for array in arrays)
        return list(zip(self.names, *columns, strict=True))

    def _columns(self, *, brief: bool) -> list[tuple[str, np.ndarray]]:
        return [
            (f"{name}_{kind}" if len(self.names) > 1 else kind, values)
            for name, mean, std in self._by_target(self.mean, self.std)
            for kind, values in zip(
                ("mean", "std", "lower95", "upper95"),
                (mean, std, mean - Z95 * std, mean + Z95 * std),
                strict=True,
            )
        ]

    def _findings(self) -> list[str]:
        kind = "cross-validated error" if self.plan.stop else "standard deviation"
        noises = ", ".join(f"{std:.3g} in {n}" for n, (std,) in self._by_target(self.noise**0.5))
        lines = [f"Noise     {kind} {noises}"]
        if self.scores:
            figures = self.scores["rmse"], self._guess_error, self.scores["coverage"]
            lines += [
                f"Score     {name}: RMSE {output.format_cell(rmse)} "
                f"({output.format_cell(guess)} for the training mean); 95% intervals cover "
                f"{coverage:.0%} of {self.testing.known.sum():,} test rows"
                for name, (rmse,), (guess,), (coverage,) in self._by_target(*figures)
            ]
        return lines

    def picture(self) -> "Figure":
        from widthwise.plots.canvas import new_figure
        from widthwise.plots.predictions import plot_predictions

        figure, axes = new_figure(len(self.names))
        parts = self._by_target(self.mean, self.std, self.testing.y)
        for ax, (name, mean, std, y) in zip(axes, parts, strict=True):
            plot_predictions(mean, std, y, name=name, ax=ax)
        return figure


class ClassAnswer(Answer):
    """Labels and their probabilities."""

    def __init__(self, model: Classification, training: Table, testing: Table) -> None:
        super().__init__(model, training, testing)
        self.classes, self.probabilities = model.classes, model.probabilities(testing.x)
        self.labels = self.classes[self.probabilities.argmax(axis=1)]
        self._right = (self.labels == testing.y)[testing.known]

    def _figures(self) -> dict[str, Any]:
        return {
            "label": self.labels,
            "probability": self.probabilities.max(axis=1),
            **({"accuracy": self._right.mean()} if self._right.size else {}),
            "classes": self.classes,
            "probabilities": self.probabilities,
        }

    def _columns(self, *, brief: bool) -> list[tuple[str, np.ndarray]]:
        each = zip((f"p({name})" for name in self.classes), self.probabilities.T, strict=True)
        best = [("label", self.labels), ("probability", self.probabilities.max(axis=1))]
        return best if brief and len(self.classes) > _CLASSES_SHOWN else [*best, *each]

    def _findings(self) -> list[str]:
        if not self._right.size:
            return []
        accuracy, rows = self._right.mean(), self._right.size
        return [f"Score     {self.names[0]}: accuracy {accuracy:.1%} on {rows:,} test rows"]

    def picture(self) -> "Figure":
        from widthwise.plots.canvas import new_figure
        from widthwise.plots.predictions import plot_probabilities

        figure, (ax,) = new_figure()
        plot_probabilities(self.probabilities, self.classes, self.testing.y, ax=ax)
        return figure
