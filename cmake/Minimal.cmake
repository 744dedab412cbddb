# GRAFT_MINIMAL's shared library must stay under 200 KB, which takes more than leaving parts out. It
# gets objects of its own, compiled for size and as one program. libgraft.a and the command keep the
# usual objects.

include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo LANGUAGES C)

add_library(graft_shared SHARED ${library_sources})
target_include_directories(graft_shared PRIVATE include src)
target_compile_definitions(graft_shared PRIVATE GRAFT_FAST_PATHS=0)
set_target_properties(graft_shared PROPERTIES
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION ${has_ipo})

# Unwind tables for graft's own C functions would be a sixth of the library. Linked code keeps its
# own, and a debugger still has .debug_frame.
set(size_options ${optimise_for_size} -fno-asynchronous-unwind-tables -fno-unwind-tables
  -ffunction-sections -fdata-sections)
target_compile_options(graft_shared PRIVATE ${size_options} -fno-semantic-interposition)
target_link_options(graft_shared PRIVATE ${size_options} LINKER:--gc-sections,-z,noseparate-code
  $<$<C_COMPILER_ID:GNU>:-flto-partition=one>)
