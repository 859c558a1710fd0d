"""Print pip constraints that pin each run-time dependency to its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirement in project["dependencies"]:
        name, lowest = re.match(r"([\w.-]+)>=([\d.]+)", requirement).groups()
        print(f"{name}=={lowest}")
