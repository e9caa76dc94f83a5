"""Ask the tree's own build back end, usually setuptools, for the metadata.

It runs in the tree as it is, under the tracer, and sees a `staging/` as the script would have made.
"""

import codecs
import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyproject_hooks

from ..cache.areas import Areas
from ..cache.caches import Caches
from ..cache.conclusions import CHANGES, Conclusions
from ..cache.steps import merge_facts
from ..cache.watch import Watch
from ..errors import TreeError
from ..model import TOOL, Facts, Toolchain, Tree
from ..regex import regex
from ..settings.toml import read_text
from ..system import files, process, signals
from ..system.lock import tag_of
from ..system.shims import path_with_shims

_SETUPTOOLS = "setuptools.build_meta:__legacy__"
# from datetime import date
_IMPORTS_CLOCK = regex(r"^\s*(import|from)\b.*\b(date)?time\b", re.MULTILINE)
_NO_VERSION = regex(rb"^Version: 0\.0\.0$", re.MULTILINE)
# setuptools-scm
_VERSION_PLUG_IN = regex(r"setuptools[-_](scm|git[-_]versioning)", re.IGNORECASE)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# It needs `wheel`, it is absent, or it is older than `license = "MIT"`.
_SIGNS_OF_AN_UNFIT_SETUPTOOLS = ("bdist_wheel", "named 'setuptools'", "project.license")
_SHOWN_LINES = 12


def ask_back_end(
    tree: Tree, document: Mapping[str, Any], toolchain: Toolchain, caches: Caches, started_ns: int
) -> tuple[dict[str, bytes], Facts | None]:
    """The files of the .dist-info folder, and the facts behind them: None if those are unknown."""
    scratch = files.fresh_folder(tree.scratch / "metadata")
    watch = Watch(Areas(tree, toolchain, scratch, [tree.root / "staging", caches.store.folder]))
    tracer = caches.tracer.program()
    try:
        with contextlib.nullcontext() if tree.is_root_project else _staged(tree):
            try:
                made = _Hook(tree, document, toolchain, scratch, tracer, watch).call()
            except TreeError:
                if not watch.hindered:
                    raise
            if watch.hindered:
                made = _Hook(tree, document, toolchain, scratch, None, watch).call()
    finally:
        files.remove(scratch)
    if not tracer or watch.unseen or watch.hindered:
        return made, None

    observer = caches.observer(toolchain)
    seen = Conclusions(watch, observer, started_ns)
    if any(
        _IMPORTS_CLOCK.search(text) for path, text in seen.scripts.items() if path[-3:] == ".py"
    ):
        return made, None
    # What it wrote into the tree, such as a _version.py, must be there for this to stand in for it.
    needed = [f"file:{path}" for path in (tree.root / "ops_init.py", *seen.outputs.in_tree())]
    facts = [step.facts for name, step in seen.steps().items() if name != CHANGES]
    return made, merge_facts([*facts, {fact: observer.look_up(fact) for fact in needed}])


