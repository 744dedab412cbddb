# bin/graft. Its start-up is part of every `graft run`, so it loads libc and nothing else.

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(graft_command ${command_sources})
target_link_libraries(graft_command PRIVATE graft_static)
target_include_directories(graft_command PRIVATE cli)
set_target_properties(graft_command PROPERTIES
  OUTPUT_NAME graft
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  POSITION_INDEPENDENT_CODE OFF)
target_compile_definitions(graft_command PRIVATE GRAFT_WITH_EXECUTABLE=${with_EXECUTABLE})
# Options and hooks share a signature, and most use only part of it.
target_compile_options(graft_command PRIVATE -Wno-unused-parameter)
if(PROJECT_IS_TOP_LEVEL)
  add_custom_target(graft DEPENDS graft_command)
elseif(NOT GRAFT_INSTALL)
  set_target_properties(graft_command PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# -fPIC rather than -fPIE, because the command must have no copy relocations. They would move
# stdout away from the rest of libc's data, and no place for a program could then reach both.
target_compile_options(graft_command PRIVATE -fPIC)
target_link_options(graft_command PRIVATE -pie LINKER:-z,now,-z,relro,--as-needed
  # So that GDB finds them in a stripped command.
  LINKER:--export-dynamic-symbol=__jit_debug_*)

# The command opens these libraries only when it needs them, so their headers are enough.
include(CheckIncludeFile)
check_include_file(jansson.h GRAFT_HAVE_JANSSON)
check_include_file(Zydis/Zydis.h GRAFT_HAVE_ZYDIS)
target_compile_definitions(graft_command PRIVATE
  $<$<BOOL:${GRAFT_HAVE_JANSSON}>:GRAFT_HAVE_JANSSON>
  $<$<BOOL:${GRAFT_HAVE_ZYDIS}>:GRAFT_HAVE_ZYDIS>)
