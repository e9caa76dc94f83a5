"""Settings from flags, the environment and files."""

import json
import os
import sys
from pathlib import Path

import pytest

from amct_build import settings
from amct_build.settings import load_operator_settings, load_settings
from trees import REPOSITORY, returning, run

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
    warnings = []
    found = load_settings(tmp_path, {}, "", warnings.append)
    tree_settings = {
        "soc": ("ascend310p", "cpu"),
        "jobs": 3,
        "defines": {"GREETING": "你好", "FAST": "ON"},
        "out": tmp_path / "wheels",
        "python": (str(tmp_path / "env/bin/python"),),
        "label_soc": True,
        "wheel_version": "2.0rc1",
        "debug": True,
        "keep_going": True,
        "cache_dir": tmp_path.parent / "cache",
        "cache_size": 500 << 20,
        "ccache": False,
    }
    assert {name: getattr(found, name) for name in tree_settings} == tree_settings
    soc = found.socs[3]
    assert (soc.name, soc.arch, soc.chips) == ("ascend310p", "dav-2002", ("ascend310p*",))

    found = load_operator_settings(tmp_path, warnings.append)
    operator_settings = {
        "socs": ("ascend950",),
        "needs": ("b",),
        "defines": {"UNIT": "{soc}"},
        "source": tmp_path.parent,
        "generator": "Unix Makefiles",
        "targets": ("all", "package"),
        "inputs": ("../specs/*.json",),
        "cache": False,
        "install": True,
    }
    assert {name: getattr(found, name) for name in operator_settings} == operator_settings
    assert not warnings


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


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("pyproject.toml", "[tool.ops_build]\npy_api = 'cp39'", "the keys are cache_dir, "),
        ("pyproject.toml", "[tool.ops_build]\ninputs = ['x']", "belongs in an operator's op.toml"),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nname = 'x'\njobs = 1", "move jobs above"),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nfamily = 'x'", "keys are arch, chips, name"),
        ("pyproject.toml", "[project]\nname = 'x'\nhomepage = 'y'", "the keys are authors, "),
        ("a/op.toml", "depends = ['b']", "the keys are cache, "),
        ("a/op.toml", "jobs = 2", "belongs in [tool.ops_build]"),
        ("a/op.toml", "[op]\nsocs = ['cpu']", "remove the header"),
        ("a/op.toml", "[tool.ops_build]\nsocs = ['cpu']", "remove the header"),
        ("a/op.toml", "needs = ['zlib']", "the operators are a, b"),
        ("a/op.toml", "[defines]\nX = 1\n\nsocs = ['cpu']", "move socs above"),
        ("a/op.toml", "env = ['MODE=fast']", "a list of variable names"),
        ("a/op.toml", "\ncache\u00a0= true", "U+00A0 (no-break space)"),
        ("a/op.toml", "socs = ['cpu'\uff0c'A5']", "U+FF0C (fullwidth comma)"),
    ],
)
def test_mistake_with_no_near_word_gets_a_fix_and_no_guess(tree, name, text, words):
    tree.write(name, text)
    error = tree.fails()
    assert words in error
    assert "did you mean" not in error


@pytest.mark.parametrize(("word", "meant"), [("sco", "soc"), ("JOBS", "jobs"), ("output", None)])
def test_suggestion_is_made_only_if_it_is_near(tree, word, meant):
    tree.write("pyproject.toml", f"[tool.ops_build]\n{word} = 1")
    assert (f"did you mean {meant}?" if meant else "the keys are") in tree.fails()


def test_operator_names_the_variables_that_it_depends_on(tmp_path):
    (tmp_path / "op.toml").write_text('env = ["MODE", "http_proxy"]')
    assert load_operator_settings(tmp_path).env == ("MODE", "http_proxy")


