# api/NAME.c and unit/NAME.c are cmocka programs, built as api_NAME and unit_NAME. The first kind
# sees the public headers only. lit/AREA/NAME.test is a lit test. ctest runs them all.

set(test_seconds 300)

find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(cmocka IMPORTED_TARGET cmocka)
endif()

if(cmocka_FOUND)
  file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
  add_library(test_support STATIC ${support_sources})
  target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(test_support PUBLIC "SOURCE_ROOT=\"${PROJECT_SOURCE_DIR}\"")
  target_link_libraries(test_support PUBLIC PkgConfig::cmocka m)
endif()

function(add_skipped_test name tool)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${tool} is not installed")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

# ThreadSanitizer runs the tests with this label. It comes from the test's source, so that nobody
# can forget it.
function(label_if_threaded test source)
  file(STRINGS ${source} uses LIMIT_COUNT 1
       REGEX "pthread_create|thrd_create|std::j?thread|std::async|LABEL: threads")
  if(uses)
    set_tests_properties(${test} PROPERTIES LABELS threads)
  endif()
endfunction()

function(add_cmocka_tests folder library)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  foreach(source ${sources})
    cmake_path(GET source STEM name)
    if(NOT cmocka_FOUND)
      add_skipped_test(${folder}/${name} cmocka)
      continue()
    endif()
    add_executable(${folder}_${name} ${source})
    target_link_libraries(${folder}_${name} PRIVATE test_support ${library})
    # Linked code may use the test's own functions and variables.
    set_target_properties(${folder}_${name} PROPERTIES ENABLE_EXPORTS ON)
    add_test(NAME ${folder}/${name} COMMAND ${folder}_${name})
    set_tests_properties(${folder}/${name} PROPERTIES TIMEOUT ${test_seconds} SKIP_RETURN_CODE 77)
    label_if_threaded(${folder}/${name} ${source})
  endforeach()
endfunction()

add_cmocka_tests(api graft_static)
add_cmocka_tests(unit graft_objects)

find_program(LIT lit HINTS /usr/lib/llvm-22/bin)
find_program(FILECHECK FileCheck HINTS /usr/lib/llvm-22/bin)
cmake_path(GET FILECHECK PARENT_PATH llvm_tools)
configure_file(lit/lit.site.cfg.py.in lit/lit.site.cfg.py @ONLY)

file(GLOB_RECURSE lit_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} lit/*.test)
# lit/PROCESSOR/host has tests for a build that runs on that processor. PROCESSOR/excluded lists the
# tests that do not apply to such a build, as patterns.
list(FILTER lit_tests EXCLUDE REGEX "^lit/[^/]*/host/")
file(GLOB host_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     lit/${host_processor}/host/*.test)
list(APPEND lit_tests ${host_tests})
set(excluded_list ${CMAKE_CURRENT_SOURCE_DIR}/${host_processor}/excluded)
if(EXISTS ${excluded_list})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${excluded_list})
  file(STRINGS ${excluded_list} patterns REGEX "^lit/")
  foreach(pattern ${patterns})
    list(FILTER lit_tests EXCLUDE REGEX "^${pattern}[.]test$")
  endforeach()
endif()

foreach(test ${lit_tests})
  string(REGEX REPLACE "\\.test$" "" name ${test})
  if(NOT LIT OR NOT FILECHECK)
    add_skipped_test(${name} "lit or FileCheck")
    continue()
  endif()
  add_test(NAME ${name} COMMAND ${LIT} --verbose --show-unsupported --skip-test-time-recording
                                ${CMAKE_CURRENT_BINARY_DIR}/${test})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT ${test_seconds}
    SKIP_REGULAR_EXPRESSION "UNSUPPORTED: graft ::")
  label_if_threaded(${name} ${test})
endforeach()
