// The system calls that stop a process, and what each one means.

#include <arpa/inet.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/user.h>
#include <unistd.h>

#include "tracer.h"

// Calls that are newer than some hosts' headers.
enum { IO_URING_SETUP = 425, OPENAT2 = 437, FACCESSAT2 = 439, FCHMODAT2 = 452 };
#if defined(__x86_64__)
enum { RENAMEAT2 = 316, EXECVEAT = 322, COPY_FILE_RANGE = 326, PREADV2, PWRITEV2, STATX = 332 };
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
enum { RENAMEAT2 = 276, EXECVEAT = 281, COPY_FILE_RANGE = 285, PREADV2, PWRITEV2, STATX = 291 };
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "the tracer knows x86_64 and aarch64 only"
#endif

enum { NONE = -1, FOREIGN_CALL = 0xffff, FIRST_X32_CALL = 0x40000000 };

// Meanings that take more than one record. The others are the kinds of record themselves.
enum { OPEN = 256, OPEN_BY_STRUCT, RENAME, HARD_LINK, SOFT_LINK };
enum Links { FOLLOW, NO_FOLLOW };  // whether a link at the end of the path is followed

// The numbers say which argument holds what. A second path comes right after the first.
static const struct Call {
  int number;
  int meaning;
  int folder;
  int path;
  int flags;
  enum Links links;
} CALLS[] = {
    {SYS_openat, OPEN, 0, 1, 2, FOLLOW},
    {OPENAT2, OPEN_BY_STRUCT, 0, 1, 2, FOLLOW},
    {SYS_newfstatat, STAT, 0, 1, 3, FOLLOW},
    {STATX, STAT, 0, 1, 2, FOLLOW},
    {SYS_readlinkat, PROBE, 0, 1, NONE, NO_FOLLOW},
    {SYS_faccessat, PROBE, 0, 1, NONE, FOLLOW},
    {FACCESSAT2, PROBE, 0, 1, 3, FOLLOW},
    {SYS_chdir, PROBE, NONE, 0, NONE, FOLLOW},
    {SYS_getdents64, LIST, 0, NONE, NONE, FOLLOW},
    {SYS_execve, EXECUTE, NONE, 0, NONE, FOLLOW},
    {EXECVEAT, EXECUTE, 0, 1, 4, FOLLOW},
    {SYS_mkdirat, MAKE_FOLDER, 0, 1, NONE, NO_FOLLOW},
    {SYS_mknodat, REPLACE, 0, 1, NONE, NO_FOLLOW},
    {SYS_truncate, UPDATE, NONE, 0, NONE, FOLLOW},
    {SYS_unlinkat, DELETE, 0, 1, NONE, NO_FOLLOW},
    {SYS_renameat, RENAME, 0, 1, NONE, NO_FOLLOW},
    {RENAMEAT2, RENAME, 0, 1, NONE, NO_FOLLOW},
    {SYS_linkat, HARD_LINK, 0, 1, NONE, NO_FOLLOW},
    {SYS_symlinkat, SOFT_LINK, 1, 2, NONE, NO_FOLLOW},
    {SYS_fchmodat, TOUCH, 0, 1, NONE, FOLLOW},
    {FCHMODAT2, TOUCH, 0, 1, 3, FOLLOW},
    {SYS_fchownat, TOUCH, 0, 1, 4, FOLLOW},
    {SYS_utimensat, TOUCH, 0, 1, 3, FOLLOW},
    {SYS_connect, CONNECT, NONE, NONE, NONE, FOLLOW},
    {SYS_bind, BIND, NONE, NONE, NONE, FOLLOW},
    // After these, a path may mean another file to the process than to the tracer.
    {SYS_chroot, UNCACHEABLE, NONE, NONE, NONE, FOLLOW},
    {SYS_pivot_root, UNCACHEABLE, NONE, NONE, NONE, FOLLOW},
    {SYS_mount, UNCACHEABLE, NONE, NONE, NONE, FOLLOW},
    {SYS_setns, UNCACHEABLE, NONE, NONE, NONE, FOLLOW},
    {SYS_open_by_handle_at, UNCACHEABLE, NONE, NONE, NONE, FOLLOW},
    // A process has one tracer at most, so debuggers and LeakSanitizer fail under this one.
    {SYS_ptrace, UNTRACEABLE, NONE, NONE, NONE, FOLLOW},
    {SYS_clone, UNTRACEABLE, NONE, NONE, 0, FOLLOW},
#ifdef __x86_64__
    {SYS_open, OPEN, NONE, 0, 1, FOLLOW},
    {SYS_creat, REPLACE, NONE, 0, NONE, FOLLOW},
    {SYS_stat, STAT, NONE, 0, NONE, FOLLOW},
    {SYS_lstat, STAT, NONE, 0, NONE, NO_FOLLOW},
    {SYS_readlink, PROBE, NONE, 0, NONE, NO_FOLLOW},
    {SYS_access, PROBE, NONE, 0, NONE, FOLLOW},
    {SYS_getdents, LIST, 0, NONE, NONE, FOLLOW},
    {SYS_mkdir, MAKE_FOLDER, NONE, 0, NONE, NO_FOLLOW},
    {SYS_mknod, REPLACE, NONE, 0, NONE, NO_FOLLOW},
    {SYS_unlink, DELETE, NONE, 0, NONE, NO_FOLLOW},
    {SYS_rmdir, DELETE, NONE, 0, NONE, NO_FOLLOW},
    {SYS_rename, RENAME, NONE, 0, NONE, NO_FOLLOW},
    {SYS_link, HARD_LINK, NONE, 0, NONE, NO_FOLLOW},
    {SYS_symlink, SOFT_LINK, NONE, 1, NONE, NO_FOLLOW},
    {SYS_chmod, TOUCH, NONE, 0, NONE, FOLLOW},
    {SYS_chown, TOUCH, NONE, 0, NONE, FOLLOW},
    {SYS_utime, TOUCH, NONE, 0, NONE, FOLLOW},
    {SYS_utimes, TOUCH, NONE, 0, NONE, FOLLOW},
#endif
};

