/* graft turns relocatable objects into running code inside this process.
 *
 *   graft_session *session = graft_session_new(NULL, &error);
 *   graft_module *module = graft_load(session, "plugin.o", bytes, size, &error);
 *   int (*answer)(void) = (int (*)(void))graft_lookup(module, "answer");
 *
 * Errors. A call that can fail returns NULL or false, stores an error in *error unless `error` is
 * NULL, and leaves the session as it was. The caller frees the error. On success *error is
 * NULL; what it held before is overwritten, never freed. A handle or a pointer to a result may be
 * NULL only where the call says so.
 *
 * Options. Each struct starts with its size. Set that to sizeof the struct and zero the fields
 * that you do not use: zero is always the default, and so is a NULL struct. Options are copied, but
 * a callback's context must last as long as the callback can be called.
 *
 * Threads. Each call says what it allows. "Any thread" means at the same time as any other call,
 * short of freeing the handles that it was given. graft holds no lock while it runs a resolver,
 * a pass, a constructor or a destructor, so all of those may call graft. Any thread may
 * call fork at any time, and both processes can then go on using every session. No call is a
 * cancellation point, and none is safe under asynchronous cancellation.
 *
 * Hazards that graft cannot remove:
 * - A large input file is mapped until its link ends. If it is truncated meanwhile, the process
 *   gets SIGBUS. Replace such a file by renaming, or read it yourself and use graft_link_add.
 * - After a fork while another thread held the dynamic loader's lock, as in dlopen or
 *   dl_iterate_phdr, the child may hang in a link, as it would in dlopen.
 * - After _Fork or a bare clone, which skip fork's handlers, the child shares small modules' code
 *   with its parent, and may only exec or exit.
 * - If a thread is cancelled inside a callback or a constructor, its link is never freed. */
#ifndef GRAFT_GRAFT_H
#define GRAFT_GRAFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRAFT_VERSION "0.1.0"
#define GRAFT_API __attribute__((visibility("default")))

typedef struct graft_session graft_session; /* memory and a symbol scope, shared by modules */
typedef struct graft_link graft_link;       /* the inputs of a link that has not run yet */
typedef struct graft_module graft_module;   /* what one link made */
typedef struct graft_error graft_error;

/* The version of the library in use. Any thread. */
GRAFT_API const char *graft_version(void);

/* ---- Errors ---- */

typedef enum graft_error_kind {
  GRAFT_ERROR_NONE = 0,          /* the kind of a NULL error */
  GRAFT_ERROR_USAGE = 1,         /* the host passed an argument that makes no sense */
  GRAFT_ERROR_NO_MEMORY = 2,     /* an allocation failed, or would pass the session's limit */
  GRAFT_ERROR_SYSTEM = 3,        /* a system call or the dynamic loader failed */
  GRAFT_ERROR_MALFORMED = 4,     /* an input is damaged */
  GRAFT_ERROR_UNSUPPORTED = 5,   /* an input needs something that graft does not do */
  GRAFT_ERROR_UNDEFINED = 6,     /* symbols have no definition */
  GRAFT_ERROR_DUPLICATE = 7,     /* a symbol has two definitions */
  GRAFT_ERROR_OUT_OF_REACH = 8,  /* a value does not fit the field that must hold it */
  GRAFT_ERROR_STATIC_TLS = 9,    /* the process has too little room for fixed thread-locals */
  GRAFT_ERROR_IN_USE = 10,       /* other modules depend on the module */
  GRAFT_ERROR_PASS = 11,         /* a host's pass failed the link */
  GRAFT_ERROR_TRAP = 12,         /* a BPF program broke a rule as it ran */
  GRAFT_ERROR_INCOMPATIBLE = 13, /* a reload cannot carry the running program's state over */
} graft_error_kind;

/* One or more lines, with no final newline. Control characters in names are escaped. The text
 * lives as long as the error, which may outlive its session. Accepts NULL. Any thread. */
GRAFT_API const char *graft_error_message(const graft_error *error);
/* Later releases may add kinds. Any thread. */
GRAFT_API graft_error_kind graft_error_kind_of(const graft_error *error);
/* Accepts NULL. Any thread. */
GRAFT_API void graft_error_free(graft_error *error);

/* ---- Sessions ---- */

