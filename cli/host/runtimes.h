/* The compiler's flags that add a runtime to a link, or take one away. */
#ifndef GRAFT_CLI_HOST_RUNTIMES_H
#define GRAFT_CLI_HOST_RUNTIMES_H

#include "command.h"

struct runtime_choices {
  bool uses_libcxx, uses_libomp;
  bool has_no_cxx_library, has_no_libraries;
  bool has_fast_math, has_ofast;
  const char *precision_object; /* GCC's start-up file for -mpc32 and the like, or NULL */
  bool has_profile_generate, has_llvm_profile;
};

extern struct runtime_choices runtime_choices;

/* Applies one name of -fsanitize= or -fno-sanitize=. False if graft cannot run that sanitizer. */
bool choose_sanitizer(const char *name, bool is_wanted);

/* ---- mismatch.c ---- */

/* Makes the link fail if `libgcov` would silently ignore the counters of one of its objects. */
void check_gcov_version(graft_link *link, const char *libgcov);

/* After undefined symbols, says so if an object comes from a newer GCC than the runtimes do. */
void explain_newer_compiler(struct command *command, const graft_error *error);

#endif
