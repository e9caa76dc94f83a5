"""What the wheel's Python always needs is in the wheel, and what is optional stops no build."""

import sysconfig

from trees import PACKAGE, codes, library


def findings(tree, *args):
    """Build, and give each finding's message by its severity."""
    report = tree.json("build", *args, check=False)
    found = {"error": [], "warning": []}
    for finding in report["findings"]:
        found[finding["severity"]].append(finding["message"])
    assert bool(report["wheel"]) != bool(found["error"]), report["error"]
    return found


def python_only(tree, files):
    """Add files to the package of operator `p`, which has no build."""
    tree.write("ops_init.py", "")
    for name, text in files.items():
        tree.write(f"p/python/p/{name}", text)


def test_imports_that_always_run_must_lead_to_a_file(empty):
    init = """
        import importlib
        from . import one, helper
        from .two import x
        import amct_ops.p.three.deep
        from amct_ops.p import four as other
        from .helper import *
        from .. import five
        importlib.import_module(".six", __package__)
        class Holder:
            from .folder import seven
        from . import _old
        from ... import above
    """
    python_only(empty, {"__init__.py": init, "helper.py": "from . import eight", "folder/x.py": ""})
    library(empty, "p/python/p/_old.cpython-38-x86_64-linux-gnu.so")
    empty.write("ops_init.py", "import amct_ops.p.nine")
    errors = findings(empty)["error"]
    missing = {message.split()[2].rstrip(",").removeprefix("amct_ops.") for message in errors}
    inner = ["one", "two", "three.deep", "four", "six", "folder.seven", "_old", "eight", "nine"]
    assert missing == {"five", "...", *(f"p.{name}" for name in inner)}


def test_sound_imports_pass_in_silence(empty):
    init = """
        import os, typing
        VALUE = 1
        from . import VALUE as again, __file__
        from .base import *
        from . import starred, lazy, wide, data
        from .lazy import anything
        from .wide import elsewhere
        try:
            from . import optional
        except ImportError:
            optional = None
        if typing.TYPE_CHECKING:
            from . import _stubs
        def later():
            from . import _absent
    """
    files = {
        "__init__.py": init,
        "base.py": "from . import VALUE\nstarred = '\\d'",
        "lazy/__init__.py": "def __getattr__(name): return name",
        "wide/__init__.py": "__path__.append(__path__[0] + '/../more')",
        "more/elsewhere.py": "",
        "data/table.txt": "",
        "newer.py": "from . import gone\nthis is no Python that we know",
        "user.py": "from ._native.inner import x\nfrom .newer import y",
    }
    python_only(empty, files)
    library(empty, f"p/python/p/_native{sysconfig.get_config_var('EXT_SUFFIX')}")
    assert findings(empty) == {"error": [], "warning": []}
    empty.python("-c", "import amct_ops.p")


def test_imports_that_may_work_or_never_run_only_warn(empty):
    files = {
        "__init__.py": "from . import aliases\nfrom .old import sep",
        "aliases.py": "import os, sys\nsys.modules['amct_ops.p.old'] = os",
        "tests/__init__.py": "from ..gone import x",
    }
    python_only(empty, files)
    found = findings(empty)
    assert (len(found["error"]), len(found["warning"])) == (0, 2)
    empty.python("-c", "import amct_ops.p")


def test_each_soc_must_have_what_its_python_imports(empty):
    python_only(empty, {"__init__.py": "from .. import q"})
    empty.write("q/python/q/__init__.py", "")
    empty.write("q/op.toml", 'socs = ["ascend950"]')
    assert findings(empty, "--soc", "ascend950,cpu")["error"] == [
        "amct_ops.p imports amct_ops.q, which is not in the wheel for cpu"
    ]


def test_other_wheels_may_add_to_a_namespace_but_not_to_a_package(empty):
    table = '[tool.ops_build.project]\npackages = ["corp"]\ncommands = ["true"]'
    empty.write("pyproject.toml", f'[project]\nname = "corp-kernels"\nversion = "1"\n{table}')
    empty.write("corp/kernels/__init__.py", "from corp import tools\nfrom . import _build_info")
    assert findings(empty)["error"] == [
        "corp.kernels imports corp.kernels._build_info, which is not in the wheel for ascend910b"
    ]


