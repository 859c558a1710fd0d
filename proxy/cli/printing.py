"""The look that `status`, `advise` and `owner` share."""

from collections.abc import Iterable

import orjson
from rich import box
from rich.console import Console
from rich.table import Column, Table

BAR_WIDTH = 64
"""The characters in a picture of the hash space."""

_WIDTH_IN_A_PIPE = 160


def make_console() -> Console:
    """What it prints is plain text, even where that looks like markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


def make_table(title: str, texts: Iterable[str], numbers: Iterable[str]) -> Table:
    columns = [Column(name, overflow="fold") for name in texts]
    columns += (Column(name, justify="right") for name in numbers)
    return Table(
        *columns, title=f" {title}", title_justify="left", title_style="bold", box=box.SIMPLE_HEAD
    )


def print_document(document: object) -> None:
    print(orjson.dumps(document, option=orjson.OPT_INDENT_2).decode())
