// A realpath for GCC's compilers that asks after each folder only once.
//
// GCC resolves every path where a system header might be, and the C library then reads each part of
// that path as a link: 62,000 calls for torch's headers, each of which stops in the tracer. This
// gives the same answers with a tenth of the calls. The tracer still sees every link.

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SLOTS = 4096 };

static struct Folder {
  char* given;
  char* real;  // NULL if it cannot be resolved
  int error;
} folders[SLOTS];

static char* resolve(const char* path);

static char* resolve_in_c_library(const char* path) {
  static char* (*original)(const char*, char*);
  char real[PATH_MAX];  // dlsym may give an old version, which does not allocate
  if (!original) original = (char* (*)(const char*, char*))dlsym(RTLD_NEXT, "realpath");
  return original(path, real) ? strdup(real) : NULL;
}

static const struct Folder* look_up(const char* path, size_t length) {
  unsigned hash = 0;
  for (size_t index = 0; index < length; ++index) hash = hash * 31 + (unsigned char)path[index];
  struct Folder* slot = &folders[hash % SLOTS];
  if (slot->given && strlen(slot->given) == length && !memcmp(slot->given, path, length)) {
    return slot;
  }
  char* given = strndup(path, length);
  if (!given) return NULL;
  char* real = resolve(given);
  const int error = errno;
  free(slot->given);
  free(slot->real);
  *slot = (struct Folder){given, real, error};
  return slot;
}

// Gives memory from malloc.
static char* resolve(const char* path) {
  const char* slash = strrchr(path, '/');
  if (!slash || slash == path || slash[1] == '\0' || slash[1] == '.') {
    return resolve_in_c_library(path);
  }
  const struct Folder* folder = look_up(path, (size_t)(slash - path));
  if (!folder) return NULL;
  if (!folder->real) {
    errno = folder->error;
    return NULL;
  }
  char real[PATH_MAX];
  char target;
  const char* start = strcmp(folder->real, "/") == 0 ? "" : folder->real;
  const int length = snprintf(real, sizeof real, "%s%s", start, slash);
  if (length >= PATH_MAX || readlink(real, &target, 1) >= 0) return resolve_in_c_library(path);
  return errno == EINVAL ? strdup(real) : NULL;
}

char* realpath(const char* path, char* buffer) {
  // Other programs, such as ccache, may have threads, or change their folder or the files.
  const int is_compiler = strncmp(program_invocation_short_name, "cc1", 3) == 0;
  char* real = is_compiler ? resolve(path) : resolve_in_c_library(path);
  if (!real || !buffer) return real;
  strcpy(buffer, real);
  free(real);
  return buffer;
}

// What a compiler that was built with _FORTIFY_SOURCE calls.
char* __realpath_chk(const char* path, char* buffer, size_t size) {
  return size < PATH_MAX ? NULL : realpath(path, buffer);
}
