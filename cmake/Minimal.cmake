# GRAFT_MINIMAL's shared library must stay under 200 KB, which takes more than leaving parts out. It
# gets objects of its own, compiled for size and as one program.
# libgraft.a and the command keep the usual objects.

include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo LANGUAGES C)

function(add_small_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE include src)
  target_compile_definitions(${name} PRIVATE GRAFT_FAST_PATHS=0)
  target_compile_options(${name} PRIVATE
    -Os -fno-semantic-interposition -ffunction-sections -fdata-sections)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    C_VISIBILITY_PRESET hidden
    INTERPROCEDURAL_OPTIMIZATION ${has_ipo})
endfunction()

# An exception, a thread's exit or a backtrace can pass only through code that calls the host or a
# module. The rest needs no unwind tables, and a debugger still has .debug_frame.
set(never_unwound_pattern "/src/(base|graph|format|link|arch)/.*\\.c$")
set(never_unwound ${library_sources})
set(may_be_unwound ${library_sources})
list(FILTER never_unwound INCLUDE REGEX ${never_unwound_pattern})
list(FILTER never_unwound EXCLUDE REGEX "/link/(link|resolve)\\.c$|/host/")
list(REMOVE_ITEM may_be_unwound ${never_unwound})

add_small_objects(graft_small_objects ${may_be_unwound})
add_small_objects(graft_small_leaf_objects ${never_unwound})
target_compile_options(graft_small_leaf_objects PRIVATE
  -fno-asynchronous-unwind-tables -fno-unwind-tables)

add_library(graft_shared SHARED
  $<TARGET_OBJECTS:graft_small_objects> $<TARGET_OBJECTS:graft_small_leaf_objects>)
set_target_properties(graft_shared PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_ipo})
target_link_options(graft_shared PRIVATE LINKER:--gc-sections,-z,noseparate-code
  $<$<C_COMPILER_ID:GNU>:-flto-partition=one>)