def test_entry_points_must_lead_to_the_wheel(empty):
    python_only(
        empty, {"__init__.py": "", "cli.py": "def main(): pass", "bad.py": "from . import x"}
    )
    project = """
        [project]
        name = "amct_ops"
        version = "1"
        dependencies = ["Some-Tool"]
        [project.scripts]
        sound = "amct_ops.p.cli:main"
        theirs = "some_tool:main"
        standard = "json.tool:main"
        module = "amct_ops.p.gone:main"
        function = "amct_ops.p.cli:mian"
        package = "helpers:main"
        broken = "amct_ops.p.bad:x"
    """
    empty.write("pyproject.toml", project)
    imported, *entry_points = findings(empty)["error"]
    assert imported.startswith("amct_ops.p.bad imports amct_ops.p.x")
    assert {message.split()[3] for message in entry_points} == {"module", "function", "package"}


def test_libraries_that_are_always_opened_must_be_where_python_looks(empty):
    init = """
        import ctypes, os, torch
        from importlib.resources import files
        from os.path import dirname as folder_of
        from pathlib import Path as _Path
        HERE = folder_of(os.path.abspath(__file__))
        NAME = "2"
        ctypes.CDLL(os.path.join(HERE, "lib1.so"))
        ctypes.cdll.LoadLibrary(f"{HERE}/lib{NAME}.so")
        _LIBRARY = _Path(__file__).resolve().parent / "lib3.so"
        if not _LIBRARY.exists():
            raise ImportError("not built")
        torch.ops.load_library(str(_LIBRARY))
        ctypes.CDLL(_Path(__file__).with_name("lib4.so").as_posix())
        ctypes.CDLL(str(files(__name__) / "lib5.so"))
        ctypes.CDLL(_Path(__file__).parents[1].joinpath("p", "lib6.so"))
        ctypes.CDLL(__path__[0] + "/lib7.so")
    """
    python_only(empty, {"__init__.py": init})
    library(empty, "p/python/p/deeper/lib7.so")
    opened = [message.split()[2] for message in findings(empty)["error"]]
    assert opened == [f"amct_ops/p/lib{number}.so," for number in range(1, 8)]
    assert "fix: the wheel has amct_ops/p/deeper/lib7.so: " in empty.fails()


def test_libraries_that_are_optional_or_unknown_stop_no_build(empty):
    init = """
        import ctypes, os
        HERE = os.path.dirname(__file__)
        try:
            ctypes.CDLL(HERE + "/liboptional.so")
        except OSError:
            pass
        fast = ctypes.CDLL(HERE + "/libfast.so") if os.environ.get("FAST") else None
        path = HERE + "/libfirst.so"
        for name in os.listdir(HERE):
            path = os.path.join(HERE, name)
        ctypes.CDLL(path)
        made = HERE + "/libmade.so"
        if not os.path.exists(made):
            os.system("make")
        ctypes.CDLL(made)
        ctypes.CDLL(HERE + "/../../torch/lib/libc10.so")
    """
    python_only(empty, {"__init__.py": init, "script.py": PACKAGE.format(name="script")})
    empty.build()
    assert set(codes(empty)) == {"not-built"}


def test_allow_accepts_findings_for_one_file_or_all_and_refuses_unknown_codes(empty):
    python_only(empty, {"__init__.py": "from . import gone, more", "more.py": "from . import lost"})
    assert 'set allow = ["missing-module:p/__init__.py"]' in empty.fails()

    def allow(entry):
        empty.write("pyproject.toml", f'[tool.ops_build]\nallow = ["left-out", "{entry}"]')

    allow("missing-module:p/__init__.py")
    (error,) = findings(empty)["error"]
    assert "lost" in error
    allow("missing-module")
    assert findings(empty) == {"error": [], "warning": []}
    allow("mising-module:more.py")
    assert "did you mean missing-module?" in empty.fails()


def test_leftover_that_would_hide_a_built_module_is_refused(solo):
    module = 'add_library(_fast MODULE a.c)\nset_target_properties(_fast PROPERTIES PREFIX "")'
    solo.add("a", module + "\ntarget_compile_definitions(_fast PRIVATE ARCH=0)")
    library(solo, f"a/python/a/_fast{sysconfig.get_config_var('EXT_SUFFIX')}")
    assert "and never _fast.so" in solo.fails()


def test_kernels_may_be_in_an_installer_beside_the_wheel(solo):
    solo.write("a/op_kernel/k.asc", "__global__ __aicore__ void k() {}")
    solo.build()
    assert codes(solo) == ["no-device-code"]
    solo.add("a", "file(WRITE ${CMAKE_BINARY_DIR}/kernels.run installer)")
    solo.build()
    assert codes(solo) == []
