// Reads the memory and the descriptors of a stopped process. A text needs room for PATH_MAX bytes.

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tracer.h"

// Copies at most `size` bytes, and gives how many. It stops early at the end of a page.
static size_t read_memory(pid_t pid, unsigned long address, void* out, size_t size) {
  const size_t left_in_page = 4096 - address % 4096;
  if (size > left_in_page) size = left_in_page;
  const struct iovec ours = {out, size};
  const struct iovec theirs = {(void*)address, size};
  if (process_vm_readv(pid, &ours, 1, &theirs, 1, 0) == (ssize_t)size) return size;

  // gVisor, and Docker on old kernels, refuse that call.
  const size_t skipped = address % sizeof(long);
  errno = 0;
  const long word = ptrace(PTRACE_PEEKDATA, pid, address - skipped, 0);
  if (errno) return 0;
  if (size > sizeof word - skipped) size = sizeof word - skipped;
  memcpy(out, (const char*)&word + skipped, size);
  return size;
}

bool read_bytes(pid_t pid, unsigned long address, void* out, size_t size) {
  for (size_t done = 0, count; done < size; done += count) {
    count = read_memory(pid, address + done, (char*)out + done, size - done);
    if (!count) return false;
  }
  return true;
}

bool read_text(pid_t pid, unsigned long address, char* text) {
  for (size_t done = 0, count; done < PATH_MAX; done += count) {
    const size_t room = PATH_MAX - done;
    count = read_memory(pid, address + done, text + done, room < 256 ? room : 256);
    if (!count) {
      if (errno != ESRCH) log_record(UNCACHEABLE, pid, "", "its memory cannot be read");
      return false;
    }
    if (memchr(text + done, '\0', count)) return true;
  }
  return false;  // too long, so the call fails too
}

// Where a descriptor of the process leads, such as /a/b or pipe:[123], or its current folder.
bool read_descriptor(pid_t pid, int descriptor, char* path) {
  char link[64];
  if (descriptor == AT_FDCWD) {
    snprintf(link, sizeof link, "/proc/%d/cwd", pid);
  } else {
    snprintf(link, sizeof link, "/proc/%d/fd/%d", pid, descriptor);
  }
  const ssize_t length = readlink(link, path, PATH_MAX - 1);
  if (length < 0 && errno == EACCES) log_record(UNCACHEABLE, pid, "", "its folder cannot be read");
  if (length <= 0) return false;
  path[length] = '\0';
  return true;
}