enum graft_session_flag {
  /* Undefined symbols never resolve against the process. */
  GRAFT_SESSION_NO_PROCESS_SYMBOLS = 1 << 0,
  /* Every module gets private anonymous pages, instead of a share of a memfd. */
  GRAFT_SESSION_ANONYMOUS_MEMORY = 1 << 1,
  /* Modules remember their static and hidden functions too, for graft_symbolize. */
  GRAFT_SESSION_KEEP_LOCAL_NAMES = 1 << 2,
  /* Each link is shown to GDB. This and the next two imply the two flags above. */
  GRAFT_SESSION_GDB = 1 << 3,
  /* Each link names its functions for perf, in /tmp/perf-PID.map. */
  GRAFT_SESSION_PERF_MAP = 1 << 4,
  /* Likewise, with their code, in jit-PID.dump in $JITDUMPDIR or the working folder. */
  GRAFT_SESSION_JITDUMP = 1 << 5,
  /* The resolver is asked only for what the process and the link's shared libraries lack. */
  GRAFT_SESSION_RESOLVER_LAST = 1 << 6,
  /* The session remembers each address that the resolver returns, and does not ask for that name
   * again. An address in one of its modules is forgotten when the module is unloaded. */
  GRAFT_SESSION_CACHE_RESOLVER = 1 << 7,
};

/* Returns the address of `symbol`, or NULL to let the search go on. */
typedef void *(*graft_resolver)(void *context, const char *symbol);

/* The same, but it knows which link is asking, and may fail it with graft_link_fail. */
typedef void *(*graft_link_resolver)(void *context, graft_link *link, const char *symbol);

typedef struct graft_session_options {
  size_t size;
  uint64_t flags; /* graft_session_flag bits */

  /* Asked for an undefined symbol after graft_define's symbols and published modules, and before
   * the process and shared libraries. It runs on the thread that links, so on several at once if
   * several link. It is not asked for thread-locals. */
  graft_resolver resolver;
  void *resolver_context;

  /* The source of the session's bookkeeping and scratch memory; set both or neither. They are
   * called from every thread that uses the session, align as malloc does, and must not call
   * graft. */
  void *(*allocate)(void *context, size_t size);
  void (*release)(void *context, void *memory, size_t size);
  void *allocator_context;

  /* The most bytes that the session may hold, linked code and data included. Zero is no limit. */
  size_t memory_limit;
} graft_session_options;

/* Any thread. */
GRAFT_API graft_session *graft_session_new(const graft_session_options *options,
                                           graft_error **error);

/* Replaces the resolver of the session's options. No link of the session may be in progress. */
GRAFT_API void graft_session_set_resolver(graft_session *session, graft_link_resolver resolver,
                                          void *context);

/* Turns on more graft_session_flag bits, for the links that start afterwards: those of GDB and
 * perf, and the two that they imply. Any thread. */
GRAFT_API bool graft_session_enable(graft_session *session, uint64_t flags, graft_error **error);

/* Unloads the session's modules, newest first, and frees it. Their destructors may still pass any
 * of them to graft_unload. Accepts NULL. No other thread may be using the session. */
GRAFT_API void graft_session_free(graft_session *session);

/* Gives `symbol` an address for later links, ahead of every other definition outside the link.
 * Defining a name again replaces the address for the links that follow. If it lies in
 * one of the session's modules, those links depend on that module, and the definition ends when
 * the module is unloaded. Any thread.
 *
 * Each module has a __dso_handle of its own, unless that name is defined here. A module's
 * destructors still run when it is unloaded, unless __cxa_atexit is defined too. */
GRAFT_API bool graft_define(graft_session *session, const char *symbol, const void *address,
                            graft_error **error);

/* The address that graft_define or a published module gives `symbol`, as a link would find it, or
 * NULL. Unless `module` is NULL, sets *module to the module that holds it, or to NULL. Any thread.
 */
GRAFT_API void *graft_session_lookup(graft_session *session, const char *symbol,
                                     graft_module **module);

typedef struct graft_session_stats {
  size_t size;
  size_t modules;      /* loaded now */
  size_t links;        /* that have succeeded */
  size_t module_bytes; /* the code, constants and data of the loaded modules */
  size_t total_bytes;  /* all that counts against memory_limit */
  size_t peak_bytes;   /* the highest that total_bytes has been */
} graft_session_stats;

/* Fills as much of `stats` as stats->size allows. Any thread. */
GRAFT_API void graft_session_get_stats(graft_session *session, graft_session_stats *stats);

/* ---- Linking ---- */

/* Links one object and runs its constructors. `name` is for messages. Keeps no pointer into
 * `bytes`, which may be unaligned. Any thread. */
GRAFT_API graft_module *graft_load(graft_session *session, const char *name, const void *bytes,
                                   size_t size, graft_error **error);

