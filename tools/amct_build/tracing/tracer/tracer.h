// The tracer runs a command, and logs every path that it or its descendants use.
//
//   tracer [--steps QUESTIONS ANSWERS MILLISECONDS /PROGRAM/NAMES/] LOG COMMAND [ARGUMENT]...
//   tracer --self-test EMPTY_FOLDER
//
// A seccomp filter stops a process only at the calls that take a path, and only as it enters them.
// The outcome of a call is never seen. Instead the tracer looks at the path itself, just before.
// With --steps, it asks the builder about each command that starts one of the named programs, and
// about each that succeeds after so many milliseconds.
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
  CONTEXT = 'C',
  NEEDS_ABSENT = 'V',
  PRINTED = 'O',
  USED_STREAM = 'I',
  STARTING = '<',
  ENDING = '>',
};

// The exit status when the tracer itself fails.
enum { CANNOT_TRACE = 125 };
enum { MOST_PIDS = 1 << 22 };  // the kernel's own limit

// processes.c
int trace(const char* log, char** command);  // gives the command's wait status
unsigned program_number(pid_t pid);          // another one after each fork and exec

// calls.c
bool install_filter(void);
bool log_call(pid_t pid);  // gives whether the process must wait

// memory.c
bool read_bytes(pid_t pid, unsigned long address, void* out, size_t size);
bool read_text(pid_t pid, unsigned long address, char* text);
bool read_descriptor(pid_t pid, int descriptor, char* target);

// steps.c
bool start_steps(char** options);
bool has_steps(void);
void note_start(pid_t child, pid_t parent, bool is_thread);
bool ask_at_exec(pid_t pid, const char* program);  // these two give whether it must wait
bool ask_at_exit(pid_t pid);
bool stop_waiting(pid_t pid);
pid_t wait_for_process(int* status);
void resume(pid_t pid, long signal);
void turn_call_into_exit(pid_t pid);

// streams.c
void log_printing(pid_t pid, int descriptor, unsigned long address, size_t size);
void log_printing_of_pieces(pid_t pid, int descriptor, unsigned long address, size_t count);
void log_stream_use(pid_t pid, int descriptor, const char* how);

// paths.c
void log_path(pid_t pid, enum Kind kind, const char* path, bool follow);
void log_listing(pid_t pid, const char* folder);
void forget_paths(void);
bool is_repetition(pid_t pid, int what, const char* path);

// leftovers.c
void note_process(pid_t pid, bool is_alive);
bool is_worth_waiting(bool has_stopped);  // asked at each alarm once the command has ended
void log_abandoned(void);

// log.c
bool open_log(const char* path);
void log_record(enum Kind kind, pid_t pid, const char* detail, const char* subject);
bool flush_log(void);
void close_log(void);
const char* to_hexadecimal(const char* bytes, size_t size, char* text);  // gives `text`

// self_test.c
int self_test(const char* folder);
int act_for_self_test(const char* role);
