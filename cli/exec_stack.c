/* --exec-stack, for GCC's nested functions.
 *
 * mprotect would do for the main thread, but glibc decides the protection of later threads' stacks,
 * and it changes its mind only when it loads a library that asks for an executable stack. So this
 * loads an empty one that asks. */
#include "command.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct empty_library {
  Elf64_Ehdr header;
  Elf64_Phdr segments[3];
  Elf64_Dyn dynamic[3];
  Elf64_Sym no_symbol; /* also serves as the empty string table */
};

#define DYNAMIC_AT offsetof(struct empty_library, dynamic)
#define NO_SYMBOL_AT offsetof(struct empty_library, no_symbol)

static const struct empty_library library = {
    .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
               .e_type = ET_DYN,
               .e_machine = EM_X86_64,
               .e_version = EV_CURRENT,
               .e_phoff = offsetof(struct empty_library, segments),
               .e_ehsize = sizeof library.header,
               .e_phentsize = sizeof *library.segments,
               .e_phnum = COUNT_OF(library.segments)},
    .segments = {{.p_type = PT_LOAD,
                  .p_flags = PF_R | PF_W,
                  .p_filesz = sizeof library,
                  .p_memsz = sizeof library,
                  .p_align = 4096},
                 {.p_type = PT_DYNAMIC,
                  .p_flags = PF_R | PF_W,
                  .p_offset = DYNAMIC_AT,
                  .p_vaddr = DYNAMIC_AT,
                  .p_filesz = sizeof library.dynamic,
                  .p_memsz = sizeof library.dynamic},
                 {.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W | PF_X}},
    .dynamic = {{DT_SYMTAB, {NO_SYMBOL_AT}}, {DT_STRTAB, {NO_SYMBOL_AT}}, {DT_NULL, {0}}},
};

static void allow_exec_stack(struct command *command, const char *value) {
  command->link_options.flags |= GRAFT_LINK_ALLOW_EXEC_STACK;
}

static void make_stacks_executable(struct command *command) {
  if (command->verb != VERB_RUN || !(command->link_options.flags & GRAFT_LINK_ALLOW_EXEC_STACK))
    return;
  int file = memfd_create("graft-exec-stack", MFD_CLOEXEC);
  if (file < 0 || write(file, &library, sizeof library) != sizeof library)
    fail("cannot make the stack executable: %s", strerror(errno));
  void *handle = dlopen(format_text("/proc/self/fd/%d", file), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    fail("cannot make the stack executable: %s\n"
         "  from glibc 2.41 on, set GLIBC_TUNABLES=glibc.rtld.execstack=2",
         dlerror());
  dlclose(handle);
  close(file);
}

static const struct option_spec options[] = {
    {"--exec-stack", NULL, NULL, ALL_VERBS, allow_exec_stack,
     "accept objects that need an executable stack, and\ngive every thread one"},
    {0},
};

const struct feature exec_stack_feature = {.options = options, .configure = make_stacks_executable};