def warnings_of(tree, *args, **options):
    """The warnings of a dry run, as text. Each is also shown, once."""
    done = tree.run("--dry-run", "--json", *args, **options)
    findings = json.loads(done.stdout)["findings"]
    assert done.stderr.count("warning: ") == len(findings)
    for finding in findings:
        assert (finding["severity"], finding["code"]) == ("warning", "settings")
        assert finding["message"] in done.stderr
    return [f"{f['message']} | {f['where']} | {f['fix']}" for f in findings]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("pyproject.toml", "[tool.ops_build]\ncache_size = 5", "means 5 bytes"),
        ("pyproject.toml", "[tool.ops_build]\ncache-size = '2.5'", "means 2.5 bytes"),
        ("pyproject.toml", "[ops_build]\njobs = 1", "[ops_build] is not read"),
        ("pyproject.toml", "[ops-build.defines]\nX = 1", "[ops-build] is not read"),
        ("pyproject.toml", "[tools.ops_build]\njobs = 1", "[tools.ops_build] is not read"),
        ("pyproject.toml", "[Tool.ops_biuld]\njobs = 1", "[Tool.ops_biuld] is not read"),
        ("pyproject.toml", "['tool.ops_build']\njobs = 1", '["tool.ops_build"] is not read'),
        ("pyproject.toml", "[tool.amct-ops-build]\njobs = 1", "rename it to [tool.ops_build]"),
        ("pyproject.toml", "[tool.amct.ops_build]\njobs = 1", "rename it to [tool.ops_build]"),
        ("pyproject.toml", "soc = 'cpu'", "soc is not read at the top"),
        ("pyproject.toml", "[build-system]\nsoc = 'cpu'", "soc is not read in [build-system]"),
        ("pyproject.toml", "[tool.ops_build.defines]\nX = 1\n\nsoc = 'cpu'", "move soc above"),
        ("pyproject.toml", "[tool.ops_build]\ndefines = ['-DX=1']", "leave out the -D"),
        ("pyproject.toml", "[tool.ops_build]\ndefines = {X = '{soc}'}", "is not filled in"),
        ("pyproject.toml", "[tool.ops_build]\nout = '$HOME/w'", "$HOME in out is not expanded"),
        ("pyproject.toml", "[tool.ops_build]\nout = 'x\\w'", "separate folders with /"),
        ("a/op.toml", "[defines]\nFAST = true\n\nsocs = 'ascend950'", "move socs above"),
        ("a/op.toml", "[defines]\ncache = false", "move cache above"),
        ("a/op.toml", "[defines]\nWHEN = 2025-01-02T03:04:05Z", "put it in quotes"),
        ("a/ops.toml", "socs = ['cpu']", "a/op.toml"),
        ("a/Op.toml", "[defines]\nX = 1", "a/op.toml"),
        ("a/op.toml.txt", "cache = false", "a/op.toml"),
        ("a/pyproject.toml", "[tool.ops_build]\njobs = 1", "the tree's pyproject.toml"),
        ("op.toml", "socs = ['cpu']", "the op.toml in its folder"),
        ("ops_build.toml", "jobs = 1", "[tool.ops_build] in pyproject.toml"),
        ("setup.cfg", "[tool:ops_build]\njobs = 1", "[tool.ops_build] in pyproject.toml"),
        ("../pyproject.toml", "[tool.ops_build]\njobs = 1", "to tree/pyproject.toml"),
    ],
)
def test_setting_that_is_not_read_as_it_was_meant_is_a_warning(tree, name, text, words):
    path = tree.write(name, text)
    (warning,) = warnings_of(tree)
    assert words in warning
    assert f"| {path.resolve()} |" in warning


@pytest.mark.parametrize(
    ("args", "variables", "words"),
    [
        (["--soc", "ascend910b", "--soc=cpu"], {}, "--soc ascend910b,cpu"),
        (["-j", "1", "--jobs", "2"], {}, "2 replaces 1"),
        (["--out", "x", "--out", "y"], {}, "y replaces x"),
        (["-C", "nowhere", "-C", "."], {}, ". replaces nowhere"),
        (["-DX=1", "-DX=2"], {}, "'2' replaces '1'"),
        ([], {"OPS_BUILD_CACHE_SIZE": "10"}, "10 bytes | $OPS_BUILD_CACHE_SIZE"),
        ([], {"OPS_BUILD_DEFINES": "A=1,B=2"}, "B is not defined"),
        ([], {"OPS_BUILD_soc": "cpu"}, "did you mean OPS_BUILD_SOC?"),
        ([], {"OPS_BUILD_JBOS": "1"}, "did you mean OPS_BUILD_JOBS?"),
    ],
)
def test_flag_or_variable_that_is_lost_is_a_warning(tree, args, variables, words):
    (warning,) = warnings_of(tree, *args, env=variables)
    assert words in warning


