"""`widthwise reproduce`: the papers' figures and tables, recomputed."""

import dataclasses
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from widthwise.cli import options, output
from widthwise.core.errors import InvalidInput

if TYPE_CHECKING:
    from widthwise.studies.findings import Findings, Reproduction

_ALL = "all"


def reproduce(
    name: Annotated[
        str | None,
        Argument(metavar="[NAME]", help=f'What to recompute, or "{_ALL}". Left out, lists them.'),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save each picture there, as NAME.png.")
    ] = None,
    json: options.Json = False,
    seed: options.Seed = 0,
) -> None:
    """Recompute the papers' figures and tables, and judge their claims."""
    from widthwise.core.checks import as_choice
    from widthwise.studies.registry import catalogue

    entries = catalogue()
    if name not in (None, _ALL):
        entries = {name: entries[as_choice(name, "reproduction", [*entries, _ALL])]}
    if name is None and out is None:
        records = [_heading(entry) for entry in entries.values()]
        if not json:
            output.print_table(list(records[0]), [list(record.values()) for record in records])
    else:
        pictures = _destinations(out, list(entries)) if out else {}
        records = [_run(entry, seed, pictures.get(entry.name), json) for entry in entries.values()]
    if json:
        output.print_json({"reproductions": records})


def _heading(entry: "Reproduction") -> dict[str, Any]:
    return {"name": entry.name, "title": entry.title, "source": entry.source}


def _destinations(folder: Path, names: list[str]) -> dict[str, Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"Cannot make the folder {folder}: {error.strerror}.") from error
    pictures = {name: folder / f"{name}.png" for name in names}
    for picture in pictures.values():
        output.check_destinations(picture=picture)
    return pictures


def _run(entry: "Reproduction", seed: int, picture: Path | None, json: bool) -> dict[str, Any]:
    from widthwise import plots, studies

    output.remark(f"Recomputing {entry.name}.")
    findings = studies.reproduce(entry.name, seed=seed)
    if not json:
        _report(entry, findings)
    if picture:
        output.write_picture(picture, plots.plot_findings(findings))
    claims = [dataclasses.asdict(claim) | {"verdict": claim.verdict} for claim in findings.claims]
    return _heading(entry) | {"claims": claims, "picture": picture and str(picture)}


def _report(entry: "Reproduction", findings: "Findings") -> None:
    print(f"{entry.name}: {entry.title} ({entry.source})\n")
    for claim in findings.claims:
        for margin, text in (
            (f"  {claim.verdict:<9}claim:    ", claim.statement),
            (f"  {'':<9}measured: ", claim.measured),
        ):
            print(textwrap.fill(text, 100, initial_indent=margin, subsequent_indent=" " * 21))
    print(flush=True)
