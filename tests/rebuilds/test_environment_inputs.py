"""A result depends on variables, the machine and the clock. It keeps no secret."""

import time

import pytest

from habits import DEFINE, printed_by, word_operator
from trees import OPS_BUILD, run, script, snapshot

GETENV = '#include <stdio.h>\n#include <stdlib.h>\nint main(void) { puts(getenv("TILE_M")); }'
READERS = {
    "a program of the user's": "${CMAKE_SOURCE_DIR}/tiler",
    "a computed name": "python3 ${CMAKE_SOURCE_DIR}/computed.py m",
    "an unpacked script": 'sh -c "tar xf ${CMAKE_SOURCE_DIR}/packed.tgz; sh inner.sh"',
}


@pytest.mark.parametrize("reader", READERS)
def test_variable_counts_wherever_its_name_is(solo, tmp_path, reader):
    run(["cc", "-xc", "-", "-o", solo / "a/tiler"], input=GETENV)
    solo.write("a/computed.py", "import os, sys\nprint(os.environ['TILE_' + sys.argv[1].upper()])")
    script(tmp_path / "inner.sh", "echo $TILE_M")
    run(["tar", "czf", solo / "a/packed.tgz", "-C", tmp_path, "inner.sh"])
    word_operator(solo, printed_by(READERS[reader]))
    for word in ("16", "32"):
        solo.build(env={"TILE_M": word})
        assert solo.value("a") == word
    assert solo.build(env={"TILE_M": "32", "SSH_TTY": "other"}) == {"a": "current"}


@pytest.mark.needs("unshare")
@pytest.mark.parametrize(
    ("mounted", "file"), [("/proc/cpuinfo", "/proc/cpuinfo"), ("/sys/class", "/sys/class/chip")]
)
def test_what_the_kernel_says_of_the_machine_counts(solo, tmp_path, mounted, file):
    if run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    word_operator(solo, printed_by(f'sed "s/.*: //" {file}'))
    for word in ("old", "new"):
        solo.write(f"../machine{file}", f"flags : {word}\n")
        line = f'mount --bind ../machine{mounted} {mounted} && exec "$@"'
        run(["unshare", "-rm", "sh", "-c", line, "sh", *OPS_BUILD], cwd=solo.root, env=solo.env)
        assert solo.value("a") == word


def test_build_that_runs_date_is_not_kept(solo):
    word_operator(solo, printed_by("date +%s%N"))
    solo.build()
    first = solo.value("a")
    solo.build()
    assert solo.value("a") != first


def test_cmake_sees_the_real_date_and_compilers_a_fixed_one(solo):
    word_operator(solo, 'string(TIMESTAMP word "%Y")' + DEFINE)
    solo.write("a/a.c", 'const char *value(void) { return WORD " " __DATE__; }')
    solo.build()
    assert solo.value("a") == time.strftime("%Y Jan  1 1980")


def test_cache_is_private_and_holds_no_definition(solo, tmp_path):
    solo.add("a", "message(STATUS ${MIRROR})\nfile(WRITE ${CMAKE_SOURCE_DIR}/.netrc ${MIRROR})")
    solo.build("-D", "MIRROR=me:not-a-real-password")
    cache = tmp_path / "cache/ops_build"
    assert not any(b"not-a-real-password" in data for data in snapshot(cache).values())
    assert cache.stat().st_mode & 0o077 == 0


@pytest.mark.needs("ccache")
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_profile_from_a_training_build_fits_the_next(solo, generator):
    solo.env["CMAKE_GENERATOR"] = generator
    cmake = """
        target_compile_options(a PRIVATE -fprofile-${STAGE}=${CMAKE_SOURCE_DIR}/pgo -Werror)
        target_link_libraries(a PRIVATE gcov)
    """
    solo.add("a", cmake)
    for stage in ("generate", "use"):
        solo.build("-D", f"STAGE={stage}")
        assert solo.value("a") == "dav-2201"
