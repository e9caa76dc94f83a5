// Decides how long to wait for the processes that outlive the command.
//
// A job in the background may yet write an output, so it is waited for while it works. A daemon has
// a session of its own, and is not. What either was writing when it is killed goes into the log.

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tracer.h"

// An alarm rings every half second.
enum { MOST_ALIVE = 1 << 15, MOST_IDLE_ALARMS = 20, MOST_ALARMS = 120 };

static pid_t alive[MOST_ALIVE];
static int alive_count;
static int alarms;
static int idle_alarms;

void note_process(pid_t pid, bool is_alive) {
  if (is_alive) {
    if (alive_count < MOST_ALIVE) alive[alive_count++] = pid;
    return;
  }
  for (int index = alive_count - 1; index >= 0; --index) {
    if (alive[index] == pid) {
      alive[index] = alive[--alive_count];
      return;
    }
  }
}

static bool is_background_job(pid_t pid) { return getsid(pid) == getsid(0); }

// The state follows the program's name, which is in brackets and may hold any character.
static bool is_running(pid_t pid) {
  char text[256] = "";
  snprintf(text, sizeof text, "/proc/%d/stat", pid);
  FILE* file = fopen(text, "re");
  if (!file) return false;
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  const char* name_end = strrchr(text, ')');
  return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

bool is_worth_waiting(bool has_stopped) {
  bool has_job = false;
  bool is_working = has_stopped;
  for (int index = 0; index < alive_count; ++index) {
    if (!is_background_job(alive[index])) continue;
    has_job = true;
    is_working |= is_running(alive[index]);
  }
  idle_alarms = is_working ? 0 : idle_alarms + 1;
  return has_job && idle_alarms < MOST_IDLE_ALARMS && ++alarms < MOST_ALARMS;
}

// The mode of each link in that folder shows whether the file is open for writing.
static void log_open_files(pid_t pid) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/proc/%d/fd", pid);
  DIR* links = opendir(path);
  if (!links) return;
  for (struct dirent* link; (link = readdir(links));) {
    struct stat status;
    if (fstatat(dirfd(links), link->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    const ssize_t length = readlinkat(dirfd(links), link->d_name, path, sizeof path - 1);
    if (length <= 0 || !(status.st_mode & S_IWUSR)) continue;
    path[length] = '\0';
    if (path[0] == '/') log_record(ABANDONED, pid, "", path);
  }
  closedir(links);
}

void log_abandoned(void) {
  for (int index = 0; index < alive_count; ++index) {
    log_open_files(alive[index]);
    if (alarms == MOST_ALARMS && is_background_job(alive[index])) {
      log_record(ABANDONED, alive[index], "", "");
    }
  }
}
