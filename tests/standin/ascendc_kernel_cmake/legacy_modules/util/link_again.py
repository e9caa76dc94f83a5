"""Run a target's link command again, with the host objects of its kernels added."""

import subprocess
import sys
from pathlib import Path

STUB = "host_stub.cpp.o"


def main(build_dir: Path, target: str) -> None:
    host_dir = build_dir / f"{target}_host_dir"
    objects = sorted(str(path) for path in host_dir.rglob("*.o"))
    if not objects:
        sys.exit(f"No object files in {host_dir}")

    # Only Make has this file.
    link_file = build_dir / f"CMakeFiles/{target}.dir/link.txt"
    for line in link_file.read_text().splitlines():
        command = line.replace(STUB, " ".join([STUB, *objects, ""]), 1)
        # There is no shell, so quotes stay in the words.
        subprocess.run(command.split(), cwd=build_dir, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