enum { CALL_COUNT = sizeof CALLS / sizeof CALLS[0] };

enum Use { PRINTS, PRINTS_PIECES, READS, COPIES, DUPLICATES, CONTROLS, EXITS };

// With steps, these stop a process too, if that argument is 0, 1 or 2. A call may have two rows.
static const struct StreamCall {
  int number;
  enum Use use;
  int argument;
} STREAM_CALLS[] = {
    {SYS_write, PRINTS, 0},       {SYS_writev, PRINTS_PIECES, 0}, {SYS_read, READS, 0},
    {SYS_readv, READS, 0},        {SYS_pread64, READS, 0},        {SYS_preadv, READS, 0},
    {PREADV2, READS, 0},          {SYS_mmap, READS, 4},           {SYS_pwrite64, COPIES, 0},
    {SYS_pwritev, COPIES, 0},     {PWRITEV2, COPIES, 0},          {SYS_vmsplice, COPIES, 0},
    {SYS_sendfile, COPIES, 0},    {SYS_sendfile, COPIES, 1},      {SYS_tee, COPIES, 0},
    {SYS_tee, COPIES, 1},         {SYS_splice, COPIES, 0},        {SYS_splice, COPIES, 2},
    {COPY_FILE_RANGE, COPIES, 0}, {COPY_FILE_RANGE, COPIES, 2},   {SYS_dup, DUPLICATES, 0},
    {SYS_dup3, DUPLICATES, 0},    {SYS_fcntl, CONTROLS, 0},       {SYS_exit_group, EXITS, 0},
#ifdef __x86_64__
    {SYS_dup2, DUPLICATES, 0},
#endif
};

