// Writes the log. A record is four fields, and each field ends with a zero byte.

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "tracer.h"

static FILE* log_file;
static char log_buffer[1 << 16];
static int first_error;

bool open_log(const char* path) {
  log_file = fopen(path, "we");
  return log_file && setvbuf(log_file, log_buffer, _IOFBF, sizeof log_buffer) == 0;
}

void log_record(enum Kind kind, pid_t pid, const char* detail, const char* subject) {
  if (first_error) return;
  if (fprintf(log_file, "%c%c%d%c%s%c%s%c", kind, 0, pid, 0, detail, 0, subject, 0) < 0) {
    first_error = errno;
  }
  // Even if the tracer is killed, the next build must know what this one has written.
  if (kind == REPLACE) flush_log();
}

bool flush_log(void) {
  if (!first_error && fflush(log_file) != 0) first_error = errno;
  return !first_error;
}

// For bytes that may hold a zero.
const char* to_hexadecimal(const char* bytes, size_t size, char* text) {
  for (size_t index = 0; index < size; ++index) {
    text[2 * index] = "0123456789abcdef"[(unsigned char)bytes[index] >> 4];
    text[2 * index + 1] = "0123456789abcdef"[bytes[index] & 15];
  }
  text[2 * size] = '\0';
  return text;
}

// A log that lost a record gets no last record, so its reader knows. The command is not disturbed.
void close_log(void) {
  log_record(FINISHED, 0, "", "");
  if (fclose(log_file) != 0 && !first_error) first_error = errno;
  if (first_error) fprintf(stderr, "tracer: cannot write its log: %s\n", strerror(first_error));
}
