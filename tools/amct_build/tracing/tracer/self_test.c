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

// It prints, and starts a command that would fail if it ran.
static bool act_as_step(void) {
  int outcome = 1;
  if (write(STDOUT_FILENO, "hi", 2) == 2 && fork() == 0) {
    execl("./program", "program", "--act", "replaced", (char*)NULL);
    _exit(1);
  }
  return wait(&outcome) > 0 && outcome == 0;
}

int act_for_self_test(const char* role) {
  if (strcmp(role, "step") == 0) return !act_as_step();
  if (strcmp(role, "replaced") == 0) return mkdir("it ran", 0700) + 2;
  if (strcmp(role, "parent") == 0) return !act_as_parent();
  return access("asked by the child", F_OK) == 0;
}

static bool is_logged(const struct Expected* expected, const char* folder) {
  static char log[1 << 20];
  FILE* file = fopen("log", "r");
  if (!file) return false;
  const size_t size = fread(log, 1, sizeof log - 4, file);
  fclose(file);
  memset(log + size, 0, 4);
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

// Plays the builder: the step runs, the command in it is stood in for, and the step ends.
static int answer_questions(int questions, int answers) {
  for (int count = 1; count <= 3; ++count) {
    pid_t pid;
    if (read(questions, &pid, sizeof pid) != sizeof pid) return 1;
    if (count == 2) pid = -pid;
    if (write(answers, &pid, sizeof pid) != sizeof pid) return 1;
  }
  return 0;
}

static bool can_stand_in(char* program, const char* folder) {
  int questions[2];
  int answers[2];
  if (pipe(questions) != 0 || pipe(answers) != 0 || !freopen("printed", "w", stdout)) return false;
  if (fork() == 0) {
    close(questions[1]);
    _exit(answer_questions(questions[0], answers[1]));
  }
  char words[4][PATH_MAX + 2] = {"", "", "0"};
  snprintf(words[0], sizeof words[0], "/proc/self/fd/%d", questions[1]);
  snprintf(words[1], sizeof words[1], "/proc/self/fd/%d", answers[0]);
  snprintf(words[3], sizeof words[3], "/%s/", basename(program));
  char* options[] = {words[0], words[1], words[2], words[3]};
  char act[] = "--act";
  char role[] = "step";
  char* command[] = {program, act, role, NULL};
  if (!start_steps(options)) return false;
  close(answers[1]);
  const struct Expected printed = {PRINTED, "6869", "printed"};
  return trace("log", command) == 0 && access("it ran", F_OK) != 0 && is_logged(&printed, folder);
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

  // In a process of its own, as the tracer runs once. Steps are not needed for a right build.
  int steps_outcome = 1;
  if (fork() == 0) {
    _exit(!can_stand_in(program, folder));
  }
  wait(&steps_outcome);

  char act[] = "--act";
  char role[] = "parent";
  char* command[] = {program, act, role, NULL};
  if (trace("log", command) != 0) return fail("breaks the program that it runs", program);

  for (size_t index = 0; index < sizeof EXPECTED / sizeof EXPECTED[0]; ++index) {
    if (!is_logged(&EXPECTED[index], folder)) {
      return fail("missed a use of the file", EXPECTED[index].name);
    }
  }
  puts(steps_outcome ? "tracer: self-test passed" : "tracer: self-test passed, with steps");
  return 0;
}