enum { STREAM_CALL_COUNT = sizeof STREAM_CALLS / sizeof STREAM_CALLS[0] };

static struct sock_filter filter[16 + 5 * CALL_COUNT + 5 * STREAM_CALL_COUNT];
static unsigned short filter_length;

static void emit(unsigned short code, unsigned value, unsigned char if_true,
                 unsigned char if_false) {
  filter[filter_length++] = (struct sock_filter){code, if_true, if_false, value};
}

static void emit_load(size_t offset) { emit(BPF_LD | BPF_W | BPF_ABS, (unsigned)offset, 0, 0); }

static void emit_return(unsigned action) { emit(BPF_RET | BPF_K, action, 0, 0); }

// The tracer is told the call's place in CALLS.
static void emit_call(unsigned index) {
  const struct Call* call = &CALLS[index];
  const unsigned stop = SECCOMP_RET_TRACE | index;
  const bool is_clone = call->number == SYS_clone;
  const bool may_be_fstat = call->meaning == STAT && call->flags != NONE;
  if (!is_clone && !may_be_fstat) {
    emit(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)call->number, 0, 1);
    emit_return(stop);
    return;
  }
  // One flag tells the few uses of these calls that matter from the many that do not.
  emit(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)call->number, 0, 4);
  emit_load(offsetof(struct seccomp_data, args) + 8 * (size_t)call->flags);
  emit(BPF_JMP | BPF_JSET | BPF_K, is_clone ? CLONE_UNTRACED : AT_EMPTY_PATH, 0, 1);
  emit_return(is_clone ? stop : SECCOMP_RET_ALLOW);
  emit_return(is_clone ? SECCOMP_RET_ALLOW : stop);
}

static void emit_stream_call(unsigned index) {
  const struct StreamCall* call = &STREAM_CALLS[index];
  emit(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)call->number, 0, 4);
  emit_load(offsetof(struct seccomp_data, args) + 8 * (size_t)call->argument);
  emit(BPF_JMP | BPF_JGT | BPF_K, STDERR_FILENO, 1, 0);
  emit_return(SECCOMP_RET_TRACE | (CALL_COUNT + index));
  emit_load(offsetof(struct seccomp_data, nr));
}

