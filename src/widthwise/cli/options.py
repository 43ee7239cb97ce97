"""The options that mean the same in every command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Train = Annotated[Path, Argument(metavar="TRAIN.csv", help="The table to learn from.")]
TARGET = Option(metavar="COL", help="The column to predict; repeat it for several.")
Target = Annotated[list[str], TARGET]
Ignore = Annotated[
    list[str] | None, Option(metavar="COL", help="A column to leave out; may be repeated.")
]
Classify = Annotated[bool, Option("--classify", help="Take a numeric target as class labels.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The text encoding of the files.")]
Decimal = Annotated[
    Literal["point", "comma"] | None, Option(help="The decimal mark, where a file is ambiguous.")
]
Dates = Annotated[
    Literal["day-first", "month-first", "year-first"] | None,
    Option(help="The order in dates like 01/02/2024."),
]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help="A cell that stands for no value, in any column or as COL=TEXT; may be repeated.",
    ),
]
Categorical = Annotated[
    list[str] | None,
    Option(metavar="COL", help="A column whose cells are levels; may be repeated."),
]

Depth = Annotated[int | None, Option(help="Hidden layers.  [default: 2; shaped: 16]")]
Width = Annotated[int | None, Option(help="Neurons in each hidden layer.  [default: infinite]")]
Activation = Annotated[
    str | None,
    Option(
        metavar="NAME",
        parser=str.lower,
        help="relu, gelu, silu, elu, tanh, erf or another usual name; or shaped.  [default: erf]",
    ),
]
Psi = Annotated[float | None, Option(help="A shaped network's cubic term.  [default: -0.5]")]
Eta = Annotated[float | None, Option(help="A shaped network's excess variance.  [default: 0]")]

Learning = Annotated[
    Literal["bayes", "training"], Option(help="The Bayesian posterior, or the trained ensemble.")
]
Method = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, resummed, first-order, large-depth, guided, simulated or infinite.",
    ),
]
Tolerance = Annotated[
    float | None, Option(help="The error wanted, against real networks.  [default: 0.1]")
]
Budget = Annotated[
    float | None, Option(help="The core-seconds that real networks may take.  [default: 60]")
]
Noise = Annotated[
    float | None, Option(help="Noise variance, in squared target units.  [default: by evidence]")
]
Time = Annotated[float | None, Option(help="Training time.  [default: by cross-validation]")]
Seed = Annotated[int, Option(min=0, help="Seeds the held-out rows and all sampling.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]

Json = Annotated[bool, Option("--json", help="Print one JSON object instead of a report.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Save a picture: .png, .svg or .pdf.")]
