# bin/graft, bin/graft-launcher, and the library that the launcher's executables start in. All three
# are made of the same objects. Start-up is part of every run, so they load libc and nothing else.

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS cli/*.c)
set(launcher_sources ${command_sources})
list(FILTER launcher_sources INCLUDE REGEX "/cli/launcher/[^/]*$")
list(FILTER launcher_sources EXCLUDE REGEX "/(record|start)\\.c$")
list(REMOVE_ITEM command_sources ${launcher_sources}
  ${PROJECT_SOURCE_DIR}/cli/main.c ${PROJECT_SOURCE_DIR}/cli/launcher/start.c)

add_library(graft_command_objects OBJECT ${command_sources})
set_target_properties(graft_command_objects PROPERTIES EXCLUDE_FROM_ALL ON)
target_link_libraries(graft_command_objects PUBLIC graft_static)
target_include_directories(graft_command_objects PUBLIC cli)
target_compile_definitions(graft_command_objects PUBLIC GRAFT_WITH_EXECUTABLE=${with_EXECUTABLE})
# Options and hooks share a signature, and most use only part of it.
target_compile_options(graft_command_objects PUBLIC -Wno-unused-parameter)
# -fPIC rather than -fPIE, because the command must have no copy relocations. They would move
# stdout away from the rest of libc's data, and no place for a program could then reach both.
target_compile_options(graft_command_objects PUBLIC -fPIC)
set_target_properties(graft_command_objects PROPERTIES POSITION_INDEPENDENT_CODE OFF)

function(set_up_command_part target name)
  target_link_libraries(${target} PRIVATE graft_command_objects)
  target_link_options(${target} PRIVATE LINKER:-z,now,-z,relro,--as-needed
    # So that GDB finds them in a stripped file.
    LINKER:--export-dynamic-symbol=__jit_debug_*)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/graft
    POSITION_INDEPENDENT_CODE OFF)
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT GRAFT_INSTALL)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

add_executable(graft_command cli/main.c)
set_up_command_part(graft_command graft)
target_link_options(graft_command PRIVATE -pie)
if(PROJECT_IS_TOP_LEVEL)
  add_custom_target(graft DEPENDS graft_command)
endif()

if(with_EXECUTABLE)
  add_library(graft_launch MODULE cli/launcher/start.c)
  set_up_command_part(graft_launch graft-launch)
  target_link_options(graft_launch PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cli/launcher/launch.map")

  add_executable(graft_launcher ${launcher_sources})
  set_up_command_part(graft_launcher graft-launcher)
  target_link_options(graft_launcher PRIVATE -pie)
  add_dependencies(graft_launcher graft_launch)
  include(GNUInstallDirs)
  file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  target_compile_definitions(graft_launcher PRIVATE
    "GRAFT_LAUNCH_LIBRARY_INSTALLED=\"${lib_from_bin}/graft/libgraft-launch.so\""
    "GRAFT_LAUNCH_LIBRARY_BUILT=\"../lib/graft/libgraft-launch.so\"")
  if(PROJECT_IS_TOP_LEVEL)
    add_dependencies(graft graft_launcher)
  endif()
endif()

# The command opens these libraries only when it needs them, so their headers are enough.
include(CheckIncludeFile)
check_include_file(jansson.h GRAFT_HAVE_JANSSON)
check_include_file(Zydis/Zydis.h GRAFT_HAVE_ZYDIS)
target_compile_definitions(graft_command_objects PUBLIC
  $<$<BOOL:${GRAFT_HAVE_JANSSON}>:GRAFT_HAVE_JANSSON>
  $<$<BOOL:${GRAFT_HAVE_ZYDIS}>:GRAFT_HAVE_ZYDIS>)
