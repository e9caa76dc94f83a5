"""What a build leaves in its folder, and what its compilers and linkers say they read."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..system.elf import is_library_name
from .paths import absolute
from .runner import LINK_READS

INSTALLED = ".installed"


class Artifacts(NamedTuple):
    libraries: dict[str, Path]  # by name; of two with one name, the one nearer the top
    installers: list[Path]
    objects: list[str]
    depfiles: list[str]
    nested: bool  # whether another CMake project was configured inside


def survey(folder: Path) -> Artifacts:
    found = Artifacts({}, [], [], [], nested=False)
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(n for n in folders if n[0] != "." and n != "_CPack_Packages")
        for name in sorted(names):
            path = f"{parent}/{name}"
            if name.endswith(".d"):
                found.depfiles.append(path)
            elif name.endswith(".o") and re.search(r"/CMakeFiles/[^/]+\.dir/", path):
                found.objects.append(path)
            elif is_library_name(name) and os.path.isfile(path):
                found.libraries.setdefault(name, Path(path))
            elif name.endswith(".run"):
                found.installers.append(Path(path))
            elif name == "CMakeCache.txt" and parent != str(folder) and "/CMakeFiles/" not in path:
                found = found._replace(nested=True)
    return found


def compiler_reads(depfile: str, folder: Path, *, ninja: bool) -> list[str]:
    """The files in a Make-style dependency file."""
    # Ninja runs compilers from the top of the build folder, and Make from each target's own.
    start = (
        folder if ninja or "/CMakeFiles/" not in depfile else depfile.rpartition("/CMakeFiles/")[0]
    )
    text = os.fsdecode(Path(depfile).read_bytes()).replace("\\\n", " ")
    paths = []
    for rule in text.splitlines():
        for word in re.findall(r"(?:\\[ #]|\S)+", rule.partition(": ")[2]):
            if "\\" in word or "$" in word:
                word = re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)
            paths.append(absolute(word, start))
    return paths


def linker_reads(folder: Path) -> Iterator[str]:
    """The files that link.sh saw each linker read, and those that `-l` would have preferred."""
    for record in (folder / LINK_READS).iterdir():
        start, _, *lines = dict.fromkeys(os.fsdecode(record.read_bytes()).splitlines())
        for line in lines:
            # Archive members come as `lib.a(x.o)` or `(lib.a)x.o`, and options as `-Wl,-T,file`.
            for word in {line, *re.split(r"[(),=@]", line)}:
                if word[:1] not in ("", "-") and os.path.isfile(os.path.join(start, word)):
                    yield absolute(word, start)
        names = [line[2:] for line in lines if line.startswith("-l")]
        for place in (absolute(line[2:], start) for line in lines if line.startswith("-L")):
            yield from (f"{place}/lib{name}.{kind}" for name in names for kind in ("so", "a"))
