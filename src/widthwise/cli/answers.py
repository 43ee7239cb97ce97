"""A model's predictions for a table, as a report, a JSON record, a CSV table and a picture."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from widthwise.cli import cautions, output
from widthwise.core.accuracy import Error
from widthwise.core.arrays import root_mean_square
from widthwise.tables.fitting.model import Model
from widthwise.tables.fitting.planning import Plan
from widthwise.tables.fitting.settings import Settings
from widthwise.tables.reading.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_SHOWN, _CLASSES_SHOWN, _COLUMNS_SHOWN = 8, 4, 6


def learn(settings: Settings, training: Table) -> Model:
    """The model of a table."""
    schema = training.schema
    classify = schema.classes is not None
    return Model.of(settings, training.x, training.y, classify=classify, columns=schema.columns)


def answer(model: Model, testing: Table) -> "Answer":
    """Predict a table."""
    return (NumericAnswer if model.classes is None else ClassAnswer)(model, testing)


def network_record(plan: Plan) -> dict[str, Any]:
    """The network's description, by the names of its arguments."""
    names = ("depth", "width", "psi", "eta", "weight_variance", "bias_variance", "output_scale")
    numbers = {name: getattr(plan.net, name) for name in names if hasattr(plan.net, name)}
    return {"activation": "shaped" if "psi" in numbers else str(plan.net.activation)} | numbers


def plan_record(plan: Plan) -> dict[str, Any]:
    """How the network learns, and the network."""
    return {
        "learning": "bayes" if plan.time is None else "training",
        "time": plan.time and _finite(plan.time),
        "network": network_record(plan),
    }


def describe_learning(plan: Plan) -> str:
    return "Bayesian posterior" if plan.time is None else f"gradient flow to time {plan.time:.3g}"


def describe_network(plan: Plan) -> str:
    """The network in a line."""
    record = network_record(plan) | {"width": plan.net.width or "infinite"}
    activation = record.pop("activation")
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

    def __init__(self, model: Model, testing: Table) -> None:
        self.model, self.fit, self.testing = model, model.least_certain, testing
        self.plan = model.predictors[0].plan
        self.names = [column.name for column in testing.schema.targets]
        self.remarks = cautions.about_test_rows(testing, model)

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
        features = (column.name for column in self.testing.schema.features)
        return self._figures() | {
            "line": self.testing.lines,
            "target": self.names[0] if len(self.names) == 1 else self.names,
            "importances": dict(zip(features, self.model.importances.tolist(), strict=True)),
            "training_rows": self.model.observations,
            **plan_record(self.plan),
            "networks": [network_record(each.plan) for each in self.model.predictors],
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
        header, rows = self.table(brief=True)
        for predictor in self.model.predictors:
            print(f"Network   {describe_network(predictor.plan)}")
        print(f"Learning  {describe_learning(self.plan)}, from {self.model.observations:,} rows")
        print(f"Method    {self._describe_method()}")
        print(f"Columns   {self._describe_columns()}")
        print(*self._findings(), "", sep="\n")
        output.print_table(header, rows if all_rows else rows[:_ROWS_SHOWN])
        if not all_rows and len(rows) > _ROWS_SHOWN:
            print(f"and {len(rows) - _ROWS_SHOWN:,} more rows")

    def _describe_columns(self) -> str:
        shares, features = self.model.importances, self.testing.schema.features
        named = [n for n in np.argsort(-shares)[:_COLUMNS_SHOWN] if shares[n] >= 0.01]
        parts = [f"{features[number].name} {shares[number]:.0%}" for number in named]
        if (rest := 1 - shares[named].sum()) >= 0.005 and named:
            parts.append(f"the others {rest:.0%}")
        return ", ".join(parts) or "none stands out"

    def _describe_method(self) -> str:
        fit = self.fit
        if self.model.settings.width is None and fit.method == "infinite":
            return "infinite, which is exact for this network"
        mean, variance = (f"{each:.2g}" if each >= 0 else "unknown" for each in fit.error)
        error = f"error {mean} in the mean (in standard deviations) and {variance} in the variance"
        quotes = repr(fit.considered).splitlines() if len(fit.considered) > 1 else []
        return "\n          ".join([f"{fit.method}, {error}", *quotes])


class NumericAnswer(Answer):
    """Means, standard deviations and 95% intervals."""

    def __init__(self, model: Model, testing: Table) -> None:
        super().__init__(model, testing)
        new, known = model.predict(testing.x), testing.known
        self.mean, self.std, self.scores = new.mean, new.std, {}
        self.lower, self.upper = np.moveaxis(new.quantiles([0.025, 0.975]), -1, 0)
        if known.any():
            y, guess = testing.y[known], [p.plan.warp.scaler.centre[0] for p in model.predictors]
            self.scores = {
                "rmse": root_mean_square(y - self.mean[known], axis=0),
                "coverage": np.mean((self.lower[known] <= y) & (y <= self.upper[known]), axis=0),
            }
            self._guess_error = root_mean_square(y - guess, axis=0)
            self.remarks += cautions.about_coverage(self.scores["coverage"], int(known.sum()))

    def _figures(self) -> dict[str, Any]:
        columns = {"mean": self.mean, "std": self.std, "lower95": self.lower, "upper95": self.upper}
        return columns | self.scores | {"noise": self.model.noise}

    def _by_target(self, *arrays: np.ndarray) -> list[tuple]:
        columns = (np.reshape(array, (-1, len(self.names))).T for array in arrays)
        return list(zip(self.names, *columns, strict=True))

    def _columns(self, *, brief: bool) -> list[tuple[str, np.ndarray]]:
        return [
            (f"{name}_{kind}" if len(self.names) > 1 else kind, values)
            for name, *columns in self._by_target(self.mean, self.std, self.lower, self.upper)
            for kind, values in zip(("mean", "std", "lower95", "upper95"), columns, strict=True)
        ]

    def _findings(self) -> list[str]:
        noises = ", ".join(
            f"{output.format_cell(std)} in {n}"
            for n, (std,) in self._by_target(self.model.noise**0.5)
        )
        lines = [f"Noise     standard deviation {noises}"]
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
        parts = self._by_target(self.mean, self.std, self.testing.y, self.lower, self.upper)
        for ax, (name, mean, std, y, *interval) in zip(axes, parts, strict=True):
            plot_predictions(mean, std, y, interval=np.transpose(interval), name=name, ax=ax)
        return figure


class ClassAnswer(Answer):
    """Labels and their probabilities."""

    def __init__(self, model: Model, testing: Table) -> None:
        super().__init__(model, testing)
        self.classes = np.asarray(model.classes).astype(str).astype(object)
        self.probabilities = model.probabilities(testing.x)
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
