cmake_minimum_required(VERSION 3.21)

file(STRINGS include/graft/graft.h version_line REGEX "^#define GRAFT_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(graft VERSION ${version} DESCRIPTION "A JIT linker" LANGUAGES C ASM)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests and examples" ON)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The type of build" FORCE)
  endif()
endif()

# A project that embeds graft has its own BUILD_TESTING, and a compiler whose warnings we have
# never seen.
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  set(developing ON)
else()
  set(developing OFF)
endif()
option(GRAFT_WERROR "Treat warnings as errors" ${developing})
option(GRAFT_BENCHMARK "Build the benchmark, which needs LLVM 22 and libtcc" OFF)
set(GRAFT_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

include(cmake/Compiler.cmake)
include(cmake/Library.cmake)
include(cmake/Command.cmake)

if(developing)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
elseif(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(examples EXCLUDE_FROM_ALL)
endif()
if(GRAFT_BENCHMARK)
  add_subdirectory(bench)
endif()
