"""Gather the site's pages: these, the README, the changelog and the API reference."""

import ast
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parent.parent
PAGES = ROOT / "build" / "pages"
SUBMODULES = ("layers", "torch", "sklearn", "simulate", "traceable", "plots", "studies")
SEVERAL_NAMES = re.compile(r"^ +\w+(, \w+)+:", re.MULTILINE)
# Results that no public function names as its return type.
FURTHER_RESULTS = (
    "core.accuracy.Error",
    "core.quotes.Considered",
    "core.quotes.Quote",
    "studies.advice.sweep.Candidate",
    "studies.single_verification.SingleVerification",
    "studies.verification.Gap",
    "studies.verification.Verification",
    "training.single.fit.SingleFit",
)


class Literally(griffe.Extension):
    """Keep Griffe from reading a type into the axes of `Annotated`, or into "mean, std: ..."."""

    def on_module_node(self, *, node: ast.AST, **_: Any) -> None:
        for each in ast.walk(node):
            match each:
                case ast.Subscript(ast.Name("Annotated"), ast.Tuple([_, ast.Constant() as axes])):
                    axes.value = repr(axes.value)
                case ast.Expr(ast.Constant(str()) as docstring):
                    docstring.value = SEVERAL_NAMES.sub(unbroken, docstring.value)


def unbroken(names: re.Match[str]) -> str:
    return names[0].replace(", ", ",\N{NO-BREAK SPACE}")


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    for name, source in ("index.md", "README.md"), ("changelog.md", "CHANGELOG.md"):
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        (PAGES / name).write_text(text.replace("](CHANGELOG.md", "](changelog.md"), "utf-8")
    with (PAGES / "api.md").open("a", encoding="utf-8") as page:
        page.writelines(f"\n{block}\n" for block in reference())


def reference() -> Iterator[str]:
    """A mkdocstrings entry for each public name, and then for each result that those return."""
    package = griffe.load("widthwise", search_paths=[ROOT / "src"])
    results, shown = {f"widthwise.{path}" for path in FURTHER_RESULTS}, set()
    for module in package, *(package[name] for name in SUBMODULES):
        prefix = module.path.replace("widthwise", "ww")
        yield f"## `{prefix}`"
        if module is not package:
            yield entry(module, members=False, show_root_heading=False, show_root_toc_entry=False)
        for name, member in public_members(module):
            if member.canonical_path not in shown:  # `ww.save` is in `ww.sklearn` too
                shown.add(member.canonical_path)
                yield entry(member, heading=f"{prefix}.{name}")
            if member.is_function and isinstance(member.returns, griffe.ExprName):
                results.add(member.returns.canonical_path)
    yield "## Other results"
    for path in sorted(results - shown, key=lambda path: path.rpartition(".")[2]):
        if path.startswith("widthwise."):
            result = package[path.removeprefix("widthwise.")]
            yield entry(result, heading=result.name)


def public_members(module: griffe.Module) -> Iterator[tuple[str, Any]]:
    """Those of `__all__` or of a lazy package's stub; failing both, what the module defines."""
    stub = module.filepath.with_suffix(".pyi")
    if stub.exists():
        imports = [n for n in ast.parse(stub.read_text()).body if isinstance(n, ast.ImportFrom)]
        paths = {each.names[0].name: f"{each.module}." for each in imports if each.module}
    else:
        own = [name for name, member in module.members.items() if not member.is_alias]
        paths = dict.fromkeys(module.exports or own, "")
    for name in sorted(paths, key=str.lower):
        if not name.startswith("_") and not (member := module[paths[name] + name]).is_attribute:
            yield name, member


def entry(member: Any, **options: object) -> str:
    bases = {each.name for each in (member, *member.mro())} if member.is_class else set()
    if "Layer" in bases:  # its arguments are all that users need
        options["members"] = False
    if "Fit" in bases:  # users never construct one
        options["merge_init_into_class"] = False
    lines = (f"      {name}: {value}" for name, value in options.items())
    head = f"::: {member.canonical_path}\n    options:\n      toc_label: {member.name}"
    return "\n".join([head, *lines])


if __name__ == "__main__":
    main()
