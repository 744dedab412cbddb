/* The compiler whose runtimes the link uses: the one that --cc, $CC or else cc names. */
#ifndef GRAFT_CLI_HOST_TOOLCHAIN_H
#define GRAFT_CLI_HOST_TOOLCHAIN_H

#include "support.h"

/* Applies --cc. Call it before any of the others. */
void set_compiler(const char *command);

/* As the user named it, for messages. */
const char *compiler_name(void);
bool compiler_is_clang(void);

/* Where the compiler's GCC keeps libgcc.a, libgcov.a and the like, or NULL. */
const char *gcc_directory(void);

/* The major version of the GCC that `path`, a file in such a directory, belongs to; or zero. */
unsigned gcc_version_of(const char *path);

typedef LIST(const char *) path_list;

/* Where a toolchain that is not the system's own keeps its shared runtimes. */
path_list toolchain_directories(void);

/* The path of clang's libclang_rt.NAME with that extension, or NULL. If the compiler is not clang,
 * then the objects that ask for this were made by another, and the newest clang is used. */
const char *clang_runtime(const char *name, const char *extension);

struct compiler_file {
  const char *path;      /* to run it by, or NULL if there is none */
  const char *real_path; /* with no symbolic links */
};

/* The file that a shell would run for `name`, passing over ccache's stand-ins. */
struct compiler_file find_compiler(const char *name);

/* Whether `path` is a program such as ccache, which runs the compiler that follows it. */
bool is_compiler_launcher(const char *path);

#endif
