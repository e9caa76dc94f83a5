// Asks the builder about the commands that may be steps, and ends those that it stands in for.
//
// A process waits for its answer while all others go on. A question is a record in the log, and the
// process's id on a pipe. Its answer is that id on another pipe, negated to stand in.
// The answer 0 ends all questions.

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tracer.h"

enum { MOST_WAITING = 4096 };

static int questions = -1;
static int answers = -1;
static long shortest_milliseconds;
static const char* known_programs;

static long first_exec_times[MOST_PIDS];  // 0 for a process that has only forked
static bool is_stood_in_for[MOST_PIDS];
static pid_t waiting[MOST_WAITING];
static int waiting_count;

bool start_steps(char** options) {
  questions = open(options[0], O_WRONLY | O_CLOEXEC);
  answers = open(options[1], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  shortest_milliseconds = atol(options[2]);
  known_programs = options[3];
  return questions >= 0 && answers >= 0;
}

bool has_steps(void) { return known_programs; }

static long milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Gives whether the process must now wait.
static bool ask(enum Kind question, pid_t pid) {
  if (answers < 0 || waiting_count == MOST_WAITING) return false;
  char time[24];
  snprintf(time, sizeof time, "%ld", milliseconds());
  log_record(question, pid, time, "");
  if (!flush_log() || write(questions, &pid, sizeof pid) != sizeof pid) return false;
  waiting[waiting_count++] = pid;
  return true;
}

static void add_file(FILE* text, pid_t pid, const char* name) {
  char bytes[4096];
  char digits[2 * sizeof bytes + 1];
  snprintf(bytes, sizeof bytes, "/proc/%d/%s", pid, name);
  const int file = open(bytes, O_RDONLY | O_CLOEXEC);
  fputc(' ', text);
  for (ssize_t size; (size = read(file, bytes, sizeof bytes)) > 0;) {
    fputs(to_hexadecimal(bytes, (size_t)size, digits), text);
  }
  close(file);
}

static void add_descriptors(FILE* text, pid_t pid) {
  char target[PATH_MAX];
  char digits[2 * PATH_MAX + 1];
  snprintf(target, sizeof target, "/proc/%d/fd", pid);
  DIR* links = opendir(target);
  if (!links) return;
  for (struct dirent* link; (link = readdir(links));) {
    const ssize_t length = readlinkat(dirfd(links), link->d_name, target, sizeof target);
    if (length <= 0) continue;
    fprintf(text, " %s:%s", link->d_name, to_hexadecimal(target, (size_t)length, digits));
  }
  closedir(links);
}

static bool log_context(pid_t pid) {
  char folder[PATH_MAX];
  char* detail = NULL;
  size_t size = 0;
  FILE* text = open_memstream(&detail, &size);
  if (!text) return false;
  fprintf(text, "%ld", milliseconds());
  add_file(text, pid, "cmdline");
  add_file(text, pid, "environ");
  add_descriptors(text, pid);
  const bool is_known = fclose(text) == 0 && read_descriptor(pid, AT_FDCWD, folder);
  if (is_known) log_record(CONTEXT, pid, detail, folder);
  free(detail);
  return is_known;
}

void note_start(pid_t child, pid_t parent, bool is_thread) {
  first_exec_times[child] = is_thread ? first_exec_times[parent] : 0;
  is_stood_in_for[child] = false;
}

bool ask_at_exec(pid_t pid, const char* program) {
  if (!has_steps() || !log_context(pid)) return false;
  if (!first_exec_times[pid]) first_exec_times[pid] = milliseconds();
  char name[PATH_MAX + 2];
  snprintf(name, sizeof name, "/%s/", basename(program));
  return strstr(known_programs, name) && ask(STARTING, pid);
}

bool ask_at_exit(pid_t pid) {
  const long start = first_exec_times[pid];
  const bool is_slow = start && milliseconds() - start >= shortest_milliseconds;
  return is_slow && !is_stood_in_for[pid] && ask(ENDING, pid);
}

void resume(pid_t pid, long signal) {
  ptrace(is_stood_in_for[pid] ? PTRACE_SYSCALL : PTRACE_CONT, pid, 0, signal);
}

// Makes the call that it has stopped at exit_group(0). As execve returns, this does nothing.
void turn_call_into_exit(pid_t pid) {
  struct user_regs_struct registers;
  struct iovec space = {&registers, sizeof registers};
  if (ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &space) != 0) return;
#ifdef __x86_64__
  registers.orig_rax = SYS_exit_group;
  registers.rdi = 0;
#else
  int number = SYS_exit_group;
  struct iovec number_space = {&number, sizeof number};
  ptrace(PTRACE_SETREGSET, pid, 0x404, &number_space);  // NT_ARM_SYSTEM_CALL, since Linux 3.19
  registers.regs[0] = 0;
#endif
  ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &space);
}

// Gives whether it was waiting.
bool stop_waiting(pid_t pid) {
  for (int index = 0; index < waiting_count; ++index) {
    if (waiting[index] == pid) {
      waiting[index] = waiting[--waiting_count];
      return true;
    }
  }
  return false;
}

static void read_answers(void) {
  pid_t answer;
  ssize_t size;
  while ((size = read(answers, &answer, sizeof answer)) == sizeof answer) {
    if (!answer) break;
    const pid_t pid = abs(answer);
    if (!stop_waiting(pid)) continue;  // it was killed meanwhile
    is_stood_in_for[pid] = answer < 0;
    resume(pid, 0);
  }
  if (size >= 0) {  // the builder is gone or has given up, so each command simply runs
    answers = -1;
    while (waiting_count) resume(waiting[--waiting_count], 0);
  }
}

static void on_child_signal(int signal) { (void)signal; }

// Does what waitpid does, but gives 0 when an answer has come.
pid_t wait_for_process(int* status) {
  if (!waiting_count) return waitpid(-1, status, __WALL);

  // SIGCHLD comes only inside ppoll, so no stop is missed between the two calls.
  sigset_t child_signal;
  sigset_t usual;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_signal, &usual);
  signal(SIGCHLD, on_child_signal);
  read_answers();
  const pid_t pid = waitpid(-1, status, __WALL | WNOHANG);
  if (!pid) {
    struct pollfd readable = {answers, POLLIN, 0};
    sigdelset(&usual, SIGCHLD);
    ppoll(&readable, 1, NULL, &usual);
  }
  return pid;
}
