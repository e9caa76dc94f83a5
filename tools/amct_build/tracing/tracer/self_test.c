// Traces the tracer's own program while it makes known calls, and sees that the log has them all.
//
// A kernel or a sandbox may accept ptrace and seccomp, and still not report what they promise.

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tracer.h"

static const struct Expected {
  enum Kind kind;
  const char* detail;  // how it starts
  const char* name;
} EXPECTED[] = {
    {LINK, "input", "link"},  {READ, "f6 ", "input"},      {STAT, "-", "absent/header"},
    {LIST, "only/", "inner"}, {REPLACE, "-", "inner/new"}, {DELETE, "f0 ", "inner/new"},
    {REPLACE, "-", "moved"},  {EXECUTE, "x", "script"},    {PROBE, "-", "asked by the child"},
};

static bool write_file(const char* path, const char* text, mode_t mode) {
  FILE* file = fopen(path, "w");
  return file && fputs(text, file) >= 0 && fclose(file) == 0 && chmod(path, mode) == 0;
}

static bool act_as_parent(void) {
  struct stat status;
  DIR* folder = opendir("inner");
  const bool has_looked = folder && readdir(folder) && open("inner/../link", O_RDONLY) >= 0 &&
                          stat("absent/header", &status) != 0;
  if (!has_looked) return false;
  if (openat(dirfd(folder), "new", O_WRONLY | O_CREAT | O_TRUNC, 0600) < 0) return false;
  if (rename("inner/new", "moved") != 0) return false;

  int outcome = 1;
  if (fork() == 0) {
    execl("./script", "script", (char*)NULL);
    _exit(1);
  }
  return wait(&outcome) > 0 && outcome == 0;
}

int act_for_self_test(const char* role) {
  if (strcmp(role, "parent") == 0) return !act_as_parent();
  return access("asked by the child", F_OK) == 0;
}

static bool is_logged(const struct Expected* expected, const char* log, size_t size,
                      const char* folder) {
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, expected->name);
  for (const char* kind = log; kind < log + size;) {
    const char* pid = kind + strlen(kind) + 1;
    const char* detail = pid + strlen(pid) + 1;
    const char* subject = detail + strlen(detail) + 1;
    const bool matches = kind[0] == (char)expected->kind && strcmp(subject, path) == 0 &&
                         strncmp(detail, expected->detail, strlen(expected->detail)) == 0;
    if (matches) return true;
    kind = subject + strlen(subject) + 1;
  }
  return false;
}

static int fail(const char* problem, const char* subject) {
  fprintf(stderr, "tracer: %s: %s\n", problem, subject);
  return CANNOT_TRACE;
}

int self_test(const char* given) {
  char program[PATH_MAX] = "";
  char folder[PATH_MAX];
  const bool is_ready = readlink("/proc/self/exe", program, sizeof program - 1) > 0 &&
                        chdir(given) == 0 && getcwd(folder, sizeof folder) &&
                        symlink(program, "program") == 0 && symlink("input", "link") == 0 &&
                        mkdir("inner", 0700) == 0 && write_file("inner/only", "", 0600) &&
                        write_file("input", "input\n", 0600) &&
                        write_file("script", "#!./program --act\n", 0700);
  if (!is_ready) return fail("cannot prepare its self-test", strerror(errno));

  char act[] = "--act";
  char role[] = "parent";
  char* command[] = {program, act, role, NULL};
  if (trace("log", command) != 0) return fail("breaks the program that it runs", program);

  static char log[1 << 20];
  FILE* file = fopen("log", "r");
  const size_t size = file ? fread(log, 1, sizeof log - 4, file) : 0;
  for (size_t index = 0; index < sizeof EXPECTED / sizeof EXPECTED[0]; ++index) {
    if (!is_logged(&EXPECTED[index], log, size, folder)) {
      return fail("missed a use of the file", EXPECTED[index].name);
    }
  }
  puts("tracer: self-test passed");
  return 0;
}
