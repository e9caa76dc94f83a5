"""After any edits, the next build and a second checkout's give the wheel of a clean build.

The clean build is made from the sources alone, with no tracer, no cache and no ccache.
RANDOM_EDITS=2000 makes that many edits in all.
"""

import json
import os
import random
import shutil
from collections import Counter

import pytest

from trees import Tree, backdate, git, link

EDITS = int(os.environ.get("RANDOM_EDITS", "36"))
EDITS_PER_SEED = min(EDITS // 2, 100)

CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(a C)
    include(../level.cmake)
    set(CACHED {number} CACHE STRING "")
    set(top ${{CMAKE_SOURCE_DIR}}/..)
    execute_process(COMMAND git {git} WORKING_DIRECTORY ${{top}}
      OUTPUT_VARIABLE revision OUTPUT_STRIP_TRAILING_WHITESPACE)
    configure_file(in_sources.in ${{CMAKE_SOURCE_DIR}}/in_sources.h)

    # None of these rules says all that it depends on.
    add_custom_command(OUTPUT generated.h COMMAND python3 -S ${{top}}/scripts/generate.py)
    add_custom_command(OUTPUT nested.h COMMAND make -f ${{top}}/nested.mk TOP=${{top}})
    add_library(part STATIC part.c)
    set_target_properties(part PROPERTIES POSITION_INDEPENDENT_CODE ON)

    file(GLOB more more_*.c)
    add_library(a SHARED a.c other.c generated.h nested.h ${{more}})
    add_dependencies(a part)
    target_link_libraries(a -L. -lpart)
    include_directories(${{CMAKE_BINARY_DIR}} ../first ../common ../../beside)
    include_directories(SYSTEM ../sdk/latest)
    add_compile_definitions(CACHED=${{CACHED}} LEVEL=${{LEVEL}} KNOB=0$ENV{{KNOB}})
    target_compile_definitions(a PRIVATE REVISION="${{revision}}")
    add_custom_command(TARGET a POST_BUILD
      COMMAND objcopy --add-section .blob=${{top}}/blob liba.so)
"""
GIT_QUESTIONS = ["rev-list --count HEAD", "describe --tags --always", "describe --always --dirty"]
SOURCE = """
    #include <generated.h>
    #include <sdk.h>
    #include <word.h>
    #include "in_sources.h"
    int part(void);
    int call(void) {{ return part(); }}
    const char *revision = REVISION;
    int numbers[] = {{CACHED, LEVEL, KNOB, GENERATED, SDK, WORD, IN_SOURCES, {number}}};
"""
OTHER = """
    #include <beside.h>
    #include <nested.h>
    const char *file = __FILE__;
    int others[] = {{BESIDE, NESTED, {number}}};
"""
GENERATOR = """
    import os, sys
    from helper import NUMBER
    spec = open(sys.path[0] + "/../specs/number").read()
    tile = os.environ.get("TILE", "0")
    open("generated.h", "w").write(f"#define GENERATED 1{{NUMBER}}{{spec}}{{tile}}{number}")
"""
# The text of each file that an edit may write, from the top of the checkout.
FILES = {
    "tree/a/a.c": SOURCE,
    "tree/a/other.c": OTHER,
    "tree/a/part.c": "int part(void) {{ return {number}; }}",
    "tree/a/in_sources.in": "#define IN_SOURCES {number}",
    "tree/common/word.h": "#define WORD {number}",
    "beside/beside.h": "#define BESIDE {number}",
    "tree/sdk/0/sdk.h": "#define SDK 1{number}",
    "tree/sdk/1/sdk.h": "#define SDK 2{number}",
    "tree/scripts/generate.py": GENERATOR,
    "tree/scripts/helper.py": "NUMBER = {number}",
    "tree/specs/number": "{number}",
    "tree/nested.mk": "all:\n\tsed 's/@/{number}$(WIDTH)/' $(TOP)/nested.in > nested.h\n",
    "tree/nested.in": "#define NESTED 1{number}@",
    "tree/blob": "blob {number}",
    "tree/level.cmake": "set(LEVEL {number})",
    "tree/a/python/a/__init__.py": "NUMBER = {number}",
}
# These come and go.
OPTIONAL_FILES = {
    "tree/first/word.h": "#define WORD 1{number}",
    "tree/a/more_1.c": "int more_1 = {number};",
    "tree/a/more_2.c": "int more_2 = {number};",
    "tree/scripts/helper/__init__.py": "NUMBER = 7{number}",
    "tree/a/tests/golden.json": "{number}",
}
NOT_SOURCES = shutil.ignore_patterns("build", "dist", "staging", "in_sources.h", "__pycache__")


class Checkout:
    """A repository with a tree in it, and the edits that a user may make."""

    def __init__(self, top, env, chance):
        self.top = Tree(top, env)
        self.chance = chance
        self.variables = {}
        self.soc = "ascend910b"
        self.is_broken = False
        self.top.write("tree/ops_init.py", "")
        self.top.write(".gitignore", "build\ndist\nstaging\nin_sources.h\n")
        for name, text in FILES.items():
            self.write(name, text)
        self.edit_cmake()
        self.retarget_link()
        git(top, "init")
        self.commit()

    def write(self, name, text, **fields):
        path = self.top.write(name, text.format(number=self.chance.randrange(3), **fields))
        if self.chance.random() < 0.5:
            backdate(path)

    def edit_file(self):
        name = self.chance.choice(list(FILES))
        self.write(name, FILES[name])

    def add_or_remove_file(self):
        name = self.chance.choice(list(OPTIONAL_FILES))
        if (self.top / name).exists():
            (self.top / name).unlink()
        else:
            self.write(name, OPTIONAL_FILES[name])

    def edit_cmake(self):
        (question,) = self.chance.choices(GIT_QUESTIONS, weights=[4, 4, 1])
        self.write("tree/a/CMakeLists.txt", CMAKE, git=question)

    def break_source(self):
        self.write("tree/a/other.c", "#error {number}")
        self.is_broken = True

    def mend_source(self):
        self.write("tree/a/other.c", OTHER)
        self.is_broken = False

    def retarget_link(self):
        link(self.top / "tree/sdk/latest", self.chance.choice("01"))

    def set_variable(self):
        name = self.chance.choice(["KNOB", "TILE", "WIDTH", "UNRELATED"])
        self.variables[name] = self.chance.choice("012")
        if self.chance.random() < 0.3:
            del self.variables[name]

    def set_tools(self):
        self.variables["CFLAGS"] = self.chance.choice(["", "-g"])
        self.variables["OPS_BUILD_CCACHE"] = self.chance.choice("01")
        self.soc = self.chance.choice(["ascend910b", "ascend950"])

    def commit(self):
        git(self.top.root, "add", "--all")
        git(self.top.root, "commit", "--allow-empty", "--message", "Edit")

    def tag(self):
        git(self.top.root, "tag", "--force", f"v{self.chance.randrange(3)}")

    def move(self):
        place = self.top.root.with_name(f"moved{self.chance.randrange(10**9)}")
        self.top = Tree(self.top.root.rename(place), self.top.env)

    def make_random_edit(self):
        weights = {
            self.edit_file: 24,
            self.add_or_remove_file: 5,
            self.set_variable: 4,
            self.retarget_link: 2,
            self.commit: 2,
            self.tag: 1,
            self.edit_cmake: 1,
            self.set_tools: 1,
            self.break_source: 1,
            self.move: 0.5,
        }
        (edit,) = self.chance.choices(list(weights), list(weights.values()))
        if self.is_broken and self.chance.random() < 0.7:
            edit = self.mend_source
        edit()

    def copy_sources(self, place):
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(self.top.root, place, symlinks=True, ignore=NOT_SOURCES)
        return place

    def build(self, top, *args):
        """The wheel's hash (None after a failure), and the operator's status."""
        tree = Tree(top / "tree", self.top.env | self.variables)
        done = tree.run("--json", "--soc", self.soc, *args, check=False)
        result = json.loads(done.stdout)
        assert result["sha256"] or "#error" in result["error"], result["error"]
        return result["sha256"], result["operators"][0]["status"]

    def build_clean(self, place):
        self.copy_sources(place)
        (place / "tree/a/op.toml").write_text("cache = false")
        return self.build(place, "--cache-dir", place / "cache")[0]

    def has_continued(self):
        log = self.top / f"tree/build/{self.soc}/a/build.log"
        return "Configuring done" not in log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(EDITS // EDITS_PER_SEED))
def test_random_edits_end_as_a_clean_build_does(tmp_path, env, seed):
    chance = random.Random(seed)
    checkout = Checkout(tmp_path / "first", env, chance)
    checkout.build(checkout.top.root)
    tally = Counter()
    wheels = set()
    while tally["edits"] < EDITS_PER_SEED:
        for _ in range(min(chance.choice([1, 1, 2, 3]), EDITS_PER_SEED - tally["edits"])):
            checkout.make_random_edit()
            tally["edits"] += 1
        right = checkout.build_clean(tmp_path / "clean")
        rebuilt, status = checkout.build(checkout.top.root)
        assert rebuilt == right, f"stale after {tally['edits']} edits"
        second, second_status = checkout.build(checkout.copy_sources(tmp_path / "a/second"))
        assert second == right, f"the cache is stale after {tally['edits']} edits"

        wheels.add(right)
        tally["continued" if status == "built" and checkout.has_continued() else status] += 1
        tally[f"second checkout {second_status}"] += 1
    print(f"seed {seed}: {dict(tally)}, {len(wheels)} wheels")
    # It would prove little if all were built afresh, or if the edits changed nothing.
    assert tally["continued"]
    assert tally["second checkout cached"]
    assert len(wheels) > 3
