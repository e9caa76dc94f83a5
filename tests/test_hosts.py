"""Users' machines: containers, Chinese locales, and files that were saved on Windows."""

import os
import shlex
import sys

import pytest

from trees import OPS_BUILD, link, returning, run, script

# As a GCC that has its Chinese messages.
TRANSLATING_COMPILER = """
    errors=$(LC_ALL=C cc "$@" 2>&1 >&3); status=$?
    colon=\N{FULLWIDTH COLON}
    printf '%s\\n' "$errors" | sed "s/ error: / 错误$colon/; s/ warning: / 警告$colon/" |
      iconv -f utf-8 -t {encoding} >&2
    exit $status
"""


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_chinese_messages_are_read_as_english_ones(solo, tmp_path, encoding):
    body = "exec 3>&1" + TRANSLATING_COMPILER.format(encoding=encoding)
    solo.env |= {"CC": str(script(tmp_path / "chinese", body)), "GITHUB_ACTIONS": "true"}
    later = "".join(f"int later{number} = ;\n" for number in range(40))
    solo.write("a/a.c", f'#warning "old"\nint first = the_cause;\n{later}')
    log, _, error = solo.fails().partition("\nerror: ")
    assert "1 warning in" in log
    assert "the_cause" in error
    assert "错误" in error
    assert "::error file=a/a.c,line=2::" in error


def test_source_in_gbk_is_quoted_in_the_error(solo):
    solo.write("a/a.c", "#error 不支持的芯片\n".encode("gbk"))
    assert "不支持的芯片" in solo.fails()


@pytest.mark.parametrize(
    ("name", "first_line", "command"),
    [
        ("gen.sh", "#!/bin/bash", "./gen.sh"),
        ("gen.sh", "set -e", "bash gen.sh"),
        ("gen.py", "#!/usr/bin/env python3", "./gen.py"),
        ("gen", "#!/bin/sh", None),
    ],
)
def test_script_with_windows_line_ends_is_named(solo, name, first_line, command):
    solo.write(f"a/{name}", f"{first_line}\r\nexit\r\n".encode()).chmod(0o755)
    if command:
        solo.write("a/op.toml", f"commands = ['{command}']")
    else:
        solo.append("a/CMakeLists.txt", "add_custom_target(g ALL COMMAND ${CMAKE_SOURCE_DIR}/gen)")
    assert f"a/{name} has Windows line ends" in solo.fails()


def test_line_ends_are_not_blamed_for_a_python_error(solo):
    solo.write("a/gen.py", b"#!/usr/bin/env python3\r\nraise SystemExit('no input')\r\n")
    solo.write("a/op.toml", "commands = ['python3 ./gen.py']")
    assert "line ends" not in solo.fails()


@pytest.mark.needs("unshare")
def test_build_goes_on_from_a_lower_layer_of_an_image(solo, tmp_path):
    solo.build()
    solo.write("a/a.c", returning('"edited"'))
    solo.write("a/python/a/new.py", "")
    upper, work = tmp_path / "upper", tmp_path / "overlay-work"
    upper.mkdir()
    work.mkdir()
    options = f"lowerdir={solo.root},upperdir={upper},workdir={work},userxattr"
    lines = f"""
        mount -t overlay overlay -o {options} {solo.root}
        cd {solo.root}
        {shlex.join(OPS_BUILD)}
        ls -A staging staging/amct_ops/a
        grep -q edited staging/amct_ops/a/liba.so
    """
    listing = run(["unshare", "-rm", "sh", "-ec", lines], env=solo.env).stdout
    assert "new.py" in listing
    assert ".old" not in listing


@pytest.mark.slow
@pytest.mark.needs("strace")
def test_refused_ptrace_names_dockers_option(solo):
    command = ["strace", "--follow-forks", "--output=/dev/null", "--trace=none", *OPS_BUILD]
    assert "--cap-add SYS_PTRACE" in run(command, cwd=solo.root, env=solo.env).stderr


def test_interrupt_while_the_modules_load_is_quiet(solo):
    solo.write("../site/hashlib.py", "import signal; signal.raise_signal(signal.SIGINT)")
    done = solo.run(env={"PYTHONPATH": str(solo / "../site")}, check=False)
    assert (done.returncode, done.stderr) == (130, "")


# NFS keeps a file that is removed while it is open, under another name, until it is closed.
AS_ON_NFS = """
import os, runpy
unlink = os.unlink
def keep_if_open(path, *, dir_fd=None):
    if os.path.basename(path) != "lock":
        return unlink(path, dir_fd=dir_fd)
    os.rename(path, str(path)[:-4] + ".nfs0001", src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
os.unlink = keep_if_open
runpy.run_module("amct_build", run_name="__main__")
"""


def test_clean_works_where_an_open_file_cannot_be_removed(solo):
    solo.build()
    run([sys.executable, "-c", AS_ON_NFS, "clean"], cwd=solo.root, env=solo.env)
    assert os.listdir(solo / "build") == [".ops_build"]
    assert os.listdir(solo / "build/.ops_build") == [".nfs0001"]


def test_old_toolkits_linked_folders_count_as_the_toolkit(solo, tmp_path):
    latest = solo.write("../cann/latest/set_env.sh", "").parent
    script(latest / "../8.2.RC2/compiler/tool", ': "$PATH" "$TILE_N"')
    link(latest / "compiler", "../8.2.RC2/compiler")
    solo.env["ASCEND_HOME_PATH"] = str(latest)
    solo.add("a", "execute_process(COMMAND $ENV{ASCEND_HOME_PATH}/compiler/tool)")
    solo.build()
    assert solo.build(env={"PATH": f"{solo.env['PATH']}:{tmp_path}/more"}) == {"a": "current"}
    assert solo.build(env={"TILE_N": "2"}) == {"a": "built"}


def test_read_only_folder_that_cmake_copied_can_be_removed(solo):
    solo.write("templates/word.h", "").parent.chmod(0o550)
    solo.add("a", "file(COPY ../templates DESTINATION .)")
    as_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    for args in ([], ["--clean"], ["clean"]):
        run([*as_user, *OPS_BUILD, *args], cwd=solo.root, env=solo.env)
    assert not (solo / "build").exists()


def test_cache_that_has_lost_its_file_modes_gives_the_same_wheel(solo, tmp_path):
    script(solo / "a/tool", "true")
    solo.add("a", "install(TARGETS a DESTINATION .)\ninstall(PROGRAMS tool DESTINATION .)")
    solo.write("a/op.toml", "install = true")
    solo.build()
    for path in filter(os.path.isfile, (tmp_path / "cache").rglob("*")):
        path.chmod(0o644)
    other = solo.checkout(tmp_path / "other")
    assert other.build() == {"a": "cached"}
    assert other.last["sha256"] == solo.last["sha256"]
