"""After each random act, the wheel is a fresh clone's, and the user's files are as they were.

The clone has only what the user wrote. It is built with no tracer, no cache and no ccache. A second
machine shares a team's cache with the first, and either may build first. Every command is a step.
RANDOM_EDITS=2000 makes that many acts in all.
"""

import json
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter

import pytest

from trees import Tree, backdate, git, link

EDITS = int(os.environ.get("RANDOM_EDITS", "36"))
EDITS_PER_SEED = min(EDITS // 2, 100)

WITH_ALL_STEPS = """
from amct_build.tracing import steps
steps.SHORTEST_SECONDS = 0
import runpy
runpy.run_module("amct_build", run_name="__main__")
"""

CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(a C)
    include(../level.cmake)
    set(CACHED {number} CACHE STRING "")
    set(top ${{CMAKE_SOURCE_DIR}}/..)
    execute_process(COMMAND git {git} WORKING_DIRECTORY ${{top}}
      OUTPUT_VARIABLE revision OUTPUT_STRIP_TRAILING_WHITESPACE)
    configure_file(in_sources.in ${{CMAKE_SOURCE_DIR}}/in_sources.h)

    # Into the tree: a file for each SOC, a folder that is emptied, and one that is unpacked once.
    set(package ${{CMAKE_SOURCE_DIR}}/python/a)
    file(WRITE ${{package}}/${{NPU_ARCH}}.json {number})
    add_custom_target(kernels ALL WORKING_DIRECTORY ${{package}} VERBATIM
      COMMAND sh -c "rm -rf kernels; mkdir kernels; cp ${{top}}/blob kernels/${{AMCT_SOC}}.bin")
    if(NOT EXISTS ${{package}}/dep/done)
      execute_process(COMMAND cp -rT ${{top}}/packed ${{package}}/dep)
      file(TOUCH ${{package}}/dep/done)
    endif()
    string(SUBSTRING ${{NPU_ARCH}} 4 4 arch)
    add_custom_command(OUTPUT ${{CMAKE_SOURCE_DIR}}/tiling.h VERBATIM
      COMMAND sh -c "echo '#define TILING ${{arch}}{number}' > ${{CMAKE_SOURCE_DIR}}/tiling.h")

    # None of these rules says all that it depends on.
    add_custom_command(OUTPUT generated.h COMMAND python3 -S ${{top}}/scripts/generate.py)
    add_custom_command(OUTPUT nested.h COMMAND make -f ${{top}}/nested.mk TOP=${{top}})
    add_library(part STATIC part.c)
    set_target_properties(part PROPERTIES POSITION_INDEPENDENT_CODE ON)

    file(GLOB more more_*.c)
    add_library(a SHARED a.c other.c generated.h nested.h tiling.h ${{more}})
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
    #include "python/a/dep/dep.h"
    #include "tiling.h"
    const char *file = __FILE__;
    int others[] = {{BESIDE, NESTED, DEP, TILING, {number}}};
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
PACKED = {"tree/packed/dep.h": "#define DEP 0", "tree/packed/table.txt": "table"}
DEP = "tree/a/python/a/dep"
TILING = "tree/a/tiling.h"
TEAM = "OPS_BUILD_CACHE_URL"
ARCHS = {"ascend910b": "dav-2201", "ascend950": "dav-3510"}
IGNORED = ["build", "dist", "staging", "in_sources.h", "tiling.h", "dav-*", "dep", "kernels"]


class Checkout:
    """A repository with a tree in it, and what a user may do there."""

    def __init__(self, top, env, chance):
        self.top = Tree(top, env)
        self.chance = chance
        self.variables = {}
        self.soc = "ascend910b"
        self.is_broken = False
        self.written = {}  # the user's files, with their contents
        self.seconds = 1.0  # that the last build took
        self.tally = Counter()
        self.write("tree/ops_init.py", "")
        self.write(".gitignore", "\n".join(IGNORED))
        for name, text in (FILES | PACKED).items():
            self.write(name, text)
        self.edit_cmake()
        self.retarget_link()
        git(top, "init")
        self.commit()

    def write(self, name, text, **fields):
        path = self.top.write(name, text.format(number=self.chance.randrange(3), **fields))
        self.written[name] = path.read_bytes()
        if self.chance.random() < 0.5:
            backdate(path)

    def edit_file(self):
        name = self.chance.choice(list(FILES))
        self.write(name, FILES[name])

    def add_or_remove_file(self):
        name = self.chance.choice(list(OPTIONAL_FILES))
        if (self.top / name).exists():
            (self.top / name).unlink()
            del self.written[name]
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

    def change_soc(self):
        (self.soc,) = ARCHS.keys() - {self.soc}

    def clean(self):
        self.tree().run("clean", *self.chance.choice([[], ["--soc", self.soc]]))

    def interrupt(self):
        """Press Ctrl-C at some moment of a build that has work to do."""
        self.chance.choice([self.edit_cmake, self.change_soc, self.edit_file])()
        started = self.tree().start(
            "--soc", self.soc, start_new_session=True, preexec_fn=heed_ctrl_c
        )
        time.sleep(self.chance.random() * self.seconds)
        os.killpg(started.pid, signal.SIGINT)
        started.communicate()
        self.tally["builds cut short"] += started.returncode == 130

    def edit_generated_file(self):
        """Edit one that the project writes only if it is absent. It is the user's from then on."""
        name, text = self.chance.choice([(TILING, "TILING"), (f"{DEP}/dep.h", "DEP")])
        if (self.top / name).exists():
            self.write(name, f"#define {text} 7{{number}}")
            # A clone needs the stamp too, and all that it stands for.
            for path in [self.top / name] if name == TILING else (self.top / DEP).iterdir():
                self.written[str(path.relative_to(self.top.root))] = path.read_bytes()
                git(self.top.root, "add", "--force", path)

    def edit_overwritten_file(self):
        """Edit one that the project writes every time, so that plain CMake loses the edit too."""
        names = ["in_sources.h", f"python/a/{ARCHS[self.soc]}.json", "python/a/kernels/stray.bin"]
        self.top.write(f"tree/a/{self.chance.choice(names)}", "#error scribble")

    def remove_generated_file(self):
        name = self.chance.choice([TILING, DEP])
        git(self.top.root, "rm", "-rfq", "--cached", "--ignore-unmatch", name)
        shutil.rmtree(self.top / name, ignore_errors=True)
        (self.top / name).unlink(missing_ok=True)
        self.written = {path: data for path, data in self.written.items() if name not in path}

    def commit(self):
        git(self.top.root, "add", "--all")
        git(self.top.root, "commit", "--allow-empty", "--message", "Edit")

    def tag(self):
        git(self.top.root, "tag", "--force", f"v{self.chance.randrange(3)}")

    def move(self):
        place = self.top.root.with_name(f"moved{self.chance.randrange(10**9)}")
        self.top = Tree(self.top.root.rename(place), self.top.env)

    def act(self):
        weights = {
            self.edit_file: 20,
            self.add_or_remove_file: 5,
            self.set_variable: 4,
            self.retarget_link: 2,
            self.commit: 2,
            self.tag: 1,
            self.edit_cmake: 1,
            self.set_tools: 1,
            self.break_source: 1,
            self.move: 0.5,
            self.change_soc: 5,
            self.clean: 2,
            self.interrupt: 3,
            self.edit_generated_file: 2,
            self.edit_overwritten_file: 2,
            self.remove_generated_file: 3,
        }
        (edit,) = self.chance.choices(list(weights), list(weights.values()))
        if self.is_broken and self.chance.random() < 0.7:
            edit = self.mend_source
        edit()
        self.tally[edit.__name__] += 1
        return edit.__name__

    def tree(self, top=None):
        tree = Tree((top or self.top.root) / "tree", self.top.env | self.variables)
        tree.command = [sys.executable, "-c", WITH_ALL_STEPS]
        return tree

    def clone(self, place):
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(self.top / ".git", place / ".git")
        for name, data in self.written.items():
            Tree(place, {}).write(name, data)
        link(place / "tree/sdk/latest", os.readlink(self.top / "tree/sdk/latest"))
        return place

    def build(self, top=None, *args, env=()):
        """The wheel's hash (None after a failure), and the operator's status."""
        done = self.tree(top).run("--json", "--soc", self.soc, *args, check=False, env=env)
        result = json.loads(done.stdout)
        assert result["sha256"] or self.is_broken, result["error"]
        for source, count in result["operators"][0]["steps"].items():
            self.tally[f"steps: {source}"] += count
        return result["sha256"], result["operators"][0]["status"]

    def build_clone(self, place):
        (self.clone(place) / "tree/a/op.toml").write_text("cache = false")
        started = time.monotonic()
        wheel, _ = self.build(place, "--cache-dir", place / "cache", env={TEAM: ""})
        self.seconds = time.monotonic() - started
        return wheel

    def build_on_second_machine(self, home):
        env = {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        wheel, status = self.build(self.clone(home / "deep/second"), env=env)
        self.tally[f"second machine {status}"] += 1
        return wheel

    def has_continued(self):
        log = self.top / f"tree/build/{self.soc}/a/build.log"
        return "Configuring done" not in log.read_text()


def heed_ctrl_c():
    """A shell has the jobs that it runs in the background ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(EDITS // EDITS_PER_SEED))
def test_random_acts_end_as_a_fresh_clone_does(tmp_path, env, seed):
    (tmp_path / "home").mkdir()
    env[TEAM] = f"file://{tmp_path}/team"
    checkout = Checkout(tmp_path / "first", env, random.Random(seed))
    checkout.build()
    checkout.write("tree/a/part.c", "int part(void) {{ return 9; }}")
    tally = checkout.tally
    tally["continued"] = checkout.build()[1] == "built" and checkout.has_continued()
    acts = []
    wheels = set()
    for number in range(EDITS_PER_SEED):
        acts.append(checkout.act())
        right = checkout.build_clone(tmp_path / "clean")
        if number % 4 == 1:
            second = checkout.build_on_second_machine(tmp_path / "other")
            assert second == right, f"the second machine's steps are stale after {acts}"
        rebuilt, status = checkout.build()
        assert rebuilt == right, f"stale after {acts}"
        present = {name: (checkout.top / name).read_bytes() for name in checkout.written}
        assert present == checkout.written, f"a file of the user's has changed after {acts}"
        if number % 4 == 3:
            second = checkout.build_on_second_machine(tmp_path / "other")
            assert second == right, f"the team's cache is stale after {acts}"

        wheels.add(right)
        tally["continued" if status == "built" and checkout.has_continued() else status] += 1
    print(f"seed {seed}: {dict(tally)}, {len(wheels)} wheels")
    # It would prove little if all builds were clean, or if the acts changed nothing.
    assert tally["continued"]
    assert tally["second machine cached"]
    assert tally["steps: local"]
    assert tally["steps: team"]
    assert len(wheels) > 3
