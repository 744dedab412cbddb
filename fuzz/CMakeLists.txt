# targets/NAME.c is a libFuzzer program, built as fuzz/NAME. Other builds only list the sources,
# for clang-tidy.

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(fuzz_support STATIC ${support_sources} ${PROJECT_SOURCE_DIR}/cli/check/expression.c)
target_include_directories(fuzz_support PUBLIC . ../include ../src ../cli)

file(GLOB sources CONFIGURE_DEPENDS targets/*.c)
if(NOT GRAFT_FUZZ)
  target_sources(fuzz_support PRIVATE ${sources})
  set_target_properties(fuzz_support PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

# With this macro, each piece of an arena is an allocation whose ends AddressSanitizer knows.
target_compile_definitions(graft_objects PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
target_compile_options(graft_objects PRIVATE -fsanitize=fuzzer-no-link)
set_source_files_properties(${PROJECT_SOURCE_DIR}/cli/check/expression.c
  PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

add_custom_target(fuzzers)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE graft_objects fuzz_support)
  # support/link.c stands in for the file system.
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -fuse-ld=lld
                                           LINKER:--wrap=inputs_read_member)
  set_target_properties(fuzz_${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(fuzzers fuzz_${name})
endforeach()
