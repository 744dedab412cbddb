# Sets host_processor to the folder of src/arch for the processor that the library will run on.
# The compiler says which it is: each folder is named after the macro that its compilers define.
include(CheckSymbolExists)
file(GLOB host_folders RELATIVE ${PROJECT_SOURCE_DIR}/src/arch ${PROJECT_SOURCE_DIR}/src/arch/*/host)
set(host_processor "")
foreach(folder ${host_folders})
  cmake_path(GET folder PARENT_PATH processor)
  check_symbol_exists(__${processor}__ stddef.h GRAFT_HOST_IS_${processor})
  if(GRAFT_HOST_IS_${processor})
    set(host_processor ${processor})
  endif()
endforeach()
if(NOT host_processor OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8 OR CMAKE_C_BYTE_ORDER STREQUAL BIG_ENDIAN)
  message(FATAL_ERROR "graft cannot run on the processor that ${CMAKE_C_COMPILER} compiles for")
endif()

# It sets host_protection_options for all code, and host_copy_options and host_loop_options for
# Tuning.cmake.
include(${PROJECT_SOURCE_DIR}/src/arch/${host_processor}/host/options.cmake)
