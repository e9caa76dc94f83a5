"""Users' machines: containers, Chinese locales, and files that were saved on Windows."""

import shlex

import pytest

from trees import OPS_BUILD, returning, run, script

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
