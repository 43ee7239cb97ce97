"""The model file: a ZIP archive of `model.json` and NumPy arrays, which holds no code.

It stores what defines the predictions, and leaves factorisations to be made again. The keys are
the fields of the classes below, so a change to any of those needs a new `VERSION`, and a step in
`read_model` that brings the older ones up to it. docs/estimators.md describes each version.
"""

import dataclasses
import io
import json
import math
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.files import replace_file
from widthwise.networks.activations import Custom, LeakyReLU, Named, as_activation
from widthwise.networks.mlp import MLP, ShapedMLP
from widthwise.tables.fitting.calibration import Calibration
from widthwise.tables.fitting.features import Features
from widthwise.tables.fitting.imputation import Inputs
from widthwise.tables.fitting.intervals import Spread
from widthwise.tables.fitting.model import Model, Predictor
from widthwise.tables.fitting.planning import Plan
from widthwise.tables.fitting.settings import Settings
from widthwise.tables.fitting.standardising import Scaler
from widthwise.tables.fitting.warp import Warp
from widthwise.tables.reading.columns import Column, Schema
from widthwise.tables.reading.dates import Date
from widthwise.tables.reading.levels import Category
from widthwise.tables.reading.numbers import Number

FORMAT = "widthwise model"
VERSION: int = 1
_INDEX = "model.json"
_READINGS = {"number": Number, "date": Date, "category": Category}


class Saved(NamedTuple):
    """A model, and how to read rows for it.

    Attributes:
        given_columns: The columns that an estimator was given, in order; None for the command.
        named: Whether their names are the user's own.
    """

    model: Model
    schema: Schema
    given_columns: tuple[str, ...] | None = None
    named: bool = True


def write_model(path: Path, saved: Saved) -> None:
    """The same model gives the same bytes."""
    model, members = saved.model, dict[str, bytes]()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            members[name := f"{len(members)}.npy"] = buffer.getvalue()
            return {"array": name}
        if isinstance(value, MLP):
            return plain(_network_record(value))
        if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
            return plain(value._asdict() if hasattr(value, "_asdict") else vars(value))
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple | range):
            return [plain(each) for each in value]
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, str | int | float | None):
            raise InvalidInput(f"A model file holds text and numbers, and cannot hold {value!r}.")
        return {"float": str(value)} if value in (math.inf, -math.inf) else value

    classes = model.classes
    record = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": metadata.version("widthwise"),
        "schema": saved.schema,
        "given_columns": saved.given_columns,
        "named": saved.named,
        "settings": vars(model.settings) | {"activation": _activation(model.settings.activation)},
        "inputs": model.inputs,
        "columns": model.columns,
        "observations": model.observations,
        "output_shape": model.output_shape,
        "classes": classes.tolist() if classes is not None and classes.dtype == object else classes,
        "predictors": [{"plan": each.plan, "link": each.link} for each in model.predictors],
    }
    index = json.dumps(plain(record), indent=1, allow_nan=False).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in {_INDEX: index, **members}.items():
            archive.writestr(zipfile.ZipInfo(name), member)
    replace_file(path, content.getvalue())


def read_model(path: Path) -> Saved:
    """Open a file of this or any earlier version, and let its networks learn."""
    foreign = InvalidInput(f"{path.name} is not a widthwise model file.")
    try:
        content = path.open("rb")
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    with content:
        # The first member's name stands at a fixed place, even in a file that was cut short.
        start = content.read(30 + len(_INDEX))
        ours = start.startswith(b"PK") and _INDEX.encode().startswith(start[30:])
        try:
            with zipfile.ZipFile(content) as archive:
                head = json.loads(archive.read(_INDEX))
                if ours := isinstance(head, dict) and head.get("format") == FORMAT:
                    saved = _saved(archive) if head["version"] in range(1, VERSION + 1) else None
                    newer = head["version"] > VERSION
        except OutOfRange:
            raise
        except Exception as error:  # whatever a damaged archive or index makes its readers raise
            damaged = InvalidInput(f"{path.name} is cut short or damaged: save the model again.")
            raise (damaged if ours else foreign) from error
    if ours and newer:
        raise InvalidInput(
            f"{path.name} has version {head['version']} of the model format, and this release "
            f"reads up to version {VERSION}: upgrade widthwise."
        )
    if not (ours and saved):
        raise foreign
    saved.model.learn()
    return saved


def _saved(archive: zipfile.ZipFile) -> Saved:
    def restored(record: dict[str, Any]) -> Any:
        if record.keys() == {"array"}:
            array = np.load(io.BytesIO(archive.read(record["array"])), allow_pickle=False)
            return array.astype(array.dtype.newbyteorder("="))
        if record.keys() == {"float"}:
            return float(record["float"])
        if record.keys() == {"slope"}:
            return LeakyReLU(record["slope"])
        return {key: tuple(each) if type(each) is list else each for key, each in record.items()}

    record = json.loads(archive.read(_INDEX), object_hook=restored)
    settings, classes = Settings(**record["settings"]), record["classes"]
    inputs = Inputs(**_with(record["inputs"], scaler=Scaler))
    link = Spread if classes is None else Calibration
    predictors = tuple(
        Predictor(settings, inputs, _plan(each["plan"]), link(**each["link"]))
        for each in record["predictors"]
    )
    classes = np.array(classes, object) if isinstance(classes, tuple) else classes
    rest = (record[name] for name in ("columns", "observations", "output_shape"))
    model = Model(settings, inputs, predictors, classes, *rest)
    columns = {key: tuple(map(_column, record["schema"][key])) for key in ("features", "targets")}
    schema = Schema(**record["schema"] | columns)

    sizes = {len(part) for each in predictors for part in each.plan.rows(inputs)}
    if len(sizes) != 1 or not np.array_equal(schema.columns, model.columns):
        raise ValueError("Its parts do not belong together.")
    return Saved(model, schema, record["given_columns"], record["named"])


def _plan(record: dict[str, Any]) -> Plan:
    def warp(**fields: Any) -> Warp:
        return Warp(**_with(fields, scaler=Scaler))

    net = ShapedMLP if "psi" in record["net"] else MLP
    return Plan(**_with(record, net=net, features=Features, warp=warp))


def _column(record: dict[str, Any]) -> Column:
    return Column(**_with(record, reading=_READINGS[record["reading"]["kind"]]))


def _with(record: dict[str, Any], **kinds: Any) -> dict[str, Any]:
    """`record`, with the named entries made into objects."""
    return record | {name: kind(**record[name]) for name, kind in kinds.items()}


def _network_record(net: MLP) -> dict[str, Any]:
    """Every argument, so that a later change of a default changes no stored network."""
    record = {name: getattr(net, name) for name in ("depth", "width", "output_scale")}
    if isinstance(net, ShapedMLP):
        return record | {"psi": net.psi, "eta": net.eta}
    variances = {"weight_variance": net.weight_variance, "bias_variance": net.bias_variance}
    return record | variances | {"activation": _activation(net.activation)}


def _activation(activation: Any) -> str | LeakyReLU | None:
    if isinstance(activation, str | None):
        return activation
    if isinstance(phi := as_activation(activation), Custom):
        raise InvalidInput(
            "A model file holds no code, so it cannot hold your own activation: "
            "use a built-in one by its name."
        )
    return phi.name if isinstance(phi, Named) else phi  # type: ignore[return-value]
