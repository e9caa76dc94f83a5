// Keeps the tracer on one core with a process that stops again and again.
//
// The two take turns, so they need only one. The kernel would give each an idle core, and waking
// that at every stop can take five times as long as the stop itself, above all in a virtual
// machine. No process can tell: it is released before it asks for its cores or starts a child.

#include <sched.h>
#include <sys/time.h>

#include "tracer.h"

enum { STOPS_IN_A_ROW = 6, PINNED_MICROSECONDS = 10000 };

static pid_t last_stopped;
static unsigned stops;
static pid_t pinned;
static cpu_set_t its_cores;
static cpu_set_t our_cores;

// SIGALRM interrupts the tracer's wait. It repeats, in case it comes just before that begins.
void set_alarm(long microseconds) {
  const struct itimerval timer = {{0, microseconds}, {0, microseconds}};
  setitimer(ITIMER_REAL, &timer, NULL);
}

static void pin(pid_t pid) {
  const size_t core = (size_t)sched_getcpu();  // very large, if that fails
  if (sched_getaffinity(pid, sizeof its_cores, &its_cores) != 0) return;
  if (sched_getaffinity(0, sizeof our_cores, &our_cores) != 0) return;
  if (core >= CPU_SETSIZE || !CPU_ISSET(core, &its_cores)) return;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  if (sched_setaffinity(pid, sizeof one, &one) != 0) return;
  sched_setaffinity(0, sizeof one, &one);
  pinned = pid;
  set_alarm(PINNED_MICROSECONDS);
}

void count_stop(pid_t pid) {
  if (pid != last_stopped) release_core();
  last_stopped = pid;
  if (++stops == STOPS_IN_A_ROW) pin(pid);
}

void release_core(void) {
  stops = 0;
  if (!pinned) return;
  set_alarm(0);
  sched_setaffinity(pinned, sizeof its_cores, &its_cores);
  sched_setaffinity(0, sizeof our_cores, &our_cores);
  pinned = 0;
}

void release_child(pid_t child, pid_t parent) {
  cpu_set_t cores;
  release_core();
  if (sched_getaffinity(parent, sizeof cores, &cores) == 0) {
    sched_setaffinity(child, sizeof cores, &cores);
  }
}
