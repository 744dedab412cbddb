# bin/graft-bench. Each file in suites/ adds itself; workloads/ holds what the suites link.

find_program(LLVM_CONFIG llvm-config-22 REQUIRED)
execute_process(COMMAND ${LLVM_CONFIG} --prefix OUTPUT_VARIABLE llvm_prefix
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(LLVM_LIBRARY LLVM-22 HINTS ${llvm_prefix}/lib REQUIRED)
find_library(TCC_LIBRARY tcc REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS harness/*.c suites/*.c)
add_executable(graft_bench ${sources})
add_dependencies(graft_bench graft_command)
target_include_directories(graft_bench PRIVATE .)
target_include_directories(graft_bench SYSTEM PRIVATE ${llvm_prefix}/include)
target_compile_definitions(graft_bench PRIVATE
  "SOURCE_ROOT=\"${PROJECT_SOURCE_DIR}\""
  "BUILD_ROOT=\"${PROJECT_BINARY_DIR}\"")
target_link_libraries(graft_bench PRIVATE graft::graft_static ${LLVM_LIBRARY} ${TCC_LIBRARY} m)
set_target_properties(graft_bench PROPERTIES
  OUTPUT_NAME graft-bench
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# No copy relocations, so that every linker can reach all of libc's data from one place. Workloads
# may use libm even if the harness does not.
target_compile_options(graft_bench PRIVATE -fPIC)
target_link_options(graft_bench PRIVATE -pie LINKER:--no-as-needed,-z,now)
