"""The catalog as the manual shows it. Run this module to write the tables into the page."""

import re
from pathlib import Path

from proxy.adopt.catalog import load_catalog

PAGE = Path(__file__).parents[2] / "docs/operators.md"

_BASIS = {"run": "Run", "read": "Read"}


def table(headings, rows):
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    lines.insert(1, "|---" * len(headings) + "|")
    return "".join(f"{line}\n" for line in lines)


def with_current_tables(page):
    catalog = load_catalog()
    tested = table(
        ["Operator", "Version tested", "Outcome as members"],
        ([each.name, each.version, each.outcome] for each in catalog.tested),
    )
    wrong = table(
        ["Operator", "Version judged", "Run or read", "What goes wrong"],
        ([each.name, each.version, _BASIS[each.basis], each.harm] for each in catalog.wrong),
    )
    for new in (tested, wrong):
        heading = re.escape(new.partition("\n")[0])
        [old] = re.findall(rf"{heading}\n(?:\|.*\n)*", page)
        page = page.replace(old, new)
    return page


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
