from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command, shared
from xpubuild.config import recipes as shipped

Row = dict[str, str | list[str]]


@command(*shared("json"))
def recipes(arguments: Arguments) -> None:
    """List distros, releases, toolchains and GPUs."""
    arguments.own_options()
    tables = {"distros": _distros(), "releases": _releases(), "toolchains": _toolchains(), "gpus": _gpus()}
    if output.wants_json():
        output.document(tables)
        return
    for title, rows in tables.items():
        _show_table(title, rows)


def _distros() -> list[Row]:
    return [
        {"name": distro.name, "title": distro.title, "toolchain": distro.toolchain, "streams": list(distro.streams)}
        for distro in shipped.all_distros()
    ]


def _releases() -> list[Row]:
    rows: list[Row] = []
    for release in map(shipped.release, shipped.versions()):
        rows.append({"name": release.version, "toolchain": release.toolchain, "python": release.python})
    for name in shipped.overlays():
        rows.append({"name": name, "toolchain": "any release's", "python": ""})
    return rows


def _toolchains() -> list[Row]:
    rows: list[Row] = []
    for name in shipped.names("toolchains"):
        recipe = shipped.toolchain(name)
        rows.append({"name": name, "product": recipe.name, "version": recipe.version, "conda": recipe.conda})
    return rows


def _gpus() -> list[Row]:
    return [
        {"name": gpu.family, "target": gpu.targets[0], "products": list(gpu.products)} for gpu in shipped.gpus().gpus
    ]


def _show_table(title: str, rows: list[Row]) -> None:
    heading = [word.upper() for word in (title, *list(rows[0])[1:])]
    lines = [heading, *map(_cells_of, rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]
    for *first_cells, last_cell in lines:
        start = "".join(cell.ljust(width) for cell, width in zip(first_cells, widths, strict=False))
        output.say(output.wrapped(last_cell, start) or start.rstrip())
    output.say()


def _cells_of(row: Row) -> list[str]:
    return [" ".join(value) if isinstance(value, list) else value for value in row.values()]
