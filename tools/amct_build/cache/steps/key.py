"""Make a step's key, which is the same in any checkout and on any machine."""

import os
import re
from collections.abc import Callable, Collection, Mapping

from ...action import Environment
from ...roots import TEMPORARY, Roots
from ...system import files
from ...tracing import variables
from ...tracing.steps import Step

# These say how a command was reached, or how many may run beside it.
_OF_THIS_RUN = variables.VOLATILE | {
    *("MAKEFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "MFLAGS", "AMCT_JOB_PIPE", "AMCT_BUILD_TAG"),
    *("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CCACHE_RECACHE"),
}
# One of builder/path_maps.py: -ffile-prefix-map={site}/=site/, or -ffile-prefix-map=/a/=../.
# Their number and their order depend on where the folders lie, and their effect does not.
_OUR_PATH_MAP = re.compile(r"-ffile-prefix-map=(\{(\w+)\}/=\2/|\{tree\}/=|/.*/=\.\./)")


def variables_set_by_build(step: Step, environment: Environment) -> dict[str, str | None]:
    """Return those that the build has set or removed on the way to the step. They all count."""
    outer, own = environment.variables, step.variables
    names = {name for name in {*outer, *own} - _OF_THIS_RUN if outer.get(name) != own.get(name)}
    # A shell drops each variable whose name it cannot spell.
    changed = {name: own.get(name) for name in sorted(names) if name in own or name.isidentifier()}
    if (path := changed.get("PATH")) and outer.get("PATH"):
        changed["PATH"] = path.replace(outer["PATH"], "$PATH")  # the inputs say what that finds
    return changed


def with_temporary_roots(
    step: Step, environment: Environment, folders: Collection[str], is_new: Callable[[str], bool]
) -> Environment:
    """Name each temporary file or folder that the step is given, so that it is like any root."""
    settings = filter(None, variables_set_by_build(step, environment).values())
    text = "\0".join([step.program, step.folder, *step.arguments, *settings])
    tops = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    named = re.findall(rf"(?<![\w.-]{{3}})(?:{tops})/[\w.-]+", text)  # -I/tmp/x, but not /a/tmp/x
    paths = [path for path in dict.fromkeys(named) if is_new(path)]
    if not paths:
        return environment
    roots = environment.roots.with_more({f"{TEMPORARY}{n}": path for n, path in enumerate(paths)})
    return Environment(environment.variables, roots, environment.python)


def key_of(step: Step, environment: Environment, declared: Mapping[str, str]) -> dict[str, str]:
    """Return the key. `declared` is the part of its action's key that holds for each command."""
    roots = environment.roots
    # The command line may be a script itself, as in `sh -c 'echo $TILE'`.
    named = variables.named_in_text(" ".join(step.arguments), environment.variables)
    settings = {name: step.variables.get(name) for name in set(named) - _OF_THIS_RUN}
    settings |= variables_set_by_build(step, environment)
    streams = [step.descriptors.get(number) for number in (1, 2)]
    return {
        **declared,
        "the program": roots.shorten(step.program),
        "the arguments": files.hash_value(_relocated(step.arguments, roots)),
        "the folder": roots.shorten(step.folder),
        "the variables": files.hash_value(
            {name: text and roots.shorten_text(text) for name, text in settings.items()}
        ),
        "the streams": repr([streams[0] == streams[1], *(one == os.devnull for one in streams)]),
        "Python": roots.shorten_text(environment.python),
    }


def _relocated(arguments: list[str], roots: Roots) -> list[str]:
    words = roots.shorten_text("\0".join(arguments)).split("\0")
    others = [word for word in words if not _OUR_PATH_MAP.fullmatch(word)]
    return [*others, f"with path maps: {len(others) < len(words)}"]
