// Follows a path as the kernel is about to, and logs each link on the way and what lies at the end.
//
// This cannot wait until the build is over: links and files may have changed or gone by then.

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tracer.h"

enum { MOST_LINKS = 40, MOST_INTERPRETERS = 5, SLOTS = 1 << 16, ROOM = 4 * PATH_MAX };

// Hashes of what need not be done again. One that is overwritten only costs a repetition.
static uint64_t remembered[SLOTS];
static uint64_t generation;

void forget_paths(void) { ++generation; }

static uint64_t hash(uint64_t subject, const char* path) {
  uint64_t value = 14695981039346656037u ^ (subject * 0x9e3779b97f4a7c15u);  // FNV-1a
  value = (value ^ generation) * 1099511628211u;
  for (; *path; ++path) value = (value ^ (unsigned char)*path) * 1099511628211u;
  return value;
}

static uint64_t* slot_of(uint64_t key) { return &remembered[(key >> 32) % SLOTS]; }

bool is_repetition(pid_t pid, int what, const char* path) {
  const uint64_t key = hash((uint64_t)program_number(pid) << 16 | (uint64_t)what, path);
  const bool seen = *slot_of(key) == key;
  *slot_of(key) = key;
  return seen;
}

// Gives a link's target as the process would read it.
static bool read_link(pid_t pid, const char* link, char target[PATH_MAX]) {
  if (strcmp(link, "/proc/self") == 0 || strcmp(link, "/proc/thread-self") == 0) {
    snprintf(target, PATH_MAX, "%d", pid);
    return true;
  }
  const ssize_t length = readlink(link, target, PATH_MAX - 1);
  if (length <= 0) return false;
  target[length] = '\0';
  return true;
}

// Appends what is left of a path that leads nowhere, up to the first "..".
static void append_unreached(char* reached, char* rest) {
  for (char* name; (name = strsep(&rest, "/")) && strcmp(name, "..") != 0;) {
    if (*name && strcmp(name, ".") != 0) strcat(strcat(reached, "/"), name);
  }
}

// Writes the path with no link or ".." in it into `reached`. Gives whether something is there.
static bool resolve(pid_t pid, const char* path, bool follow, char reached[ROOM],
                    struct stat* status) {
  char pending[ROOM];
  char* rest = strcpy(pending, path);
  int links = 0;
  reached[0] = '\0';
  for (char* name; (name = strsep(&rest, "/"));) {
    if (!*name || strcmp(name, ".") == 0) continue;
    if (strcmp(name, "..") == 0) {
      if (*reached) *strrchr(reached, '/') = '\0';
      continue;
    }
    const size_t parent_length = strlen(reached);
    strcat(strcat(reached, "/"), name);
    const uint64_t as_folder = hash(0, reached);
    if (rest && *slot_of(as_folder) == as_folder) continue;
    if (lstat(reached, status) != 0) {
      append_unreached(reached, rest);
      return false;
    }
    if (S_ISDIR(status->st_mode)) *slot_of(as_folder) = as_folder;

    char target[PATH_MAX];
    const bool is_link = S_ISLNK(status->st_mode) && read_link(pid, reached, target);
    if (is_link && !is_repetition(pid, LINK, reached)) log_record(LINK, pid, target, reached);
    if (!rest && !(is_link && follow)) return true;
    if (!is_link) continue;

    char joined[ROOM];
    const int length = snprintf(joined, ROOM, "%s%s%s", target, rest ? "/" : "", rest ? rest : "");
    if (++links > MOST_LINKS || length >= 2 * PATH_MAX) return true;
    rest = strcpy(pending, joined);
    reached[target[0] == '/' ? 0 : parent_length] = '\0';
  }
  if (!*reached) strcpy(reached, "/");
  return lstat(reached, status) == 0;
}

static long long nanoseconds(struct timespec time) {
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static const char* describe(const struct stat* status, char text[96]) {
  if (S_ISDIR(status->st_mode)) return "d";
  if (S_ISLNK(status->st_mode)) return "l";
  if (!S_ISREG(status->st_mode)) return "o";
  snprintf(text, 96, "%c%lld %lld %lld %llu", status->st_mode & S_IXUSR ? 'x' : 'f',
           (long long)status->st_size, nanoseconds(status->st_mtim), nanoseconds(status->st_ctim),
           (unsigned long long)status->st_ino);
  return text;
}

static void read_elf_loader(int file, const Elf64_Ehdr* header, char name[PATH_MAX]) {
  for (unsigned index = 0; index < header->e_phnum; ++index) {
    Elf64_Phdr segment;
    const off_t offset = (off_t)(header->e_phoff + index * sizeof segment);
    if (pread(file, &segment, sizeof segment, offset) != sizeof segment) return;
    if (segment.p_type == PT_INTERP) {
      if (pread(file, name, PATH_MAX - 1, (off_t)segment.p_offset) < 0) name[0] = '\0';
      return;
    }
  }
}

// The kernel opens a script's interpreter and a program's loader with no system call.
static void read_interpreter(const char* program, char name[PATH_MAX]) {
  union {
    Elf64_Ehdr elf;
    char text[257];
  } start;
  memset(&start, 0, sizeof start);
  memset(name, 0, PATH_MAX);
  const int file = open(program, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  if (read(file, &start, sizeof start.text - 1) > 2) {
    if (strncmp(start.text, "#!", 2) == 0) {
      const char* word = start.text + 2 + strspn(start.text + 2, " \t");
      memcpy(name, word, strcspn(word, " \t\n"));
    } else if (strncmp(start.text, ELFMAG, SELFMAG) == 0 && start.text[EI_CLASS] == ELFCLASS64) {
      read_elf_loader(file, &start.elf, name);
    }
  }
  close(file);
}

static void log_program(pid_t pid, const char* program, const struct stat* status) {
  static int depth;
  if ((status->st_mode & S_ISUID) && status->st_uid != geteuid()) {
    log_record(UNTRACEABLE, pid, "", "it runs a set-user-ID program");
  }
  char name[PATH_MAX];
  char path[2 * PATH_MAX];
  read_interpreter(program, name);
  if (!name[0] || depth == MOST_INTERPRETERS) return;
  snprintf(path, sizeof path, "/proc/%d/cwd/%s", pid, name);
  ++depth;
  log_path(pid, EXECUTE, name[0] == '/' ? name : path, true);
  --depth;
}

void log_path(pid_t pid, enum Kind kind, const char* path, bool follow) {
  const bool only_looks = kind == READ || kind == STAT || kind == PROBE;
  if (only_looks && is_repetition(pid, (int)kind << 1 | follow, path)) return;
  char reached[ROOM];
  char text[96];
  struct stat status;
  const bool exists = resolve(pid, path, follow, reached, &status);
  log_record(kind, pid, exists ? describe(&status, text) : "-", reached);
  if (kind == EXECUTE && exists && S_ISREG(status.st_mode)) log_program(pid, reached, &status);
}

void log_listing(pid_t pid, const char* folder) {
  if (is_repetition(pid, LIST, folder)) return;
  DIR* entries = opendir(folder);
  if (!entries) return;
  char* names = NULL;
  size_t size = 0;
  FILE* stream = open_memstream(&names, &size);
  for (struct dirent* entry; stream && (entry = readdir(entries));) {
    const bool is_dots = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    if (!is_dots) fprintf(stream, "%s/", entry->d_name);
  }
  if (stream && fclose(stream) == 0) {
    log_record(LIST, pid, names, folder);
  } else {
    log_record(UNCACHEABLE, pid, "", "the tracer ran out of memory");
  }
  free(names);
  closedir(entries);
}