bool install_filter(void) {
  emit_load(offsetof(struct seccomp_data, arch));
  emit(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0);
  emit_return(SECCOMP_RET_TRACE | FOREIGN_CALL);
  emit_load(offsetof(struct seccomp_data, nr));
  emit(BPF_JMP | BPF_JGE | BPF_K, FIRST_X32_CALL, 0, 1);
  emit_return(SECCOMP_RET_TRACE | FOREIGN_CALL);
  // io_uring opens files with no system call. Its users, such as CMake, can do without it.
  emit(BPF_JMP | BPF_JEQ | BPF_K, IO_URING_SETUP, 0, 1);
  emit_return(SECCOMP_RET_ERRNO | ENOSYS);
  for (unsigned index = 0; index < CALL_COUNT; ++index) emit_call(index);
  for (unsigned index = 0; has_steps() && index < STREAM_CALL_COUNT; ++index) {
    emit_stream_call(index);
  }
  emit_return(SECCOMP_RET_ALLOW);

  const struct sock_fprog program = {filter_length, filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// Kernels before 5.3 have no PTRACE_GET_SYSCALL_INFO, so the registers are read.
static bool read_call_arguments(pid_t pid, unsigned long arguments[5]) {
  struct user_regs_struct registers;
  struct iovec space = {&registers, sizeof registers};
  if (ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &space) != 0) return false;
#ifdef __x86_64__
  arguments[0] = registers.rdi;
  arguments[1] = registers.rsi;
  arguments[2] = registers.rdx;
  arguments[3] = registers.r10;
  arguments[4] = registers.r8;
#else
  for (int index = 0; index < 5; ++index) arguments[index] = registers.regs[index];
#endif
  return true;
}

// Logs the call's first path (0) or its second (1).
static void log_argument(pid_t pid, const struct Call* call, const unsigned long* arguments,
                         int which, enum Kind kind, bool follow) {
  const bool has_folder = call->folder != NONE;
  const unsigned long* own = arguments + which * (has_folder ? 2 : 1);
  char name[PATH_MAX] = "";
  if (own[call->path] && !read_text(pid, own[call->path], name)) return;
  if (name[0] == '/') {
    log_path(pid, kind, name, follow);
    return;
  }
  const int descriptor = has_folder ? (int)own[call->folder] : AT_FDCWD;
  char folder[PATH_MAX];
  char path[2 * PATH_MAX];
  if (!name[0] && descriptor == AT_FDCWD) return;
  if (!read_descriptor(pid, descriptor, folder) || folder[0] != '/') return;
  snprintf(path, sizeof path, "%s/%s", folder, name);
  log_path(pid, kind, name[0] ? path : folder, follow);
}

static void log_open(pid_t pid, const struct Call* call, const unsigned long* arguments,
                     unsigned long flags) {
  const bool follow = !(flags & O_NOFOLLOW);
  const bool reads = (flags & O_ACCMODE) != O_WRONLY;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT);
  if (flags & (O_PATH | O_DIRECTORY)) {
    log_argument(pid, call, arguments, 0, PROBE, follow);
  } else if (writes && (flags & (O_TRUNC | O_EXCL))) {
    if (flags & O_EXCL) log_argument(pid, call, arguments, 0, NEEDS_ABSENT, false);
    log_argument(pid, call, arguments, 0, REPLACE, follow);
  } else {
    if (reads) log_argument(pid, call, arguments, 0, READ, follow);
    if (writes) log_argument(pid, call, arguments, 0, UPDATE, follow);
  }
}

// The subject is a socket's path, its abstract name after an @, or a host and a port.
static void log_address(pid_t pid, enum Kind kind, unsigned long address, socklen_t size) {
  union {
    struct sockaddr_un local;
    struct sockaddr_in version4;
    struct sockaddr_in6 version6;
    char bytes[sizeof(struct sockaddr_un) + 1];
  } socket;
  memset(&socket, 0, sizeof socket);
  if (size > sizeof socket.local) size = sizeof socket.local;
  if (!read_bytes(pid, address, &socket, size)) return;

  const int family = socket.local.sun_family;
  char host[INET6_ADDRSTRLEN];
  char subject[sizeof host + 16];
  if (family == AF_UNIX) {
    if (!socket.local.sun_path[0]) socket.local.sun_path[0] = '@';
    const char* path = socket.local.sun_path;
    const bool leads_nowhere = kind == CONNECT && path[0] == '/' && access(path, F_OK) != 0;
    if (!leads_nowhere) log_record(kind, pid, "", path);
  } else if (family == AF_INET || family == AF_INET6) {
    const void* number = &socket.version4.sin_addr;
    if (family == AF_INET6) number = &socket.version6.sin6_addr;
    inet_ntop(family, number, host, sizeof host);
    snprintf(subject, sizeof subject, "%s:%d", host, ntohs(socket.version4.sin_port));
    log_record(kind, pid, "", subject);
  }
}

