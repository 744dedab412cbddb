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

include(cmake/Tuning.cmake)
include(cmake/HotCode.cmake)

# Hidden visibility means nothing in an archive: a host with an arena_alloc of its own would meet
# ours. So the libraries are made from one object, in which every internal name is local.
set(merged_object ${PROJECT_BINARY_DIR}/graft.o)
add_custom_command(OUTPUT ${merged_object}
  COMMAND ${CMAKE_LINKER} -r -z noexecstack -T ${hot_code_script} -o ${merged_object}
          $<TARGET_OBJECTS:graft_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged_object}
  DEPENDS ${hot_code_script} graft_objects $<TARGET_OBJECTS:graft_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(graft_static STATIC ${merged_object})

set(version_script ${PROJECT_SOURCE_DIR}/src/libgraft.map)
if(GRAFT_MINIMAL)
  include(cmake/Minimal.cmake)
else()
  add_library(graft_shared SHARED ${merged_object})
  add_dependencies(graft_shared graft_static) # so that only one of them makes the object
  target_link_options(graft_shared PRIVATE LINKER:--gc-sections)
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