enum graft_link_flag {
  /* Later links resolve against this module. Of several definitions, the first published wins. */
  GRAFT_LINK_PUBLISH = 1 << 0,
  /* Drop what the entry, the roots, constructors and retained sections do not need. */
  GRAFT_LINK_GC_SECTIONS = 1 << 1,
  /* Run none of the module's code, not even ifunc resolvers, until graft_start. */
  GRAFT_LINK_DEFER_START = 1 << 2,
  /* Accept objects that ask for an executable stack. Providing one is up to the host. */
  GRAFT_LINK_ALLOW_EXEC_STACK = 1 << 3,
  /* The module is the process's program, and gets an executable's rights: its definitions take
   * over from those of the loaded libraries, and library data that it cannot reach moves into it.
   * Start it before other threads exist. Once started, it cannot be unloaded. */
  GRAFT_LINK_AS_EXECUTABLE = 1 << 4,
  /* The module's objects can be replaced while it runs: see reload.h. Nothing is pruned. */
  GRAFT_LINK_RELOADABLE = 1 << 5,
  /* As GRAFT_LINK_PUBLISH, but ahead of the modules that are published already, until it is
   * unloaded. Modules that were linked earlier keep the definitions that they have. */
  GRAFT_LINK_OVERRIDE = 1 << 6,
  /* A weak or common definition that is not hidden gives way to one from graft_define or a
   * published module. This module then depends on that one, and exports its address. */
  GRAFT_LINK_SHARE_WEAK = 1 << 7,
};

typedef struct graft_link_options {
  size_t size;
  uint64_t flags;    /* graft_link_flag bits */
  const char *name;  /* of the module; by default, that of the first input */
  const char *entry; /* a root that may be hidden; graft_module_entry gives its address */
} graft_link_options;

enum graft_input_flag {
  /* Link every member of an archive, needed or not. */
  GRAFT_INPUT_WHOLE_ARCHIVE = 1 << 0,
  /* Mach-O that was compiled against this system's headers, not those of macOS. */
  GRAFT_INPUT_HOST_ABI = 1 << 1,
  /* An archive or shared library file that is opened only if a symbol is still undefined after
   * the other inputs and the process. It is passed over if it does not exist. A resolver may add
   * one to the link that is asking it. */
  GRAFT_INPUT_FALLBACK = 1 << 2,
  /* As ld's --as-needed: a shared library file is loaded only if it defines a symbol that the
   * inputs before it need, and not weakly. With GRAFT_INPUT_FALLBACK it is tried in its place, and
   * again among the fallbacks. Other kinds of input ignore this flag. */
  GRAFT_INPUT_AS_NEEDED = 1 << 3,
  /* For an archive, with GRAFT_LINK_RELOADABLE: a reload that is given the archive again replaces
   * the members that have changed. Otherwise it has no effect. */
  GRAFT_INPUT_RELOADABLE = 1 << 4,
  /* As at ld's --end-group: after this input, the archives so far are searched again. Otherwise
   * that happens only after the last input, when a later one may have supplied the symbol instead.
   */
  GRAFT_INPUT_ENDS_GROUP = 1 << 5,
};

/* Starts a link of many inputs. Any thread; the link itself belongs to one thread at a time.
 *
 * The calls that add to a link return false on failure. The link keeps the first failure and
 * graft_link_finish reports it, so one check at the end is enough: they and graft_link_finish
 * accept the NULL of a failed graft_link_new, and leave its error as it is. They copy strings.
 * Finish or cancel every link before freeing its session. */
GRAFT_API graft_link *graft_link_new(graft_session *session, const graft_link_options *options,
                                     graft_error **error);

/* Adds an object or an archive. `bytes` must stay as they are until the link ends. The members
 * of a thin archive are found relative to `name`. `flags` are graft_input_flag bits. */
GRAFT_API bool graft_link_add(graft_link *link, const char *name, const void *bytes, size_t size,
                              uint64_t flags);

/* Adds an object, an archive or a shared library from a file. */
GRAFT_API bool graft_link_add_file(graft_link *link, const char *path, uint64_t flags);

/* Adds a shared library that the dynamic loader finds by name, such as "libm.so.6". */
GRAFT_API bool graft_link_add_library(graft_link *link, const char *name, uint64_t flags);

/* Requires `symbol`: it is pulled from archives, and survives GRAFT_LINK_GC_SECTIONS. */
GRAFT_API bool graft_link_add_root(graft_link *link, const char *symbol);

/* Fails the link with a copy of `message`, unless it has failed already. It is for resolvers and
 * passes, and for a link that is not running. GRAFT_ERROR_NONE means GRAFT_ERROR_UNDEFINED. Returns
 * false. */