static void log_path_call(pid_t pid, const struct Call* call, const unsigned long* arguments) {
  unsigned long flags = call->flags == NONE ? 0 : arguments[call->flags];
  char folder[PATH_MAX];
  switch (call->meaning) {
    case OPEN_BY_STRUCT:  // the flags are the structure's first field
      if (read_bytes(pid, flags, &flags, sizeof flags)) log_open(pid, call, arguments, flags);
      break;
    case OPEN:
      log_open(pid, call, arguments, flags);
      break;
    case RENAME:
      log_argument(pid, call, arguments, 0, READ, false);
      log_argument(pid, call, arguments, 0, DELETE, false);
      log_argument(pid, call, arguments, 1, REPLACE, false);
      forget_paths();
      break;
    case HARD_LINK:
      log_argument(pid, call, arguments, 0, READ, false);
      log_argument(pid, call, arguments, 0, TOUCH, false);
      log_argument(pid, call, arguments, 1, NEEDS_ABSENT, false);
      log_argument(pid, call, arguments, 1, REPLACE, false);
      break;
    case SOFT_LINK:
      log_argument(pid, call, arguments, 0, NEEDS_ABSENT, false);
      log_argument(pid, call, arguments, 0, REPLACE, false);
      forget_paths();
      break;
    case LIST:
      if (read_descriptor(pid, (int)arguments[0], folder)) log_listing(pid, folder);
      break;
    case CONNECT:
    case BIND:
      log_address(pid, (enum Kind)call->meaning, arguments[1], (socklen_t)arguments[2]);
      break;
    case UNCACHEABLE:
      log_record(UNCACHEABLE, pid, "", "it changes its view of the file system");
      break;
    case UNTRACEABLE:
      log_record(UNTRACEABLE, pid, "", "it uses ptrace itself");
      break;
    default: {
      const bool follow = call->links == FOLLOW && !(flags & AT_SYMLINK_NOFOLLOW);
      log_argument(pid, call, arguments, 0, (enum Kind)call->meaning, follow);
    }
  }
}

static void log_stream_call(pid_t pid, const struct StreamCall* call,
                            const unsigned long* arguments) {
  const int descriptor = (int)arguments[call->argument];
  const int second = (int)arguments[1];
  switch (call->use) {
    case PRINTS:
      log_printing(pid, descriptor, arguments[1], arguments[2]);
      break;
    case PRINTS_PIECES:
      log_printing_of_pieces(pid, descriptor, arguments[1], arguments[2]);
      break;
    case READS:
      if (descriptor == STDIN_FILENO) log_stream_use(pid, descriptor, "");
      break;
    case COPIES:  // the filter stopped at the first of two descriptors, and the other may be one
                  // too
      for (int index = 0; index < STREAM_CALL_COUNT; ++index) {
        const unsigned other = (unsigned)arguments[STREAM_CALLS[index].argument];
        const bool is_stream = STREAM_CALLS[index].number == call->number && other <= STDERR_FILENO;
        if (is_stream) log_stream_use(pid, (int)other, "");
      }
      break;
    case DUPLICATES:
      if (call->number == SYS_dup) {
        log_stream_use(pid, descriptor, "dup");
      } else if (second > STDERR_FILENO) {
        log_stream_use(pid, descriptor, "");
      }
      break;
    case CONTROLS:  // a shell keeps a stream at 10 or above, only to put it back later
      if ((second == F_DUPFD || second == F_DUPFD_CLOEXEC) && (int)arguments[2] < 10) {
        log_stream_use(pid, descriptor, "");
      }
      break;
    case EXITS:
      break;
  }
}

bool log_call(pid_t pid) {
  unsigned long index;
  unsigned long arguments[5];
  if (ptrace(PTRACE_GETEVENTMSG, pid, 0, &index) != 0) return false;  // it was killed meanwhile
  if (index >= CALL_COUNT + STREAM_CALL_COUNT) {
    static unsigned last_foreign_program;
    if (last_foreign_program != program_number(pid)) {
      log_record(UNCACHEABLE, pid, "", "it is a 32-bit program");
    }
    last_foreign_program = program_number(pid);
    return false;
  }
  if (!read_call_arguments(pid, arguments)) return false;
  if (index < CALL_COUNT) {
    log_path_call(pid, &CALLS[index], arguments);
    return false;
  }
  const struct StreamCall* call = &STREAM_CALLS[index - CALL_COUNT];
  log_stream_call(pid, call, arguments);
  return call->use == EXITS && (int)arguments[0] == 0 && ask_at_exit(pid);
}
