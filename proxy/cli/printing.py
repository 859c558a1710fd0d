"""The look that `status`, `top`, `advise` and `owner` share."""

import json
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table

BAR_WIDTH = 64
"""The characters in a picture of the hash space."""

_WIDTH_IN_A_PIPE = 160


def make_console() -> Console:
    """Return a console that prints text as it is, even where the text looks like markup."""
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
    """Everything but ASCII is escaped, so a client's text cannot control the terminal."""
    print(json.dumps(document, indent=2))


def printable(text: str) -> str:
    """Spell out the control characters in a client's text, so that no terminal obeys them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
