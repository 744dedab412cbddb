# libgraft.so and libgraft.a, both from one compilation of src/.

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c src/*.S)
set(other_libcs glibc musl)
list(REMOVE_ITEM other_libcs ${libc})
list(FILTER library_sources EXCLUDE REGEX "/src/runtime/${other_libcs}/")
include(cmake/Features.cmake)
add_library(graft_objects OBJECT ${library_sources})
target_include_directories(graft_objects PUBLIC include src)
set_target_properties(graft_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION OFF)
target_compile_definitions(graft_objects PUBLIC GRAFT_FAST_PATHS=$<BOOL:${GRAFT_FAST_PATHS}>)
# objcopy, below, needs machine code.
target_compile_options(graft_objects PRIVATE -fno-lto -fno-semantic-interposition)

# The library must stay small. -O3 gains it nothing, and most links never run these sources.
set(is_optimised "$<CONFIG:Release,RelWithDebInfo>")
target_compile_options(graft_objects PRIVATE $<${is_optimised}:-O2>)
target_compile_options(graft_objects PRIVATE -fno-plt ${host_tuning_options})
set(seldom_run ${library_sources})
list(FILTER seldom_run INCLUDE REGEX
  "/src/(feature/|format/btf/(btf|compare|core|merge|print|spell)|backend/(image|relocatable|bpf_types)/|arch/bpf/(types|core|elf_dialect|elf_symbols|elf_table_checks)|session/(graph_|host_errors|as_needed|address_index)|backend/native/dladdr_shims|link/(thunks|copy_relocations)|arch/[^/]*/redirect|runtime/musl/|runtime/glibc/|runtime/memory/patch|os/linux/steering|backend/native/libgcc|format/elf/(dwarf|symbol_file|writer)).*\\.c$")
# This one visits every relocation of every library, at each start of a program.
list(FILTER seldom_run EXCLUDE REGEX "/feature/executable/preempt\\.c$")
# Of the BPF backend, all but what a small link or the run of a packet goes through.
set(seldom_run_for_bpf ${library_sources})
list(FILTER seldom_run_for_bpf INCLUDE REGEX
  "/src/(backend/bpf/|arch/bpf/emit/steps|arch/[^/]*/host/bpf/lookup).*\\.c$")
list(FILTER seldom_run_for_bpf EXCLUDE REGEX
  "/(check|compile|interpret|load|load_functions|input|run|hash)\\.c$")
list(APPEND seldom_run ${seldom_run_for_bpf})
set_source_files_properties(${seldom_run} PROPERTIES COMPILE_OPTIONS $<${is_optimised}:-Os>)
# Stores that GCC has merged into vectors reach a BPF program's first loads late.
set_source_files_properties(src/backend/bpf/run.c PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

set(version_script ${PROJECT_SOURCE_DIR}/src/libgraft.map)
if(GRAFT_MINIMAL)
  include(cmake/Minimal.cmake)
else()
  add_library(graft_shared SHARED $<TARGET_OBJECTS:graft_objects>)
endif()
set_target_properties(graft_shared PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${version_script})
# nodelete: threads and exit handlers may call into the library after a host has dlclosed it.
target_link_options(graft_shared PRIVATE
  "LINKER:--version-script=${version_script}" LINKER:-z,now,-z,relro,-z,nodelete,-z,noexecstack
  LINKER:-Bsymbolic-functions
  # GDB's descriptor and its function are both the host's, or both ours.
  LINKER:--export-dynamic-symbol=__jit_debug_*)

# Packed relocations take a twentieth off the library. They need glibc 2.36.
check_symbol_exists(DT_RELR elf.h GRAFT_HAVE_RELR)
if(GRAFT_HAVE_RELR)
  target_link_options(graft_shared PRIVATE LINKER:-z,pack-relative-relocs)
endif()

# Hidden visibility means nothing in an archive: a host with an arena_alloc of its own would meet
# ours. So the archive holds one object, in which every internal name is local.
set(merged_object ${PROJECT_BINARY_DIR}/graft.o)
add_custom_command(OUTPUT ${merged_object}
  COMMAND ${CMAKE_LINKER} -r -z noexecstack -o ${merged_object} $<TARGET_OBJECTS:graft_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged_object}
  DEPENDS graft_objects $<TARGET_OBJECTS:graft_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(graft_static STATIC ${merged_object})

foreach(library graft_shared graft_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME graft LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

target_link_libraries(graft_objects INTERFACE ${libc_parts})
target_link_libraries(graft_static INTERFACE ${libc_parts})
target_link_libraries(graft_shared PRIVATE ${libc_parts})

set_target_properties(graft_shared PROPERTIES EXPORT_NAME graft)
add_library(graft::graft ALIAS graft_shared)
add_library(graft::graft_static ALIAS graft_static)
