/* The flags of GNU ld for ELF, and those of gold, lld and mold that link lines often have. Options
 * that graft has under ld's own names, such as --wrap, are not here but with their features. */
#include "host/processor.h"
#include "line/foreign_flags.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void check_emulation(struct command *command, const char *flag, const char *value) {
  if (strcmp(value, host_processor.emulation) != 0)
    fail_misused("-m %s is not supported\n  this graft runs code for %s", value,
                 host_processor.emulation);
}

static void check_joined_emulation(struct command *command, const char *flag, const char *value) {
  check_emulation(command, flag, flag + strlen("-m"));
}

static void check_sysroot(struct command *command, const char *flag, const char *value) {
  char path[PATH_MAX];
  if (*value && !(realpath(value, path) && strcmp(path, "/") == 0))
    fail_misused("--sysroot=%s is not supported\n"
                 "  the program runs with this system's C library; add other directories with -L",
                 value);
}

static void check_format(struct command *command, const char *flag, const char *value) {
  if (!starts_with(value, "elf64-") && strcmp(value, "default") != 0)
    fail_misused("%s %s is not supported\n  make an object of the file with 'ld -r -b binary'",
                 flag, value);
}

const struct flag_family ld_flags[] = {
    /* ---- Other names for graft's options ---- */
    {.names = "library=", .means = "-l"},
    {.names = "thread-count=", .means = "--threads"},
    {.names = "library-path=", .means = "-L"},
    {.names = "static dn non_shared", .means = "-Bstatic"},
    {.names = "dy call_shared", .means = "-Bdynamic"},
    {.names = "(", .means = "--start-group"},
    {.names = ")", .means = "--end-group"},
    {.names = "E", .means = "--export-dynamic"},
    {.names = "require-defined=", .means = "--undefined"},
    {.names = "pic-executable", .means = "-pie"},
    {.names = "Map=", .means = "--map"},
    {.names = "M print-map", .means = "--map=-"},

    /* ---- Accepted if they describe this system ---- */
    {.names = "m=", .apply = check_emulation},
    {.names = "melf* maarch64*", .apply = check_joined_emulation},
    {.names = "sysroot=", .apply = check_sysroot},
    {.names = "b=", .apply = check_format},

    /* ---- Refused ---- */
    {.names = "shared Bshareable F= filter= f= auxiliary=",
     .refusal = "graft writes no library: give it the objects themselves"},
    {.names = "i Ur relocatable", .refusal = "use ld -r to merge native objects"},
    {.names = "Ttext= Tdata= Tbss= Ttext-segment= Trodata-segment= Tldata-segment= section-start= "
              "image-base= "
              "oformat= N omagic n nmagic",
     .refusal = "graft chooses the addresses; 'graft link --base ADDR' makes a flat image"},
    {.names = "T+ script= dT= default-script= c= mri-script=",
     .refusal = "a script that only lists libraries can be an input"},
    {.names = "sort-section= symbol-ordering-file= section-ordering-file= shuffle-sections?",
     .refusal = "graft keeps sections in the order of the inputs"},
    {.names = "init= fini=",
     .refusal = "give the function the constructor or destructor attribute"},
    {.names = "just-symbols=", .refusal = "give each symbol its address with --define NAME=ADDR"},
    {.names = "audit= depaudit= P=", .refusal = "name the library in LD_AUDIT"},
    {.names = "no-dynamic-linker",
     .refusal = "the program always runs with graft's own dynamic loader"},
    {.names = "start-lib end-lib", .refusal = "put the objects in an archive"},
    {.names = "dynamic-list-data dynamic-list-cpp-new dynamic-list-cpp-typeinfo gc-keep-exported",
     .refusal = "pass --export-dynamic, or list the symbols with --dynamic-list"},
    {.names =
         "default-symver default-imported-symver no-define-common remap-inputs= remap-inputs-file= "
         "EB "
         "A= architecture= a= assert= Y= embedded-relocs enable-non-contiguous-regions* "
         "force-exe-suffix "
         "split-by-* task-link= version-exports-section= target-help disable-multiple-abs-defs",
     .refusal = "link with ld"},

    /* ---- Ignored, but they ask for a report or a second file ---- */
    {.names =
         "t trace y+ trace-symbol= v V verbose? cref print-* why-* time-trace* reproduce= repro "
         "out-implib= separate-debug-file? nostdlib",
     .needs_real_linker = true},

    /* ---- Ignored: for the file that a linker would write ---- */
    {.names =
         "s S x X q g d dc dp EL Qy O= O* G= h= soname= I= dynamic-linker= dependency-file= "
         "build-id? "
         "hash-style= hash-size= eh-frame-hdr no-eh-frame-hdr enable-new-dtags disable-new-dtags "
         "strip-* "
         "no-strip-discarded discard-* retain-symbols-file= emit-relocs compress-debug-sections= "
         "package-metadata? spare-dynamic-tags= sort-common? unique? orphan-handling= "
         "traditional-format "
         "ld-generated-unwind-info no-ld-generated-unwind-info no-omagic rosegment no-rosegment "
         "force-group-allocation ctf-* no-ctf-variables fix-cortex-* no-fix-cortex-* pic-veneer "
         "no-apply-dynamic-relocs Bsymbolic* Bno-symbolic Bgroup gpsize= qmagic "
         "enable-linker-version "
         "disable-linker-version"},

    /* ---- Ignored: for the linker's own work ---- */
    {.names =
         "relax no-relax no-keep-memory reduce-memory-overheads max-cache-size= plugin= "
         "plugin-opt= plugin-save-temps flto? "
         "flto-partition= fuse-ld= rpath-link= copy-dt-needed-entries no-copy-dt-needed-entries "
         "add-needed no-add-needed"},

    /* ---- Ignored: for diagnostics. A symbol that is missing still fails the link ---- */
    {.names =
         "no-undefined undefined-version no-undefined-version allow-shlib-undefined "
         "no-allow-shlib-undefined unresolved-symbols= ignore-unresolved-symbol= noinhibit-exec "
         "warn-* "
         "no-warn-* w no-warnings fatal-warnings no-fatal-warnings error-* no-error-* demangle? "
         "no-demangle check-sections no-check-sections no-print-* accept-unknown-input-arch "
         "no-accept-unknown-input-arch map-whole-files no-map-whole-files"},

    {.names =
         "icf= keep-unique= threads gdb-index no-gdb-index "
         "color-diagnostics? "
         "no-color-diagnostics pack-dyn-relocs= lto-* thinlto-* call-graph-profile-sort? "
         "no-call-graph-profile-sort apply-dynamic-relocs fork no-fork quick-exit no-quick-exit "
         "dependent-libraries no-dependent-libraries detect-odr-violations no-mmap-output-file",
     .is_not_gnu = true},
    {0},
};

