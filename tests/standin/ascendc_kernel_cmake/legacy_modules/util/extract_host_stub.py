"""Write the host stub, a wrapper for each source and a header for each kernel.

Every file is written every time, so every build compiles and links again.
"""

import argparse
import json
import os
from pathlib import Path

from kernels import find_kernels


def sources_by_object(compile_commands: Path) -> dict[str, str]:
    sources = {}
    for entry in json.loads(compile_commands.read_text()):
        words = entry["command"].split()
        output = words[words.index("-o") + 1]
        sources[os.path.join(entry["directory"], output)] = entry["file"]
    return sources


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("objects", nargs="+")
    parser.add_argument("--compile-commands", type=Path, required=True)
    parser.add_argument("--generated-dir", type=Path, required=True)
    parser.add_argument("--header-dir", type=Path, required=True)
    parser.add_argument("--section", required=True)
    options = parser.parse_args()
    options.generated_dir.mkdir(parents=True, exist_ok=True)
    options.header_dir.mkdir(parents=True, exist_ok=True)

    sources = sources_by_object(options.compile_commands)
    listing = ""
    for path in options.objects:
        # A KeyError under Ninja, whose $<TARGET_OBJECTS> has a "/./" that the commands do not.
        source = Path(sources[path])
        code = f'#include "{source}"\n'
        for kernel in find_kernels(Path(path).read_text()):
            code += kernel.launcher()
            (options.header_dir / f"aclrtlaunch_{kernel.name}.h").write_text(kernel.header())
        wrapper = options.generated_dir / f"auto_gen_{source.name}"
        wrapper.write_text(code)
        listing += f'list(APPEND GENERATED_SOURCES "{wrapper}")\n'
    (options.generated_dir / "sources.cmake").write_text(listing)

    stub = f'static char device_code[1] __attribute__((used, section("{options.section}")));\n'
    (options.generated_dir / "host_stub.cpp").write_text(stub)


if __name__ == "__main__":
    main()
