"""Call a hook of the tree's own build back end, which is usually setuptools."""

import codecs
import json
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyproject_hooks

from ..action import Sandbox
from ..core_metadata import CoreMetadata
from ..errors import TreeError
from ..hooks import run_hook
from ..model import TOOL
from ..settings.toml import read_text, read_toml
from ..system import files, logs
from .query import Query

_SETUPTOOLS = "setuptools.build_meta:__legacy__"
# setuptools-scm
_VERSION_PLUG_IN = re.compile(r"setuptools[-_](scm|git[-_]versioning)", re.IGNORECASE)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# It needs `wheel`, it is absent, or it is older than `license = "MIT"`.
_SIGNS_OF_AN_UNFIT_SETUPTOOLS = ("bdist_wheel", "named 'setuptools'", "project.license")
_SHOWN_LINES = 12
_READ_BYTES = 1 << 16  # from the end of a failed hook's output


class Answer(NamedTuple):
    information: Path  # the .dist-info folder
    wheel: Path | None  # unpacked, if one was asked for
    description: Mapping[str, Any]  # from resources/scripts/setup_declarations.py


class Hook:
    def __init__(self, query: Query, folder: Path, scratch: Path, sandbox: Sandbox) -> None:
        """Find the back end of the setup.py or the pyproject.toml in `folder`."""
        self._query = query
        self._folder = folder
        self._sandbox = sandbox
        self._scratch = scratch
        self._output = ""
        system = read_toml(folder / "pyproject.toml").get("build-system")
        self._system: Mapping[str, Any] = system if isinstance(system, dict) else {}
        self._back_end = str(self._system.get("build-backend", _SETUPTOOLS))
        if self._back_end == "amct_build.backend":
            self._back_end = _SETUPTOOLS
        self.source = "setup.py" if (folder / "setup.py").is_file() else "pyproject.toml"
        # A back end in the tree usually wraps setuptools.
        self.is_setuptools = self._back_end.startswith("setuptools.") or (
            self.source == "setup.py" and "backend-path" in self._system
        )

    def call(self, *, builds: bool) -> Answer:
        """Ask for a wheel if it `builds`, and else for the metadata."""
        target = self._query.toolchain.python.executable
        # Unlike ours, the target may lack setuptools, or have too old a one.
        for python in dict.fromkeys([target, sys.executable]):
            try:
                answer = self._call_in(python, builds=builds)
                if plug_in := self._absent_plug_in(answer):
                    problem = f"{plug_in} gives the version, and is not installed for {python}"
                elif builds and python != target and answer.description.get("compiles"):
                    problem = f"it has extensions, so {target} needs a newer setuptools"
                else:
                    return answer
            except ChildProcessError:
                problem = self._output
                if not any(word in problem for word in _SIGNS_OF_AN_UNFIT_SETUPTOOLS):
                    break
            except pyproject_hooks.HookMissing:
                problem = "the tree's build back end cannot give metadata without building"
            except (pyproject_hooks.BackendUnavailable, ValueError) as error:
                problem = str(error)
        output = "\n".join(problem.splitlines()[-_SHOWN_LINES:])
        problem = f"cannot read the metadata from {self.source}"
        raise TreeError(problem, output=output, where=self._folder / self.source)

    def _call_in(self, python: str, *, builds: bool) -> Answer:
        out = files.fresh_folder(self._scratch / "out")
        caller = pyproject_hooks.BuildBackendHookCaller(
            str(self._folder), self._back_end, self._system.get("backend-path"), self._run, python
        )
        # Its warnings are about how it would pack a wheel, which is our job.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if builds:
                name = caller.build_wheel(str(out))
            else:
                name = caller.prepare_metadata_for_build_wheel(str(out), _allow_fallback=False)
        path = out / "description.json"
        description = json.loads(path.read_bytes()) if path.exists() else {}
        if not builds:
            return Answer(out / name, None, description)
        files.unpack_wheel(out / name, out / "wheel")
        (information,) = (out / "wheel").glob("*.dist-info")
        return Answer(information.rename(out / information.name), out / "wheel", description)

    def _absent_plug_in(self, answer: Answer) -> str:
        """Name the plug-in that was to give the version, if setuptools says 0.0.0 instead."""
        core = CoreMetadata.read(answer.information / "METADATA")
        if core.get("Version") != "0.0.0":
            return ""
        requirements = self._system.get("requires", ())
        found = _VERSION_PLUG_IN.search(" ".join(map(str, requirements)))
        return found[0] if found else ""

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        wrapper = [str(TOOL / "resources/scripts/run_hook.py"), self._request()]
        variables = {**(extra_environ or {}), "PYTHONDONTWRITEBYTECODE": "1"}
        scratch = self._scratch / "exchange"
        done = run_hook(
            self._sandbox, cmd, wrapper, variables, project=self._folder, scratch=scratch
        )
        if done.code:
            end = done.log.stat().st_size
            self._output = logs.read_part(done.log, max(done.start, end - _READ_BYTES), end).strip()
            raise ChildProcessError

    def _request(self) -> str:
        """Return the options of run_hook.py."""
        tree = self._query.tree
        packages = {tree.package: tree.root / "staging" / tree.package}
        if tree.is_root_project:
            packages = dict(tree.operators[0].packages)
        request = {
            "is_setuptools": self.is_setuptools,
            "pyproject": self._utf8_pyproject(),
            "out": str(self._scratch / "out"),
            "packages": {name: str(folder) for name, folder in packages.items()},
        }
        return json.dumps(request)

    def _utf8_pyproject(self) -> str:
        source = self._folder / "pyproject.toml"
        if not source.is_file() or not source.read_bytes().startswith(_BYTE_ORDER_MARKS):
            return ""
        copy = self._scratch / source.name
        copy.write_text(read_text(source), "utf-8")
        return str(copy)
