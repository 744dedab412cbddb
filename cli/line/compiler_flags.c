/* The flags of GCC's and clang's drivers. Nearly all of them only affect compiling, and come to a
 * link line because a build passes CFLAGS to every command. The ones that do change a link are
 * listed by name, ahead of the prefixes that cover the rest. */
#include "host/runtimes.h"
#include "line/foreign_flags.h"

#include <string.h>

static void use_sanitizers(struct command *command, const char *flag, const char *value) {
  bool is_wanted = !starts_with(flag, "-fno-");
  char *rest = format_text("%s", value);
  for (const char *name; (name = strsep(&rest, ","));)
    if (!choose_sanitizer(name, is_wanted) && is_wanted)
      fail_misused("-fsanitize=%s is not supported\n"
                   "  its runtime must be part of the executable, so link with the compiler",
                   name);
}

static void use_cxx_library(struct command *command, const char *flag, const char *value) {
  runtime_choices.uses_libcxx = strcmp(value, "libc++") == 0;
}

static void use_openmp(struct command *command, const char *flag, const char *value) {
  runtime_choices.uses_libomp = strcmp(value, "libgomp") != 0;
}

static void use_fast_math(struct command *command, const char *flag, const char *value) {
  runtime_choices.has_fast_math = !starts_with(flag, "-fno-") && !starts_with(flag, "-mno-");
}

static void use_optimisation(struct command *command, const char *flag, const char *value) {
  runtime_choices.has_ofast = strcmp(flag, "-Ofast") == 0;
}

static void use_precision(struct command *command, const char *flag, const char *value) {
  runtime_choices.precision_object = format_text("crtprec%s.o", flag + strlen("-mpc"));
}

/* GCC's -fprofile-generate needs nothing here: its objects ask for libgcov by name. */
static void use_profile(struct command *command, const char *flag, const char *value) {
  runtime_choices.has_profile_generate = true;
  runtime_choices.has_llvm_profile |= !starts_with(flag, "-fprofile-generate");
}

static void use_no_libraries(struct command *command, const char *flag, const char *value) {
  runtime_choices.has_no_cxx_library = true;
  runtime_choices.has_no_libraries |= strcmp(flag, "-nodefaultlibs") == 0;
}

/* Distributions pass their hardening flags in spec files. Any other may do anything. */
static void check_specs(struct command *command, const char *flag, const char *value) {
  if (!starts_with(value, "/usr/lib/rpm/") && !starts_with(value, "/usr/share/dpkg/"))
    fail_misused("-specs=%s is not supported\n  pass the flags that it adds to the link", value);
}

const struct flag_family compiler_flags[] = {
    /* ---- Taken ---- */
    {.names = "fsanitize= fno-sanitize=", .apply = use_sanitizers},
    {.names = "stdlib= -stdlib=", .apply = use_cxx_library},
    {.names = "fopenmp fopenmp-simd"}, /* the objects ask for libgomp by name */
    {.names = "fopenmp=", .apply = use_openmp},
    {.names = "ffast-math funsafe-math-optimizations mdaz-ftz fno-fast-math "
              "fno-unsafe-math-optimizations "
              "mno-daz-ftz",
     .apply = use_fast_math},
    {.names = "O*", .apply = use_optimisation},
    {.names = "mpc32 mpc64 mpc80", .apply = use_precision},
    {.names = "fprofile-generate? fprofile-instr-generate? fcs-profile-generate?",
     .apply = use_profile},
    {.names = "nodefaultlibs nostdlib++", .apply = use_no_libraries},
    {.names = "specs= -specs=", .apply = check_specs},
    {.names = "-library-directory=", .means = "-L"},
    {.names = "-force-link=", .means = "--undefined"},

    /* ---- Refused ---- */
    {.names = "static static-pie -static -static-pie",
     .refusal = "put -Bstatic before the libraries that must be archives"},
    {.names = "shared -shared dynamiclib bundle",
     .refusal = "graft writes no library: give it the objects themselves"},
    {.names = "c M MM fsyntax-only emit-llvm ###",
     .refusal = "graft only links: compile with the compiler, and give graft the objects"},
    {.names = "nostdlib nostartfiles nolibc",
     .refusal = "the process has its C library already; name the first function with --entry"},
    {.names = "p pg -profile",
     .refusal = "gprof needs an executable file: use --perf-map with perf"},
    {.names = "m16 m32 mx32 mabi=ilp32 mbig-endian",
     .refusal = "graft links 64-bit little-endian code"},
    {.names =
         "fsplit-stack fxray-instrument fmemory-profile? fvtable-verify= fsanitize-cfi-cross-dso",
     .refusal = "its runtime must be part of the executable, so link with the compiler"},
    {.names = "-gcc-toolchain= -gcc-install-dir= resource-dir= -config=",
     .refusal = "name the compiler whose runtimes you want with --cc"},

    /* ---- Ignored: for compiling ---- */
    {.names =
         "D+ U+ I+ x+ MF+ MT+ MQ+ MJ+ MD MMD MP MG E S P C CC H undef nostdinc nostdinc++ "
         "nostdlibinc "
         "nobuiltininc include+ imacros+ isystem+ iquote+ idirafter+ iprefix+ iwithprefix+ "
         "isysroot+ "
         "imultilib+ std= -std= ansi pedantic pedantic-errors trigraphs traditional-cpp w pipe "
         "save-temps? -param= mllvm= Xclang= Xassembler= Xpreprocessor= target= -target= aux-info= "
         "dumpbase= dumpbase-ext= dumpdir= no-integrated-as integrated-as no-canonical-prefixes "
         "canonical-prefixes Qunused-arguments -start-no-unused-arguments -end-no-unused-arguments "
         "pass-exit-codes time? v -no-default-config Rpass* pthreads"},

    /* ---- Ignored: for runtimes that are opened when a symbol needs them ---- */
    {.names = "coverage -coverage static-lib* shared-lib* static-openmp rtlib= -rtlib= unwindlib= "
              "-unwindlib="},

    /* ---- Ignored: for the choice of linker ---- */
    {.names = "-ld-path= nopie"},
    {0},
};

const struct flag_family compiler_flag_prefixes[] = {
    {.names = "B+", .means = "-L"},
    {.names = "f* m* g* W*"},
    {0},
};
