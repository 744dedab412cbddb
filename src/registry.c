/* The one file that lists the library's processors, formats, backends and features. Each list is
 * declared by the folder that uses it. The GRAFT_WITH_ macros come from the options of
 * cmake/Features.cmake, and no other source sees them. */
#include "arch/bpf/emit/emitter.h"
#include "backend/native/native.h"
#include "format/elf/machine.h"
#include "format/format.h"
#include "format/macho/machine.h"

/* ---- Processors and formats ---- */

extern const struct elf_machine elf_x86_64, elf_aarch64, elf_bpf;

const struct elf_machine *const elf_machines[] = {
#if GRAFT_WITH_FOREIGN_PROCESSORS || defined(__x86_64__)
    &elf_x86_64,
#endif
#if GRAFT_WITH_FOREIGN_PROCESSORS || defined(__aarch64__)
    &elf_aarch64,
#endif
#if GRAFT_WITH_BPF
    &elf_bpf,
#endif
    NULL,
};

#if GRAFT_WITH_MACHO
extern const struct macho_machine macho_x86_64, macho_aarch64;

const struct macho_machine *const macho_machines[] = {
#if GRAFT_WITH_FOREIGN_PROCESSORS || defined(__x86_64__)
    &macho_x86_64,
#endif
#if GRAFT_WITH_FOREIGN_PROCESSORS || defined(__aarch64__)
    &macho_aarch64,
#endif
    NULL,
};
#endif

const struct object_format *const object_formats[] = {
    &format_elf,
#if GRAFT_WITH_MACHO
    &format_macho,
#endif
    NULL,
};

#if GRAFT_WITH_BPF && defined(__x86_64__)
extern const struct bpf_emitter x86_64_bpf_emitter;
const struct bpf_emitter *const host_bpf_emitter = &x86_64_bpf_emitter;
#elif GRAFT_WITH_BPF && defined(__aarch64__)
extern const struct bpf_emitter aarch64_bpf_emitter;
const struct bpf_emitter *const host_bpf_emitter = &aarch64_bpf_emitter;
#elif GRAFT_WITH_BPF
const struct bpf_emitter *const host_bpf_emitter = NULL;
#endif

/* ---- Backends ---- */

extern const struct backend bpf_backend, image_backend, relocatable_backend;

const struct backend *const backends[] = {
    &native_backend,
#if GRAFT_WITH_BPF
    &bpf_backend,    &relocatable_backend,
#endif
    &image_backend,  NULL,
};
_Static_assert(COUNT_OF(backends) - 1 <= MAX_BACKENDS, "raise MAX_BACKENDS");

/* ---- Features ---- */

/* A feature that is left out has a stand-in, so that asking for it fails by name. */

#if GRAFT_WITH_EXECUTABLE
extern const struct feature executable_feature;
#else
static const struct feature executable_feature = {"executable mode", "GRAFT_EXECUTABLE",
                                                  .link_flags = GRAFT_LINK_AS_EXECUTABLE};
#endif

#if GRAFT_WITH_RELOAD
extern const struct feature reload_feature;
#else
static const struct feature reload_feature = {"hot reload", "GRAFT_RELOAD",
                                              .link_flags = GRAFT_LINK_RELOADABLE};
#endif

#if GRAFT_WITH_DEBUG
extern const struct feature debug_feature;
#else
static const struct feature debug_feature = {
    "support for GDB and perf", "GRAFT_DEBUG",
    .session_flags = GRAFT_SESSION_GDB | GRAFT_SESSION_PERF_MAP | GRAFT_SESSION_JITDUMP};
#endif

#if GRAFT_WITH_DARWIN_ABI
extern const struct feature darwin_abi_feature;
#elif GRAFT_WITH_MACHO
/* Bound by name alone, macOS's `open` would link and then misread its flags. */
static bool refuse_darwin_imports(graft_link *link, struct import *import,
                                  bool (*find_by_name)(graft_link *, struct import *)) {
  if (abi_of_flags(import->flags) == ABI_HOST)
    return find_by_name(link, import);
  const char *what =
      arena_format(&link->arena, "the Darwin ABI, which '%s' needs,", import->name.text);
  return what && fail_not_built(&link->link.graph.error, what, "GRAFT_DARWIN_ABI");
}

static const struct feature darwin_abi_feature = {.formats = 1U << FORMAT_MACHO,
                                                  .find_in_host = refuse_darwin_imports};
#endif

extern const struct feature lazy_feature;

const struct feature *const features[] = {
    &executable_feature,
    &reload_feature,
    &debug_feature,
    &lazy_feature,
#if GRAFT_WITH_MACHO
    &darwin_abi_feature,
#endif
    NULL,
};
_Static_assert(COUNT_OF(features) - 1 <= MAX_FEATURES, "raise MAX_FEATURES");