const struct flag_family ld_z_keywords[] = {
    {.names = "execstack", .means = "--exec-stack"},
    {.names = "muldefs", .means = "--allow-multiple-definition"},
    {.names = "nodefaultlib globalaudit",
     .refusal = "the program shares graft's dynamic loader, which has started already"},
    {.names = "start-stop-gc start-stop-visibility=hidden start-stop-visibility=internal",
     .refusal =
         "a reference to __start_X always keeps section X, and libraries can see the symbol"},

    /* These mark the file, choose its layout, or turn checks on and off. */
    {.names =
         "now lazy relro norelro noexecstack defs undefs origin text notext textoff separate-code "
         "noseparate-code separate-loadable-segments pack-relative-relocs nopack-relative-relocs "
         "max-page-size= common-page-size= stack-size= combreloc nocombreloc common nocommon "
         "nocopyreloc "
         "nodelete nodlopen nodump global initfirst interpose loadfltr unique nounique "
         "unique-symbol "
         "nounique-symbol dynamic-undefined-weak nodynamic-undefined-weak noextern-protected-data "
         "indirect-extern-access noindirect-extern-access noreloc-overflow report-relative-reloc "
         "nostart-stop-gc start-stop-visibility= keep-text-section-prefix "
         "nokeep-text-section-prefix "
         "rodynamic sectionheader nosectionheader memory-seal nomemory-seal "
         "dead-reloc-in-nonalloc="},

    /* For one processor. */
    {.names = "ibt ibtplt shstk cet-report= lam-* call-nop= x86-64-* isa-level-report= mark-plt "
              "nomark-plt "
              "retpolineplt force-ibt force-bti pac-plt bti-report? gcs*"},
    {0},
};
