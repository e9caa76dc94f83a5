"""Settings from flags, the environment and files."""

import os
from pathlib import Path

import pytest

from amct_build import settings
from amct_build.settings import load_operator_settings, load_settings
from trees import REPOSITORY, returning

STORED = Path(__file__).parent / "stored"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPS_BUILD_") or name in settings.TABLE["jobs"].variables:
            monkeypatch.delenv(name)


def test_flag_beats_environment_beats_table(tree):
    tree.add("a", 'target_compile_definitions(a PRIVATE WORD="${ONE}${TWO}${THREE}${FOUR}")')
    tree.write("a/a.c", returning("WORD"))
    tree.write("a/op.toml", 'defines = { ONE = "{soc}/{npu_arch}/{x}", TWO = "op" }')
    tree.write(
        "pyproject.toml",
        '[tool.ops_build]\nsoc = "cpu"\ndefines = { TWO = true, THREE = 0, FOUR = 0 }',
    )
    tree.build("a")
    assert tree.value("a") == "cpu/cpu/{x}ON00"
    env = {"OPS_BUILD_SOC": "950", "OPS_BUILD_DEFINES": "THREE='e e' FOUR=e"}
    tree.build("a", env=env)
    assert tree.value("a") == "ascend950/dav-3510/{x}ONe ee"
    tree.build("a", "--soc", "A3", "-DFOUR=flag", env=env)
    assert tree.value("a") == "ascend910_93/dav-2201/{x}ONe eflag"


SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "plain": str.encode,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_stored_files_read_the_same_however_they_were_saved(tmp_path, saving):
    for name in ("pyproject", "op"):
        text = (STORED / f"{name}-1.toml").read_text("utf-8")
        (tmp_path / f"{name}.toml").write_bytes(SAVINGS[saving](text))
    found = load_settings(tmp_path, {}, "")
    assert found._replace(socs=found.socs[3]) == (
        ("ascend310p", "cpu"), 3, {"GREETING": "你好", "FAST": "ON"}, tmp_path / "wheels",
        str(tmp_path / "env/bin/python"), True, "2.0rc1", True, True, tmp_path.parent / "cache",
        500 << 20, False, ("ascend310p", "dav-2002", "", ("ascend310p*",)),
    )  # fmt: skip
    assert load_operator_settings(tmp_path) == (
        ("ascend950",), ("b",), {"UNIT": "{soc}"}, tmp_path.parent, "Unix Makefiles",
        ("all", "package"), ("../specs/*.json",), False, True,
    )  # fmt: skip


def test_windows_files_give_the_same_wheel(tree):
    text = '[project]\nname = "amct_ops"\nversion = "2"\ndescription = "算子"\n'
    for dynamic in ("", 'dynamic = ["dependencies"]\n'):
        digests = set()
        for save in (SAVINGS["plain"], SAVINGS["BOM"], SAVINGS["UTF-16"]):
            tree.write("pyproject.toml", save(text + dynamic))
            tree.build("a")
            digests.add(tree.last["sha256"])
        assert len(digests) == 1


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "pyproject.toml",
            "[tool.ops_build]\ncache_dri = 'x'",
            ["'cache_dri'", "did you mean cache_dir?"],
        ),
        ("pyproject.toml", "[tool.ops-build]\njobs = 1", ["[tool.ops-build]", "[tool.ops_build]"]),
        ("pyproject.toml", "[tool.ops_build]\njobs = true", ["jobs must be a whole number"]),
        ("pyproject.toml", "[tool.ops_build]\ndebug = 'maybe'", ["true or false"]),
        ("pyproject.toml", "[tool.ops_build]\nsoc = []", ["soc must be"]),
        ("pyproject.toml", "[tool]\nops_build = 1", ["must be a table"]),
        (
            "pyproject.toml",
            "[[tool.ops_build.socs]]\nname = 'x'\narhc = 'y'",
            ["did you mean arch?"],
        ),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nname = '../x'\narch = 'y'", ["socs must be"]),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nname = 'cpu'\narch = 'y'", ["cpu is taken"]),
        ("a/op.toml", "sosc = ['cpu']", ["'sosc'", "did you mean socs?"]),
        ("a/op.toml", "socs = ['ascend9']", ["unknown SOC 'ascend9'"]),
        ("a/op.toml", "needs = ['bb']", ["'bb'", "did you mean b?"]),
        ("a/op.toml", "generator = 'make'", ["Ninja or Unix Makefiles"]),
        ("a/op.toml", "source = 'nowhere'", ["has no CMakeLists.txt"]),
        ("a/op.toml", "cache = ", ["not valid TOML"]),
        ("a/op.toml", "x = " + "[" * 9000, ["not valid TOML"]),
        ("a/op.toml", "\n# 算子".encode("gbk"), ["line 2", "UTF-8"]),
        ("a/op.toml", "#" * (2 << 20), ["limit of 1 MiB"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistake_names_the_file_and_the_way_out(tree, name, text, words):
    tree.write(name, text)
    error = tree.fails()
    assert all(word in error for word in [f"in: {name}", *words]), error


def test_mistake_in_the_environment_names_the_variable(tree):
    assert "in: $MAX_JOBS" in tree.fails(env={"MAX_JOBS": "lots"})
    assert "did you mean OPS_BUILD_JOBS?" in tree.fails(env={"OPS_BUILD_JOB": "2"})
    tree.run("--dry-run", env={"OPS_BUILD_NUMBER": "7", "MAX_JOBS": ""})


def test_reference_page_holds_the_tables():
    page = (REPOSITORY / "docs/settings.md").read_text("utf-8")
    for table in (settings.TABLE, settings.SOC_TABLE, settings.OPERATOR_TABLE):
        assert settings.as_markdown(table) in page, f"paste this in:\n{settings.as_markdown(table)}"
