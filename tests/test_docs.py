"""The two READMEs agree, and the links in the Markdown files lead somewhere."""

import re
import subprocess
from pathlib import Path

from amct_build.wheel.findings import CODES

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"```.*?```", re.DOTALL)  # a fenced block
FIGURE = re.compile(r"\| ([\d.]+x)")  # | 1.9x
LINK = re.compile(r"\]\(([^\s:)]+)\)")  # ](docs/ci.md#top), but no URL
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)  # ## Speed
SOURCE_FILE = re.compile(r"`([\w/]+\.py)`")  # `wheel/audit.py`
STAGE = re.compile(r"\| `(?:\w+\.)?(\w+)` \| `([\w/]+\.py)` \|")  # | `plan` | `plan.py` |
PUNCTUATION = re.compile(r"[^\w -]")  # the comma in "a, b"


def read(name: str | Path) -> str:
    return (ROOT / name).read_text(encoding="utf-8")


def commands(name: str) -> list[str]:
    lines = "\n".join(CODE.findall(read(name))).splitlines()
    return [line.partition("#")[0].strip() for line in lines]


def anchors(page: Path) -> list[str]:
    headings = HEADING.findall(CODE.sub("", read(page)))
    return [PUNCTUATION.sub("", text.lower()).replace(" ", "-") for text in headings]


def test_readmes_have_the_same_commands() -> None:
    assert commands("README.zh-CN.md") == commands("README.md") != []


def test_readmes_have_the_same_figures() -> None:
    assert FIGURE.findall(read("README.zh-CN.md")) == FIGURE.findall(read("README.md")) != []


def test_relative_links_lead_somewhere() -> None:
    pages = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).splitlines()
    assert pages
    broken = []
    for page in pages:
        for link in LINK.findall(CODE.sub("", read(page))):
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_pages_for_developers_name_real_files_and_functions() -> None:
    text = read("docs/architecture.md") + read("CONTRIBUTING.md")
    names = set(SOURCE_FILE.findall(text)) - {"setup.py", "__init__.py"}
    folders = (ROOT, ROOT / "tools/amct_build")
    assert [name for name in names if not any((top / name).exists() for top in folders)] == []
    stages = STAGE.findall(text)
    assert stages
    for function, file in stages:
        assert f"def {function}(" in read(f"tools/amct_build/{file}")


def test_each_code_of_a_finding_is_explained() -> None:
    text = read("docs/wheels.md") + read("docs/json.md")
    assert [code for code in sorted(CODES) if f"`{code}`" not in text] == []
