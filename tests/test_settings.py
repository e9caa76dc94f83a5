"""Settings from flags, the environment and files."""

import os
import sys
from pathlib import Path

import pytest

from amct_build import settings
from amct_build.errors import SettingsError
from amct_build.pipeline import open_tree
from amct_build.settings import load_operator_settings, load_settings
from trees import OPS_BUILD, REPOSITORY, returning, run

STORED = Path(__file__).parent / "stored"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPS_BUILD_") or name in settings.TABLE["jobs"].variables:
            monkeypatch.delenv(name)


def test_flag_beats_environment_beats_table(tree):
    tree.add("a", 'target_compile_definitions(a PRIVATE WORD="${ONE}${TWO}${THREE}${FOUR}")')
    tree.write("a/a.c", returning("WORD"))
    tree.write("a/op.toml", 'defines = { ONE = "{soc}/{npu_arch}/{{x}}", TWO = "op" }')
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
    found = load_settings(tmp_path, {})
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

    found = load_operator_settings(tmp_path)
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


def test_stored_settings_of_a_back_end_are_read_whole(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes((STORED / "pyproject-2.toml").read_bytes())
    found = load_settings(tmp_path, {})
    assert (found.label_soc, found.allow) == (False, ("build-requirement:torch",))
    expected = settings.OperatorSettings(
        socs=("ascend910b", "ascend950"),
        inputs=("../specs/*.json",),
        env=("TILE",),
        cache=False,
        environment={"DEVICE": "ascend", "LEVEL": "2"},
        config_settings={
            "cmake.define.CANN": "{cann_version}",
            "setup-args": ["-Da={root}", "-Db=1"],
        },
    )
    for_950 = expected._replace(environment={"DEVICE": "ascend", "LEVEL": "3"}, env=())
    assert found.backend == expected._replace(by_soc={"ascend950": for_950})


def test_stored_settings_of_toolkits_and_a_teams_cache_are_read_whole(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes((STORED / "pyproject-3.toml").read_bytes())
    assert load_settings(tmp_path, {}) == settings.Settings(
        soc=("ascend310p", "ascend910b"),
        cann=(str(tmp_path / "toolkits/cann-8.5.0"), "/usr/local/Ascend/cann-9.0.0"),
        cache_url="s3://bucket/prefix",
        cache_upload=False,
        allow=("aclnn:libx.so",),
    )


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
        ("pyproject.toml", "[[tool.ops_build.socs]]\nname = '../x'\narch = 'y'", ["a SOC's name"]),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nname = 'cpu'\narch = 'y'", ["cpu is taken"]),
        ("a/op.toml", "sosc = ['cpu']", ["'sosc'", "did you mean socs?"]),
        ("a/op.toml", "socs = ['ascend9']", ["unknown SOC 'ascend9'"]),
        ("a/op.toml", "needs = ['bb']", ["'bb'", "did you mean b?"]),
        ("a/op.toml", "generator = 'make'", ["Ninja or Unix Makefiles"]),
        ("a/op.toml", "[for.ascend95]", ["for.ascend95 names no SOC", "did you mean ascend950?"]),
        ("a/op.toml", "[for.cpu]\nsocs = ['cpu']", ["socs cannot be set for one SOC"]),
        ("a/op.toml", "[for.cpu]\ntarget = 'x'", ["did you mean targets?"]),
        ("a/op.toml", "for = { targets = 'x' }", ["a table for each SOC"]),
        ("a/op.toml", "environment = ['A=1']", ["a table of variables"]),
        ("a/op.toml", "environment = { A = true }", ['as in A = "1"']),
        ("a/op.toml", "environment = { A = '{chpi}' }", ["did you mean chip?"]),
        ("a/op.toml", "[environment]\nA = '1'\n\ncache = 0", ["cache stands below"]),
        ("a/op.toml", "config_settings = {}", ["belongs in [tool.ops_build.backend]"]),
        ("a/op.toml", "source = 'nowhere'", ["has no CMakeLists.txt"]),
        ("a/op.toml", "cache = ", ["not valid TOML"]),
        ("a/op.toml", "x = " + "[" * 9000, ["limit of 32 nested"]),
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
        ("pyproject.toml", "[tool.ops_build]\npy_api = 'cp39'", "the keys are allow, "),
        ("pyproject.toml", "[tool.ops_build]\ninputs = ['x']", "belongs in an operator's op.toml"),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nname = 'x'\njobs = 1", "move jobs above"),
        ("pyproject.toml", "[[tool.ops_build.socs]]\nfamily = 'x'", "keys are arch, chips, name"),
        (
            "pyproject.toml",
            "[project]\nname = 'amct_ops'\nhomepage = 'y'",
            "the keys are authors, ",
        ),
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


@pytest.mark.parametrize(("word", "meant"), [("sco", "soc"), ("JOBS", "jobs"), ("target", None)])
def test_suggestion_is_made_only_if_it_is_near(tree, word, meant):
    tree.write("pyproject.toml", f"[tool.ops_build]\n{word} = 1")
    assert (f"did you mean {meant}?" if meant else "the keys are") in tree.fails()


def test_operator_names_the_variables_that_it_depends_on(tmp_path):
    (tmp_path / "op.toml").write_text('env = ["MODE", "http_proxy"]')
    assert load_operator_settings(tmp_path).env == ("MODE", "http_proxy")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("pyproject.toml", "[tool.ops_build]\ncache_size = 5", "5 has no unit"),
        ("pyproject.toml", "[tool.ops_build]\ncache-size = '2.5'", "2.5 has no unit"),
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
        ("pyproject.toml", "[defines]\nX = 1", "defines is not read at the top"),
        ("pyproject.toml", "[project]\nname = 'Acme-Ops'", 'set package = "acme_ops"'),
        ("pyproject.toml", "[tool.ops_build]\ndefines = ['--preset=x']", "KEY=VALUE"),
        ("pyproject.toml", "[tool.ops_build]\ndefines = {X = '{socc}'}", "did you mean soc?"),
        ("pyproject.toml", "[tool.ops_build]\nwheel_version = 'v1.2-3-gabc'", "1.2.post3"),
        ("pyproject.toml", "[tool.ops_build]\ndefines = {X = '{soc}'}", "is not filled in"),
        ("pyproject.toml", "[tool.ops_build]\nout = '$UNSET/w'", "$UNSET, which is not set"),
        ("pyproject.toml", "[tool.ops_build]\nout = 'x\\w'", "separate folders with /"),
        ("a/op.toml", "[defines]\nFAST = true\n\nsocs = 'ascend950'", "move socs above"),
        ("a/op.toml", "[defines]\ncache = false", "move cache above"),
        ("a/op.toml", "[defines]\nWHEN = 2025-01-02T03:04:05Z", "put it in quotes"),
        ("a/op.toml", "defines = { X = '{arch}' }", "write {{arch}}"),
        ("a/op.toml", "install = false\ninstall_to = '.'", "install is false"),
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
def test_setting_that_would_not_be_read_as_it_was_meant_is_refused(tree, name, text, words):
    path = tree.write(name, text)
    with pytest.raises(SettingsError) as refusal:
        open_tree(tree.root, {})
    assert words in str(refusal.value)
    assert refusal.value.where == path.resolve()


@pytest.mark.parametrize(
    ("args", "variables", "words"),
    [
        (["-DX={soc}"], {}, "{soc} is not filled in"),
        ([], {"OPS_BUILD_CACHE_SIZE": "10"}, "in: $OPS_BUILD_CACHE_SIZE"),
        ([], {"OPS_BUILD_DEFINES": "A=1,B=2"}, "separate definitions with spaces"),
        ([], {"OPS_BUILD_soc": "cpu"}, "did you mean OPS_BUILD_SOC?"),
        ([], {"OPS_BUILD_JBOS": "1"}, "did you mean OPS_BUILD_JOBS?"),
    ],
)
def test_flag_or_variable_that_would_be_lost_is_refused(tree, args, variables, words):
    assert words in tree.fails(*args, env=variables)


def test_back_end_refuses_too(tree):
    tree.write("pyproject.toml", "[ops_build]\njobs = 1")
    code = "from amct_build import backend; backend.build_wheel('w', {'soc': 'cpu'})"
    done = run([sys.executable, "-c", code], cwd=tree.root, env=tree.env, check=False)
    assert done.returncode == 1
    assert "error: the table [ops_build] is not read" in done.stderr


def test_settings_with_a_plain_meaning_are_obeyed(solo):
    solo.add("a", 'target_compile_definitions(a PRIVATE WORD="${A} ${B} ${C} ${D}")')
    solo.write("a/a.c", returning("WORD"))
    solo.append("a/CMakeLists.txt", "install(FILES a.c DESTINATION .)")
    solo.write("a/op.toml", "generator = 'NINJA'\ninstall_to = 'amct_ops/a/data'")
    solo.write("pyproject.toml", "[tool.ops_build]\ndefines = ['-DA=1']\nout = '${PLACE}/dist'")
    solo.env |= {"PLACE": str(solo.root), "OPS_BUILD_DEFINES": "-D B=2 C='3,X=4'"}
    flags = ("-C", "nowhere", "-C", ".", "-DD=old", "-DD={new}", "--soc", "cpu", "--soc=A5")
    done = solo.run(*flags, "--python", sys.executable, "--python", sys.executable)
    assert "warning" not in done.stderr
    assert "for ascend950, cpu" in done.stdout
    assert solo.value("a") == "1 2 3,X=4 {new}"
    assert "_socs/cpu/a/data/a.c" in solo.files or "_socs/ascend950/a/data/a.c" in solo.files
    assert (solo / "build/cpu/a/build.ninja").is_file()


def test_other_tools_settings_are_left_alone(tree):
    tree.write(
        "pyproject.toml",
        """
        [project]
        name = "AMCT-Ops"
        version = "1"
        scripts = { ops_build = "amct_ops:y" }
        [python]
        version = "3"
        [tool.ruff.lint]
        [tool.scikit-build]
        python = "3"
        [tool.other.defines]
        [tool.uv.sources]
        amct-ops-build = { path = "../tool" }
        [tool.ops_build]
        cache_size = 5_000_000_000
        defines = { debug = true }
        """,
    )
    awk = """commands = ["echo word | awk '{print}' > {build}/word"]"""
    tree.write(
        "a/op.toml", f"{awk}\n[defines]\nDEBUG = true\n'cache:STRING' = 'x'\nsoc = '{{soc}}'"
    )
    tree.write("a/ops.toml", "name = 'add'\ninputs = ['x', 'y']")
    tree.write("b/op.toml", "")
    tree.write("b/pyproject.toml", "[tool.ops_build.project]\npackages = ['python/b']")
    tree.write("../pyproject.toml", "[tool.ops_build.project]\npackages = []")
    tree.env["OPS_BUILD_NUMBER"] = "7"
    tree.write("ops_init.py", "def y(): pass")
    for name in "ab":
        tree.append(f"{name}/CMakeLists.txt", 'message("${DEBUG}${debug}${cache}${soc}")')
    assert "warning" not in tree.run().stderr
    assert (tree / "build/ascend910b/a/word").read_text() == "word\n"

    tree.append("pyproject.toml", "[tool.docs_build]\nout = 'html'\n[tool.op_builder]\nx = 1")
    tree.run("--dry-run", env={"OPS_BUILD_COMPILER": "gcc"})
    tree.write("b/op.toml", "cache = false")
    tree.run("--dry-run", "-C", "b")


def test_testing_leaves_the_folder_for_releases_alone(solo):
    solo.write("a/tests/test_a.py", "def test_imports(): import amct_ops.a")
    solo.write("pyproject.toml", "[tool.ops_build]\nout = 'releases'")
    solo.run("test")
    assert not (solo / "releases").exists()
    solo.run("test", "--out", "asked")
    assert list(solo.root.glob("asked/*.whl"))


def numbered(line, count):
    return "".join(line.replace("N", str(number)) for number in range(count))


DEEP = ".a" * 30
HUGE_FILES = {
    "dotted key": (lambda: "defines" + ".a" * 20_000 + " = 1", "32 parts"),
    "quoted parts": (lambda: "defines" + " . 'a'" * 20_000 + " = 1", "32 parts"),
    "dotted header": (lambda: "[a" + '."#"' * 20_000 + "]", "32 parts"),
    "inline tables": (lambda: "x = " + "{a = " * 20_000, "32 nested"),
    "many tables": (lambda: numbered("[N.a]\n", 90_000), "30,000 keys"),
    "long number": (lambda: "x = 0x" + "f" * 900_000, "1,000 characters"),
    "long line": (lambda: f"defines = 'X={'x' * 900_000}'", "100,000 characters"),
    "long key": (lambda: f"'{'x' * 500_000}' = 1", "unknown setting"),
    "long name": (lambda: f"socs = '{'x' * 500_000}'", "unknown SOC"),
    "just within": (lambda: f"[x{DEEP}]\n" + numbered(f"N{DEEP} = []\n", 930), "unknown setting"),
}


@pytest.mark.parametrize("kind", HUGE_FILES)
def test_huge_file_is_refused_in_little_memory_and_few_words(solo, kind):
    make_text, words = HUGE_FILES[kind]
    solo.write("a/op.toml", make_text())
    command = ["prlimit", f"--data={100 << 20}", *OPS_BUILD, "--dry-run"]
    done = run(command, cwd=solo.root, env=solo.env, check=False)
    assert done.returncode == 1
    assert words in done.stderr
    assert "in: a/op.toml" in done.stderr
    assert len(done.stderr) < 1000


def test_strings_and_comments_count_against_no_limit(tmp_path):
    marks = "[{." * 40
    lines = [
        f'"\\"{marks}\\\\"',
        f"'{marks}\\'",
        f'"""\n""{marks}\\"""\n{marks}""""',
        f"'''\n'{marks}'''",
    ]
    (tmp_path / "op.toml").write_text(f"# it's {marks}\ncommands = [{', '.join(lines)}]")
    assert [marks in line for line in load_operator_settings(tmp_path).commands] == [True] * 4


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
