// Logs what a process prints, and each other use of its standard input, output and error.

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "tracer.h"

enum { MOST_PRINTED = 1 << 18 };  // bytes, by one program

static struct {
  unsigned program;
  unsigned bytes;
} printed[MOST_PIDS];

void log_stream_use(pid_t pid, int descriptor, const char* how) {
  char target[PATH_MAX];
  if (!read_descriptor(pid, descriptor, target)) return;
  if (*how || !is_repetition(pid, USED_STREAM, target)) log_record(USED_STREAM, pid, how, target);
}

static bool has_room(pid_t pid, size_t size) {
  if (printed[pid].program != program_number(pid)) printed[pid].bytes = 0;
  printed[pid].program = program_number(pid);
  if (size > MOST_PRINTED - printed[pid].bytes) return false;
  printed[pid].bytes += (unsigned)size;
  return true;
}

void log_printing(pid_t pid, int descriptor, unsigned long address, size_t size) {
  static char bytes[MOST_PRINTED];
  static char text[2 * MOST_PRINTED + 1];
  char target[PATH_MAX];
  if (!size) return;
  if (!has_room(pid, size) || !read_bytes(pid, address, bytes, size)) {
    log_stream_use(pid, descriptor, "");
  } else if (read_descriptor(pid, descriptor, target)) {
    log_record(PRINTED, pid, to_hexadecimal(bytes, size, text), target);
  }
}

void log_printing_of_pieces(pid_t pid, int descriptor, unsigned long address, size_t count) {
  for (size_t index = 0; index < count && index < IOV_MAX; ++index) {
    struct iovec piece;
    if (!read_bytes(pid, address + index * sizeof piece, &piece, sizeof piece)) {
      log_stream_use(pid, descriptor, "");
      return;
    }
    log_printing(pid, descriptor, (unsigned long)piece.iov_base, piece.iov_len);
  }
}
