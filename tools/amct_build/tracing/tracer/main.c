// Reads the command line, and ends as the traced command did.

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tracer.h"

static int end_like(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const struct rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

int main(int count, char** words) {
  if (count < 3) {
    fputs("usage: tracer LOG COMMAND [ARGUMENT]...\n       tracer --self-test FOLDER\n", stderr);
    return CANNOT_TRACE;
  }
  if (strcmp(words[1], "--self-test") == 0) return self_test(words[2]);
  if (strcmp(words[1], "--act") == 0) return act_for_self_test(words[2]);
  if (strcmp(words[1], "--steps") == 0 && count >= 8) {
    if (!start_steps(words + 2)) {
      perror("tracer: cannot reach the builder");
      return CANNOT_TRACE;
    }
    words += 5;
  }
  return end_like(trace(words[1], words + 2));
}
