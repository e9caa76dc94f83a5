// The first process of a virtual machine: runs the tracer's self-test as root and as another user.

#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

static void test_as(uid_t user, const char* folder) {
  int status = -1;
  if (fork() == 0) {
    if (mkdir(folder, 0755) == 0 && chown(folder, user, user) == 0 && setuid(user) == 0) {
      execl("/tracer", "tracer", "--self-test", folder, (char*)NULL);
    }
    _exit(1);
  }
  wait(&status);
  struct utsname system;
  uname(&system);
  printf("%s, user %d: status %d (Linux %s)\n", system.machine, user, status, system.release);
  fflush(stdout);
}

int main(void) {
  chmod("/", 0755);
  mkdir("/proc", 0755);
  mount("proc", "/proc", "proc", 0, NULL);
  test_as(0, "/first");
  test_as(1000, "/second");
  return reboot(RB_POWER_OFF);
}