GRAFT_API bool graft_link_fail(graft_link *link, graft_error_kind kind, const char *message);

/* Links, runs constructors, and frees `link` whether or not it succeeds. The module lasts until
 * it is unloaded or its session is freed. Not for the link's own passes to call. */
GRAFT_API graft_module *graft_link_finish(graft_link *link, graft_error **error);

/* Frees a link without running it. Accepts NULL. */
GRAFT_API void graft_link_cancel(graft_link *link);

/* ---- Modules ---- */

/* Runs the ifunc resolvers and constructors of a module linked with GRAFT_LINK_DEFER_START.
 * Constructors get `argc`, `argv` and the environment, as glibc passes them. If `argv` is NULL they
 * get the process's own, as in a link that starts at once. If it fails, no constructor of
 * the module has run, and it can be called again. Any thread. */
GRAFT_API bool graft_start(graft_module *module, int argc, char **argv, graft_error **error);

/* The address of a symbol that the module exports, by its C name, or NULL. Static and hidden
 * symbols are not exported. For a thread-local, it is the calling thread's. Accepts NULL. Any
 * thread. */
GRAFT_API void *graft_lookup(const graft_module *module, const char *symbol);

typedef struct graft_export {
  size_t size;
  const char *name; /* lives as long as the module */
  void *address;    /* what graft_lookup returns for it */
  uint64_t length;  /* zero if its object does not say */
  uint64_t flags;   /* graft_symbol_flag bits, from graph.h */
} graft_export;

/* A module's exports are numbered from zero. Set result->size first. Returns false if there is no
 * such export. A reloadable module lists the names of its first link. Accepts NULL. Any thread. */
GRAFT_API bool graft_module_get_export(const graft_module *module, size_t index,
                                       graft_export *result);

/* The address of the link's entry, or NULL if it had none. Accepts NULL. Any thread. */
GRAFT_API void *graft_module_entry(const graft_module *module);

/* Lives as long as the module. Any thread. */
GRAFT_API const char *graft_module_name(const graft_module *module);

/* Runs the module's destructors and atexit handlers and frees it. Fails, naming them, if other
 * modules depend on it. While other threads still owe destructors to the module's thread-locals,
 * the call returns at once and the last of those threads finishes the unloading as it exits.
 * Accepts NULL. Any thread, but none may be running the module's code. */
GRAFT_API bool graft_unload(graft_module *module, graft_error **error);

/* As graft_unload, after unloading every module that depends on this one, newest first. Fails,
 * and unloads nothing, if one of them is still being linked. Any thread, but none may be running
 * their code or using their handles. */
GRAFT_API bool graft_unload_with_dependants(graft_module *module, graft_error **error);

/* Gives up the handle, and stops publishing the module. It is unloaded as soon as every module
 * that depends on it has been unloaded or given up too, which may be at once. So modules can be
 * given up in any order, even in a cycle. Accepts NULL. Any thread. */
GRAFT_API bool graft_unload_when_unused(graft_module *module, graft_error **error);

/* Adds a function to a native module's atexit handlers, as if the module had. It runs when the
 * module is unloaded, or at exit. Any thread. */
GRAFT_API bool graft_module_add_destructor(graft_module *module, void (*destructor)(void *),
                                           void *argument, graft_error **error);

/* Runs what unloading would: the module's destructors and atexit handlers, and those that the
 * calling thread owes to its thread-locals. Each runs once only. The module stays loaded, and the
 * modules that depend on it are not asked. Not for the executable. Accepts NULL. Any thread. */
GRAFT_API bool graft_run_destructors(graft_module *module, graft_error **error);

typedef struct graft_location {
  size_t size;
  graft_module *module;
  const char *symbol; /* lives as long as the module; NULL if no known symbol covers the address */
  size_t offset;      /* from the start of the symbol */
  /* The input whose code is there, such as "libz.a(crc32.o)". It lives as long as the module, and
   * is NULL without GRAFT_SESSION_KEEP_LOCAL_NAMES, for data, and for code that the linker made. */
  const char *object;
} graft_location;

/* Finds the module and symbol at `address`; false if it is in no module. Set location->size first.
 * It allocates nothing. Its time is logarithmic, once the first call for a module has sorted that
 * module's symbols. Any thread, but it takes a lock: a profiler should not call it from a signal
 * handler. */
GRAFT_API bool graft_symbolize(graft_session *session, const void *address,
                               graft_location *location);

#ifdef __cplusplus
}
#endif

#endif
