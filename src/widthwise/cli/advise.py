"""`widthwise advise`: which depth, width and activation a table prefers, and why."""

import math
import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from widthwise.cli import options, output

if TYPE_CHECKING:
    from widthwise.studies.advice.report import Advice
    from widthwise.tables.reading.columns import Instructions


def advise(
    train: options.Train,
    target: options.Target,
    rows: Annotated[int, Option(min=2, help="A longer table is sampled down to this.")] = 1000,
    budget: options.Budget = None,
    scheduler: options.Scheduler = None,
    plot: options.Plot = None,
    json: options.Json = False,
    depth: options.Depth = None,
    width: Annotated[int, Option(help="Your network's width.")] = 1024,
    activation: options.Activation = None,
    psi: options.Psi = None,
    eta: options.Eta = None,
    noise: options.Noise = None,
    seed: options.Seed = 0,
    ignore: options.Ignore = None,
    classify: options.Classify = False,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    missing: options.Missing = None,
    categorical: options.Categorical = None,
) -> None:
    """Rank depths, widths and activations for a table, and judge your network among them."""
    from widthwise.core.executors import dask_executor
    from widthwise.tables.reading.columns import Instructions
    from widthwise.tables.reading.table import read_training_table

    output.check_destinations(picture=plot, inputs=(train,))
    given = Instructions(
        target, ignore or (), classify, encoding, decimal, dates, missing or (), categorical or ()
    )
    table = read_training_table(train, given)

    with dask_executor(scheduler) as executor:
        from widthwise.cli.comparison import numeric_targets
        from widthwise.routes.route import BUDGET
        from widthwise.studies.advice import report as study
        from widthwise.studies.advice.narrow import NARROW, try_narrow
        from widthwise.tables.fitting.settings import Settings
        from widthwise.tables.fitting.standardising import standardise

        net = Settings("bayes", depth, width, activation, psi, eta, noise=noise).network()
        shared_scale = noise is not None or table.schema.classes is not None
        data = standardise(table.x, numeric_targets(table), shared_scale=shared_scale)
        unit = float(data.targets.scale[0]) or 1.0
        budget = BUDGET if budget is None else budget
        advice = study.advise(
            net,
            data.x,
            data.y,
            noise=noise and noise / unit**2,
            rows=rows,
            budget=budget,
            seed=seed,
            executor=executor,
        )
    output.remark(*table.remarks)
    narrow = try_narrow(
        table.x,
        table.y,
        classify=table.schema.classes is not None,
        columns=table.schema.columns,
        noise=noise,
        rows=rows,
        budget=budget / 2 / len(target),
        seed=seed,
    )
    command = _command(train, given, **(NARROW if narrow.is_better else {}), noise=noise)
    if advice.sampled_from:
        output.remark(f"Used a sample of {advice.rows:,} of {len(data.x):,} rows (see --rows).")
    if plot:
        from widthwise.plots.advice import plot_advice
        from widthwise.plots.canvas import new_figure

        figure, (ax,) = new_figure()
        plot_advice(advice, ax=ax)
        output.write_picture(plot, figure)
    if json:
        figures = {name: getattr(narrow, name) for name in ("gain", "error")}
        trial = {"width": narrow.width, "better": narrow.is_better, "sentence": narrow.sentence()}
        trial |= dict.fromkeys(figures) if narrow.obstacle else figures
        output.print_json(_record(advice, unit) | {"narrow": trial, "command": command})
    else:
        verdict = textwrap.fill(f"{narrow.sentence()} To predict:", 100)
        print(advice, verdict, f"    {command}", sep="\n\n")


def _command(train: Path, given: "Instructions", **choices: Any) -> str:
    """The call of `predict` that reads the table in the same way."""
    words = ["widthwise", "predict", f"./{train}" if str(train).startswith("-") else str(train)]
    for name, value in (given._asdict() | choices).items():
        option = f"--{name.replace('targets', 'target')}"
        if value is True:
            words.append(option)
        elif value and value != given._field_defaults.get(name):
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [option, str(each)]
    return shlex.join(words)


def _record(advice: "Advice", unit: float) -> dict[str, Any]:
    """The noise is in the first target's squared units; the evidence is of standardised data."""
    ties, fit = advice.ties, advice.spectrum.power_law
    ranking = [
        {
            "activation": c.activation,
            "depth": c.net.depth,
            "width": c.net.width,
            "bias_variance": c.net.bias_variance,
            "output_scale": c.net.output_scale,
            "noise": c.noise * unit**2,
            "log_evidence": c.log_evidence,
            "log_evidence_se": c.error,
            "expansion_parameter": size if math.isfinite(size := c.expansion_parameter) else None,
            "trusted": bool(c.trusted),
            "guided": c.guided,
            "tied": c in ties,
        }
        for c in advice.ranking
    ]
    names = "rows", "sampled_from", "depth_helps", "critical", "effective_depth", "aspect_ratio"
    return {
        "best": ranking[advice.ranking.index(advice.best)],
        "yours": ranking[advice.ranking.index(advice.yours)],
        "ranking": ranking,
        **{name: getattr(advice, name) for name in (*names, "optimal_aspect_ratio")},
        "criterion": advice.spectrum.criterion,
        "power_law": fit and fit._asdict(),
        "sentences": advice.sentences(),
    }
