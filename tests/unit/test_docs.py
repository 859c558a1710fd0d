import re
from pathlib import Path

import pytest

from proxy.config.load import load_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIGS = [
    block
    for page in PAGES
    for block in re.findall(
        r"```yaml\n(apiVersion: shardwatch/.*?)```", page.read_text(), re.DOTALL
    )
]


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_each_config_in_the_docs_loads(text, tmp_path):
    (file := tmp_path / "config.yaml").write_text(text)
    assert load_config(file).views.keys() > {"by-uid", "by-namespace"}


def test_each_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path if path else page).read_text()
            headings = [line.strip("# ").lower() for line in target.splitlines() if line[:1] == "#"]
            assert not anchor or anchor.replace("-", " ") in headings, (page.name, anchor)
