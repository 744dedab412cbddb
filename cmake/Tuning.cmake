# How each source of graft_objects is optimised. libgraft.so must stay under 750 KB stripped, so only
# the code that ordinary links and programs run is built for speed. -O3 gains that code nothing.

set(is_optimised "$<CONFIG:Release,RelWithDebInfo>")
target_compile_options(graft_objects PRIVATE -fno-plt $<${is_optimised}:-O2>)

# select_sources(RESULT PATTERN... [EXCEPT PATTERN...]). A pattern matches the start of a C file's
# path under src/.
function(select_sources result)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" EXCEPT)
  set(sources "")
  foreach(pattern ${given_UNPARSED_ARGUMENTS})
    set(matching ${library_sources})
    list(TRANSFORM matching REPLACE "^.*/src/" "src/")
    list(FILTER matching INCLUDE REGEX "^src/${pattern}")
    list(APPEND sources ${matching})
  endforeach()
  list(FILTER sources INCLUDE REGEX "[.]c$")
  list(REMOVE_DUPLICATES sources)
  foreach(pattern ${given_EXCEPT})
    list(FILTER sources EXCLUDE REGEX "^src/${pattern}")
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

function(add_source_options sources)
  set_property(SOURCE ${${sources}} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
endfunction()

select_sources(seldom_run
  "base/error"
  "os/linux/(files|pages|parallel|prefault|scratch_file|steering|stub_file|wait)"
  "graph/(arch|describe|renames)"
  "format/btf/(btf|compare|core|merge|print|spell)"
  "format/elf/(dwarf|shared_library|symbol_file|writer)"
  "format/macho/universal"
  "link/(abis|copy_relocations|host_frames|parallel/prefault|stopwatch|thunks|undefined)"
  "arch/[^/]*/(macho_calls|redirect|host/bpf/lookup|host/darwin)"
  "arch/bpf/(types|core|elf_symbols|elf_table_checks|emit/steps)"
  "runtime/(musl/|glibc/|memory/(dedicated|index|patch|range|trim)|stub_library|versions)"
  "runtime/tls/dynamic"
  "session/(address_index|as_needed|host_errors|object_map|passes|patch|session)"
  "backend/(bpf|bpf_types|image|relocatable)/"
  "backend/native/(dladdr_shims|libgcc|staged|thread_destructors|thread_locals)"
  "feature/"
  EXCEPT
  # What a small BPF link, or the run of a packet, goes through.
  "backend/bpf/(.*/)?(check|compile|interpret|load|load_functions|load_data|input|run|hash)[.]c"
  # These visit every instruction, reference or definition of a reloaded object.
  "feature/reload/(functions|hash|imports|references|survey|variables)[.]c"
  "feature/reload/identity/families[.]c"
  # This visits every relocation of every library, at each start of a program.
  "feature/executable/preempt[.]c")
include(CheckCCompilerFlag)
check_c_compiler_flag(-Oz GRAFT_HAVE_OZ) # GCC has it from version 12
set(optimise_for_size $<IF:$<BOOL:${GRAFT_HAVE_OZ}>,-Oz,-Os>)
add_source_options(seldom_run $<${is_optimised}:${optimise_for_size}>)
# What every reload runs is mostly built for size too, but must not get slow struct copies.
select_sources(every_reload "feature/reload/" EXCEPT "feature/reload/(archives|dwarf/|types/type)")
add_source_options(every_reload ${host_copy_options})

select_sources(often_run ".")
list(REMOVE_ITEM often_run ${seldom_run})
# Padding costs a cold link more than it gains a hot one. Loops keep theirs.
add_source_options(often_run -falign-functions=1 $<$<C_COMPILER_ID:GNU>:-falign-jumps=1>)
# The BPF compiler calls one of these small functions for each instruction.
select_sources(bpf_emitters "arch/[^/]*/host/bpf/(access|alu|control)" "arch/bpf/emit/bounds")
add_source_options(bpf_emitters -falign-functions=16)
if(NOT GRAFT_MINIMAL)
  add_source_options(often_run ${host_copy_options})
  # These options pad the code, so only the folders that loop over whole inputs get them.
  select_sources(long_loops "(base|graph|format|link|arch|backend/bpf|feature)/")
  list(REMOVE_ITEM long_loops ${seldom_run})
  add_source_options(long_loops ${host_loop_options})
endif()

# Stores that GCC has merged into vectors reach a BPF program's first loads late.
select_sources(bpf_run "backend/bpf/run[.]c")
add_source_options(bpf_run -fno-tree-vectorize)

# An exception, a thread's exit or a backtrace from the host's code can pass only through functions
# that call it. These call no more than its allocator, and so need no unwind tables, which are a
# seventh of the library. A debugger still has .debug_frame.
select_sources(never_unwound
  "(base|graph|format|link|arch)/"
  "os/linux/(clock|files|pages|scratch_file|steering|stub_file|thread|wait)"
  "runtime/(memory/|decompress|loaded|versions)"
  "session/(address_index|as_needed|dependencies|exports|object_map|prefetch|scratch)"
  "session/passes/graph_(edit|frames|read)"
  "backend/(bpf_types|relocatable)/"
  "backend/bpf/(check|compile|externs|kconfig|load_|maps/|request|strict)"
  "backend/bpf/(context|coverage|cpu|input|module|program_types|space|trap)"
  "feature/debug/"
  "feature/executable/(precedence|preempt)"
  "feature/reload/"
  EXCEPT
  "link/(link|resolve)[.]c"
  "arch/[^/]*/host/[^/]*[.]c"
  "feature/reload/(commit|link|program)[.]c")
if(NOT GRAFT_SANITIZE)
  add_source_options(never_unwound
    $<${is_optimised}:-fno-asynchronous-unwind-tables> $<${is_optimised}:-fno-unwind-tables>)
endif()
