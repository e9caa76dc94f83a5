// Starts the command under ptrace, follows its descendants, and ends those that outlive it.

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tracer.h"

enum {
  MOST_HELD = 4096,
  GRACE_MICROSECONDS = 500000,
};

// glibc 2.17 does not name these. The kernel's names start with PTRACE_.
enum { EVENT_SECCOMP = 7, EVENT_STOP = 128, O_EXITKILL = 1 << 20 };

// EXITKILL: when the tracer ends in any way, the kernel kills all that it traced. A process that
// lived on would keep the filter, and get ENOSYS from every open.
static const long OPTIONS = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                            PTRACE_O_TRACEEXEC | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD |
                            O_EXITKILL;

static unsigned program_numbers[MOST_PIDS];  // 0 for a process that has not been logged
static unsigned last_program_number;

// New processes that stopped before their parents reported them. They wait, so that the log has
// each one's parent before anything that it does.
static pid_t held[MOST_HELD];
static int held_count;

static volatile sig_atomic_t alarm_has_rung;
static bool command_has_ended;

unsigned program_number(pid_t pid) { return program_numbers[pid]; }

static void give_up(const char* doing) {
  fprintf(stderr, "tracer: cannot %s: %s\n", doing, strerror(errno));
  _exit(CANNOT_TRACE);
}

static void log_number(enum Kind kind, pid_t pid, int number, const char* subject) {
  char text[16];
  snprintf(text, sizeof text, "%d", number);
  log_record(kind, pid, text, subject);
}

static void on_start(pid_t child, pid_t parent, bool is_thread) {
  program_numbers[child] = ++last_program_number;
  note_process(child, true);
  note_start(child, parent, is_thread);
  log_number(STARTED, child, parent, is_thread ? "thread" : "");
  for (int index = 0; index < held_count; ++index) {
    if (held[index] == child) {
      held[index] = held[--held_count];
      resume(child, 0);
      return;
    }
  }
}

// The process's arguments, with a unit separator after each.
static const char* read_arguments(pid_t pid) {
  static char text[1 << 18];
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
  size_t size = 0;
  FILE* file = fopen(path, "re");
  if (file) {
    size = fread(text, 1, sizeof text - 1, file);
    fclose(file);
  }
  for (size_t index = 0; index < size; ++index) {
    if (text[index] == '\0') text[index] = '\x1f';
  }
  text[size] = '\0';
  return text;
}

// Gives whether the process must wait.
static bool on_exec(pid_t pid) {
  program_numbers[pid] = ++last_program_number;
  char link[64];
  char program[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/%d/exe", pid);
  if (readlink(link, program, sizeof program - 1) < 0) program[0] = '\0';
  log_record(BECAME, pid, read_arguments(pid), program);
  return ask_at_exec(pid, program);
}

static void on_end(pid_t pid, int status) {
  program_numbers[pid] = 0;
  note_process(pid, false);
  stop_waiting(pid);
  log_number(ENDED, pid, status, "");
  // A parent that is killed as it forks never reports its child.
  if (WIFSIGNALED(status)) {
    while (held_count) on_start(held[0], pid, false);
  }
}

static bool is_thread_of(pid_t pid, unsigned long child) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task/%lu", pid, child);
  return access(path, F_OK) == 0;
}

static void on_stop(pid_t pid, int status) {
  const int signal = WSTOPSIG(status);
  unsigned long child = 0;
  switch (status >> 16) {
    case 0:
      if (signal == (SIGTRAP | 0x80)) {  // at a system call, as only a process to be ended stops
        turn_call_into_exit(pid);
        break;
      }
      resume(pid, signal);  // it is on its way to the process
      return;
    case EVENT_SECCOMP:
      if (log_call(pid)) return;
      break;
    case PTRACE_EVENT_EXEC:
      if (on_exec(pid)) return;
      break;
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE:
      if (ptrace(PTRACE_GETEVENTMSG, pid, 0, &child) != 0) break;
      on_start((pid_t)child, pid, status >> 16 == PTRACE_EVENT_CLONE && is_thread_of(pid, child));
      break;
    case EVENT_STOP:
      if (signal != SIGTRAP) {  // as by Ctrl-Z: it stays stopped until it gets SIGCONT
        ptrace(PTRACE_LISTEN, pid, 0, 0);
        return;
      }
      if (!program_numbers[pid] && held_count < MOST_HELD) {
        held[held_count++] = pid;
        return;
      }
      break;
  }
  resume(pid, 0);
}

static pid_t start(char** command) {
  int gate[2];
  if (pipe2(gate, O_CLOEXEC) != 0) give_up("make a pipe");
  const pid_t child = fork();
  if (child < 0) give_up("start a process");
  if (child == 0) {
    // Waiting on a pipe, and not stopped, it ends by itself if the tracer dies now.
    char byte;
    close(gate[1]);
    if (read(gate[0], &byte, 1) != 1) _exit(CANNOT_TRACE);
    if (!install_filter()) give_up("install a seccomp filter");
    execvp(command[0], command);
    fprintf(stderr, "%s: %s\n", command[0], strerror(errno));
    _exit(127);
  }
  if (ptrace(PTRACE_SEIZE, child, 0, OPTIONS) != 0) give_up("use ptrace");
  on_start(child, 0, false);
  if (write(gate[1], "", 1) != 1) give_up("release the command");
  close(gate[0]);
  close(gate[1]);
  return child;
}

static void on_alarm(int signal) { alarm_has_rung = signal; }

// What still runs may be about to finish, as `tee` does.
static void start_grace(void) {
  command_has_ended = true;
  // SIGALRM interrupts the tracer's wait. It repeats, in case it comes just before that begins.
  const struct itimerval timer = {{0, GRACE_MICROSECONDS}, {0, GRACE_MICROSECONDS}};
  setitimer(ITIMER_REAL, &timer, NULL);
}

int trace(const char* log, char** command) {
  if (!open_log(log)) give_up("write its log");
  const pid_t root = start(command);
  // These reach the command too, which may want to tidy up. The tracer ends when the command has.
  const int left_to_the_command[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ, SIGPIPE};
  for (size_t index = 0; index < sizeof left_to_the_command / sizeof(int); ++index) {
    signal(left_to_the_command[index], SIG_IGN);
  }

  const struct sigaction action = {.sa_handler = on_alarm};
  sigaction(SIGALRM, &action, NULL);

  int outcome = 0;
  bool has_stopped = false;  // any process, since the last alarm
  for (;;) {
    if (alarm_has_rung) {
      alarm_has_rung = 0;
      // The outputs of a command that failed are of no use.
      if (command_has_ended && (outcome || !is_worth_waiting(has_stopped))) break;
      has_stopped = false;
    }
    int status;
    const pid_t pid = wait_for_process(&status);
    if (pid == 0 || (pid < 0 && errno == EINTR)) continue;
    if (pid < 0) break;
    if (WIFSTOPPED(status)) {
      has_stopped = true;
      on_stop(pid, status);
      continue;
    }
    on_end(pid, status);
    if (pid == root) {
      outcome = status;
      start_grace();
    }
  }
  signal(SIGALRM, SIG_IGN);
  log_abandoned();
  close_log();
  return outcome;
}