class _Hook:
    """The back end's `prepare_metadata_for_build_wheel`."""

    def __init__(
        self,
        tree: Tree,
        document: Mapping[str, Any],
        toolchain: Toolchain,
        scratch: Path,
        tracer: Path | None,
        watch: Watch,
    ) -> None:
        self._tree = tree
        self._toolchain = toolchain
        self._scratch = scratch
        self._tracer = tracer
        self._watch = watch
        self._output = ""
        system = document.get("build-system")
        self._system: Mapping[str, Any] = system if isinstance(system, dict) else {}
        self._back_end = str(self._system.get("build-backend", _SETUPTOOLS))
        if self._back_end == "amct_build.backend":
            self._back_end = _SETUPTOOLS

    def call(self) -> dict[str, bytes]:
        root = self._tree.root
        # Unlike ours, the target may lack setuptools, or have too old a one.
        for python in dict.fromkeys([self._toolchain.python.executable, sys.executable]):
            out = files.fresh_folder(self._scratch / "out")
            try:
                caller = pyproject_hooks.BuildBackendHookCaller(
                    str(root), self._back_end, self._system.get("backend-path"), self._run, python
                )
                # Its warnings are about how it would pack a wheel, which it is not asked to do.
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    name = caller.prepare_metadata_for_build_wheel(str(out), _allow_fallback=False)
                made = _read_folder(out / name)
                plug_in = self._absent_plug_in(made)
                if not plug_in:
                    return made
                problem = f"{plug_in} gives the version, and is not installed for {python}"
            except ChildProcessError:
                problem = self._output
                if not any(word in problem for word in _SIGNS_OF_AN_UNFIT_SETUPTOOLS):
                    break
            except pyproject_hooks.HookMissing:
                problem = "the tree's build back end cannot give metadata without building"
            except (pyproject_hooks.BackendUnavailable, ValueError) as error:
                problem = str(error)
        source = "setup.py" if (root / "setup.py").is_file() else "pyproject.toml"
        output = "\n".join(problem.splitlines()[-_SHOWN_LINES:])
        problem = f"cannot read the metadata from {source}"
        raise TreeError(problem, output=output, where=root / source)

    def _absent_plug_in(self, made: Mapping[str, bytes]) -> str:
        """Without the plug-in that was to give the version, setuptools says 0.0.0 and no more."""
        if not _NO_VERSION.search(made.get("METADATA", b"")):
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
        tree, toolchain = self._tree, self._toolchain
        python, *hook = cmd
        # The hook's own folder is in /tmp, and is no input.
        self._watch.areas.ignore(Path(hook[-1]))
        env = {
            **toolchain.env,
            **(extra_environ or {}),
            "PATH": path_with_shims(tree.shims, toolchain.python.executable, toolchain.env),
            "PYTHONDONTWRITEBYTECODE": "1",
            process.TAG: tag_of(tree),
        }
        trace = self._scratch / "trace"
        prefix = [self._tracer, trace] if self._tracer else []
        script = TOOL / "resources/scripts/run_hook.py"
        command: process.Command = [python, script, self._back_end, self._utf8_pyproject(), *hook]
        done = process.capture([*prefix, *command], env, tree.root)
        if self._tracer:
            self._watch.add_log(trace, "metadata")
        if done.code:
            self._output = done.text
            raise ChildProcessError

    def _utf8_pyproject(self) -> str:
        source = self._tree.root / "pyproject.toml"
        if not source.is_file() or not source.read_bytes().startswith(_BYTE_ORDER_MARKS):
            return ""
        copy = self._scratch / source.name
        copy.write_text(read_text(source), "utf-8")
        return str(copy)


def _read_folder(folder: Path) -> dict[str, bytes]:
    paths = files.walk(folder, lambda entry: entry.name in ("WHEEL", "RECORD"))
    return {os.path.relpath(path, folder): Path(path).read_bytes() for path in paths}


@contextlib.contextmanager
def _staged(tree: Tree) -> Iterator[None]:
    """For a moment, have `staging/` hold each package's folder and the present ops_init.py."""
    top = tree.root / "staging" / tree.package
    packages = [top / name for operator in tree.operators for name in operator.packages]
    undo = contextlib.ExitStack()
    try:
        with signals.held(), contextlib.suppress(OSError):  # the tree may be read-only
            for folder in (top.parent, top, *packages):
                if not os.path.lexists(folder):
                    folder.mkdir()
                    undo.callback(files.remove, folder)
            _stage_init(tree.root / "ops_init.py", top / "__init__.py", undo)
        yield
    finally:
        with signals.held():
            undo.close()


def _stage_init(source: Path, staged: Path, undo: contextlib.ExitStack) -> None:
    draft, last = staged.with_name(".new"), staged.with_name(".last")
    undo.callback(files.remove, draft)
    draft.write_bytes(source.read_bytes() if source.is_file() else b"")
    if staged.exists():
        files.remove(last)
        files.copy(staged, last, link=True)
        undo.callback(last.replace, staged)
    else:
        undo.callback(files.remove, staged)
    draft.replace(staged)