def test_last_soc_flag_wins(tree):
    tree.build("a", "--soc", "ascend950", "--soc", "cpu")
    assert tree.value("a") == "cpu"
    assert [finding["code"] for finding in tree.last["findings"]] == ["settings"]


def test_right_settings_give_no_warning_and_import_nothing_slow(tree):
    tree.write(
        "pyproject.toml",
        """
        [project]
        name = "amct_ops"
        version = "1"
        scripts = { ops_build = "x:y" }
        [tool.ruff.lint]
        [tool.scikit-build]
        python = "3"
        [tool.uv.sources]
        amct-ops-build = { path = "../tool" }
        [tool.ops_build]
        cache_size = 5_000_000_000
        defines = { debug = true }
        """,
    )
    tree.write("a/op.toml", "[defines]\nDEBUG = true\n'cache:STRING' = 'x'\nUNIT = '{soc}'")
    tree.write("a/ops.toml", "names = ['add']")
    tree.write("../pyproject.toml", "[tool.ruff]")
    tree.env["OPS_BUILD_NUMBER"] = "7"
    assert warnings_of(tree, "--soc", "cpu", "--soc", "cpu") == []
    tree.build()
    assert "difflib" not in tree.run(env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr


@pytest.mark.parametrize("line", ["", "-q", "list", "doctor", "clean", "test"])
def test_every_command_shows_a_warning_once(tree, line):
    tree.write("pyproject.toml", "[ops_build]\njobs = 1")
    done = tree.run(*line.split(), "--soc", "cpu", check=line != "test")
    assert done.stderr.count("warning: the table [ops_build] is not read") == 1


def test_warning_is_listed_when_the_build_cannot_start(tree):
    tree.write("pyproject.toml", "[ops_build]\nsoc = 'cpu'")
    report = tree.json(check=False, env={"ASCEND_HOME_PATH": "/nonexistent"})
    assert report["error"]
    assert "[ops_build]" in report["findings"][0]["message"]


def test_back_end_shows_the_warnings(tree):
    tree.write("pyproject.toml", "[ops_build]\njobs = 1")
    code = "from amct_build import backend; backend.build_wheel('w', {'soc': 'cpu', 'out': 'x'})"
    done = run([sys.executable, "-c", code], cwd=tree.root, env=tree.env)
    assert done.stderr.count("[ops_build] is not read") == 1
    assert done.stderr.count("out has no effect") == 1


def test_decimal_definition_keeps_its_digits(tree):
    tree.add("a", 'target_compile_definitions(a PRIVATE WORD="${A}/${B}/${C}/${D}")')
    tree.write("a/a.c", returning("WORD"))
    tree.write("a/op.toml", "defines = { A = 3.10, B = 1e-3 }")
    tree.write("pyproject.toml", "[tool.ops_build.defines]\nC = 8.00\nD = 1_000.50")
    tree.build("a")
    assert tree.value("a") == "3.10/1e-3/8.00/1000.50"


def test_settings_outside_ascii_build_the_same_in_an_ascii_locale(tree):
    tree.add("a", 'target_compile_definitions(a PRIVATE WORD="${NAME}${GREETING}")')
    tree.write("a/a.c", returning("WORD"))
    tree.write("数据/x.json", "{}")
    tree.write("a/op.toml", 'defines = { NAME = "Zoë" }\ninputs = ["../数据/x.json"]')
    tree.write(
        "pyproject.toml", '[tool.ops_build]\ndefines.GREETING = "你好"\ncache_dir = "../缓存"'
    )
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    tree.build("a", env=ascii_locale)
    assert tree.value("a") == "Zoë你好"
    assert (tree / "../缓存").is_dir()
    assert tree.build("a", env=ascii_locale)["a"] == "current"
    digest = tree.last["sha256"]
    tree.build("a", "--clean")
    assert tree.last["sha256"] == digest
