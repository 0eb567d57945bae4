"""Renders the files in templates/."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from xpubuild import quoting
from xpubuild.files import DATA

if TYPE_CHECKING:
    import jinja2

TEMPLATES = DATA / "templates"


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    for quote in (quoting.sh, quoting.powershell, quoting.cmd, quoting.cmd_call, quoting.cmake, quoting.code_block):
        environment.filters[quote.__name__] = quote
    return environment


def render(name: str, **values: object) -> str:
    return _environment().get_template(f"{name}.j2").render(values)


def render_to(path: Path, name: str, **values: object) -> None:
    """Piece by piece, for a file that may be large."""
    _environment().get_template(f"{name}.j2").stream(values).dump(str(path), "utf-8")
