# An ordinary project, which knows nothing of graft.
cmake_minimum_required(VERSION 3.21)
project(sample C CXX)

# These probes read or run what they link, and two of them must fail.
include(CheckCSourceRuns)
include(CheckFunctionExists)
include(CheckTypeSize)
check_type_size(long LONG_SIZE)
check_function_exists(cbrt CBRT_WITHOUT_LIBM)
check_function_exists(no_such_function NO_SUCH_FUNCTION)
check_c_source_runs("int main(void) { return 0; }" PROBE_RUNS)
if(NOT LONG_SIZE EQUAL 8 OR CBRT_WITHOUT_LIBM OR NO_SUCH_FUNCTION OR NOT PROBE_RUNS)
  message(FATAL_ERROR "a probe has the wrong result")
endif()

find_package(GTest REQUIRED)
include(GoogleTest)
enable_testing()

add_library(archive STATIC archive.c)
add_library(shared SHARED shared.c)
add_executable(suite suite.cpp)
target_link_libraries(suite archive shared GTest::gtest_main)
gtest_discover_tests(suite WORKING_DIRECTORY /)
