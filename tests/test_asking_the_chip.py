"""The import asks for the chip in another process, whatever kind of process it runs in."""

import shutil
import sys

import pytest

from trees import REPOSITORY, library, run

# Like CANN, it reads the choice of a card at its first call, and never again.
RUNTIME = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static const char *card;
const char *chosen_card(void) {
  if (!card) card = getenv("ASCEND_RT_VISIBLE_DEVICES");
  return card = card ? card : "0";
}
const char *aclrtGetSocName(void) {
  puts("a banner");
  fflush(stdout);
  if (getenv("CRASH")) raise(9);
  if (getenv("HANG")) pause();
  chosen_card();
  return "Ascend950PR_9599";
}
"""


@pytest.fixture
def cann(empty):
    return library(empty, "../cann/libascendcl.so", RUNTIME)


def test_card_can_be_chosen_after_the_import(solo, cann):
    solo.build("--soc", "A2,A5")
    code = f"""if True:
        import ctypes, os
        cann = ctypes.CDLL({str(cann)!r})  # no variable leads to it
        cann.chosen_card.restype = ctypes.c_char_p
        from amct_ops import a
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "3"
        print(a.value(), cann.chosen_card().decode())
    """
    assert solo.python("-c", code).stdout == "dav-3510 3\n"


@pytest.mark.parametrize(
    ("before", "chip"),
    [
        ("sys.executable = ''", "Ascend950PR_9599"),
        ("sys.executable = '/bin/false'; sys.base_exec_prefix = '/nowhere'", "Ascend950PR_9599"),
        ("signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "Ascend950PR_9599"),
        ("os.close(0)", "Ascend950PR_9599"),
        ("os.environ['CRASH'] = '1'", ""),
        ("os.environ['HANG'] = '1'; _chip._PATIENCE_SECONDS = 0.1", ""),
        ("del os.environ['LD_LIBRARY_PATH'], os.posix_spawn", ""),  # so no child can have started
    ],
)
def test_question_is_safe_in_any_process_and_from_a_zip_file(empty, cann, before, chip):
    archive = shutil.make_archive(empty / "runtime", "zip", REPOSITORY / "amct_ops")
    code = f"import os, signal, sys, _chip; {before}; print(_chip.chip_name())"
    env = empty.env | {"PYTHONPATH": archive, "LD_LIBRARY_PATH": str(cann.parent)}
    done = run([sys.executable, "-c", code], env=env)
    assert (done.stdout, done.stderr) == (f"{chip}\n", "")
