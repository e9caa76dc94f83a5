// The tracer runs a command, and logs every path that it or its descendants use.
//
//   tracer LOG COMMAND [ARGUMENT]...
//   tracer --self-test EMPTY_FOLDER
//
// A seccomp filter stops a process only at the calls that take a path, and only as it enters them.
// The outcome of a call is never seen. Instead the tracer looks at the path itself, just before.
// It needs Linux 4.8, the C library and -D_GNU_SOURCE. tracing/log.py describes the log.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

// The first field of a record.
enum Kind {
  STARTED = 'F',
  BECAME = 'X',
  ENDED = 'Z',
  FINISHED = '.',
  READ = 'R',
  EXECUTE = 'E',
  STAT = 'S',
  PROBE = 'P',
  LINK = 'L',
  LIST = 'D',
  REPLACE = 'W',
  UPDATE = 'U',
  MAKE_FOLDER = 'M',
  DELETE = 'K',
  TOUCH = 'T',
  CONNECT = 'N',
  BIND = 'B',
  UNCACHEABLE = '?',
  UNTRACEABLE = '!',
  ABANDONED = 'A',
};

// The exit status when the tracer itself fails.
enum { CANNOT_TRACE = 125 };

// processes.c
int trace(const char* log, char** command);  // gives the command's wait status
unsigned program_number(pid_t pid);          // another one after each fork and exec

// calls.c
bool install_filter(void);
void log_call(pid_t pid);

// paths.c
void log_path(pid_t pid, enum Kind kind, const char* path, bool follow);
void log_listing(pid_t pid, const char* folder);
void forget_paths(void);

// leftovers.c
void note_process(pid_t pid, bool is_alive);
bool is_worth_waiting(bool has_stopped);  // asked at each alarm once the command has ended
void log_abandoned(void);

// log.c
bool open_log(const char* path);
void log_record(enum Kind kind, pid_t pid, const char* detail, const char* subject);
void close_log(void);

// self_test.c
int self_test(const char* folder);
int act_for_self_test(const char* role);
