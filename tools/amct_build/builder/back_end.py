"""Build a project with its own back end, as `python -m build --no-isolation --wheel` would."""

import codecs
import contextlib
import os
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import build as front_end

from ..action import Input, Kind, Outputs
from ..errors import BuildError, Error, TreeError
from ..hooks import run_hook
from ..model import OWN_WHEEL, TOOL, BuildInfo, Progress
from ..settings.toml import read_text
from ..system import files
from ..system.clock import IMPORTS_CLOCK, has_todays_date
from . import diagnose, leftovers
from .build_requirements import check_requirements
from .ccache import compiles_elsewhere
from .context import Build
from .definitions import config_settings_for

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def build_project(build: Build) -> Outputs:
    """Run the project's back end. Return the files of its wheel."""
    job = build.job
    config_settings = config_settings_for(job)
    build.context.report(Progress(job, "configuring"))
    leftovers.empty_build_folders(build)

    with _explained(build):
        project = _open_project(build)
        _require(project.build_system_requires, build)
        _require(project.get_requires_for_build("wheel", config_settings), build)
        build.context.report(Progress(job, "compiling"))
        wheel = Path(project.build("wheel", job.folder / "dist", config_settings))
        files.unpack_wheel(wheel, job.folder / OWN_WHEEL)

    shipped = leftovers.without_other_socs_files(files.by_name(job.folder / OWN_WHEEL), build)
    _declare_the_date(wheel, build)
    return Outputs({f"{OWN_WHEEL}/{name}": path for name, path in shipped.items()}, _info(build))


def _open_project(build: Build) -> front_end.ProjectBuilder:
    job, root = build.job, build.job.operator.folder
    settings = root / "pyproject.toml"
    for path in (settings, root / "setup.py"):
        build.sandbox.declare_input(Input(Kind.CONTENT, str(path)))
    if settings.is_file() and settings.read_bytes().startswith(_BYTE_ORDER_MARKS):
        problem = "pyproject.toml has a byte order mark, which pip and back ends cannot read"
        raise TreeError(problem, where=settings, fix="save it as UTF-8 without one")

    has_setuptools = (root / "setup.py").is_file() or "setuptools.build_meta" in _text(settings)
    script = TOOL / "resources/scripts/run_back_end.py"
    wrapper = [str(script), str(job.folder) if has_setuptools else ""]

    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        variables = {**_variables(build), **(extra_environ or {})}
        scratch = job.folder / ".exchange"
        done = run_hook(build.sandbox, cmd, wrapper, variables, project=root, scratch=scratch)
        diagnose.check(job, done, diagnose.BUILD)

    return front_end.ProjectBuilder(root, job.toolchain.python.executable, run)


def _variables(build: Build) -> dict[str, str]:
    budget = str(build.context.budget)
    ours = {"MAX_JOBS": budget, "CMAKE_BUILD_PARALLEL_LEVEL": budget}
    if not compiles_elsewhere(build.ccache, build.job.toolchain):
        # torch would use any ccache or sccache on PATH. Steps keep the same compiles without a
        # second preprocessing, and sccache's server cannot be traced.
        ours["TORCH_NO_COMPILER_WRAPPER"] = "1"
    return build.variables | build.unless_set(ours)


def _require(lines: Iterable[str], build: Build) -> None:
    job = build.job
    check_requirements(lines, job.operator, job.toolchain.python, build.context.settings.allow)


def _text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


@contextlib.contextmanager
def _explained(build: Build) -> Iterator[None]:
    """Turn the front end's exceptions into our errors."""
    job = build.job
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the back end's are in its log
            yield
    except (front_end.BuildException, front_end.BuildBackendException, zipfile.BadZipFile) as error:
        cause = getattr(error, "exception", None)
        if isinstance(cause, Error | OSError):
            raise cause from None
        raise BuildError(
            f"{job.operator.name} failed to build for {job.soc.name}: {error}",
            where=job.operator.settings_file,
            log=job.log,
            fix="see that `python -m build --no-isolation` works there",
        ) from None


def _declare_the_date(wheel: Path, build: Build) -> None:
    """Count the day as an input if the version holds it, or if setup.py may read the clock."""
    setup_py = os.path.realpath(build.job.operator.folder / "setup.py")
    text = build.sandbox.observe().scripts.get(setup_py, "")
    if has_todays_date(wheel.name) or IMPORTS_CLOCK.search(text):
        build.sandbox.declare_input(Input(Kind.DAY))


def _info(build: Build) -> BuildInfo:
    return BuildInfo(is_native=Input(Kind.PROCESSOR) in build.sandbox.observe().inputs)
