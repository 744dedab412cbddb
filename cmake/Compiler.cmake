# How all of graft's own code is compiled.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow)
# An unroll pragma is a wish, and clang warns when it does not grant one.
add_compile_options($<$<COMPILE_LANG_AND_ID:C,Clang>:-Wno-pass-failed>)
if(GRAFT_WERROR)
  add_compile_options(-Werror)
endif()

# One unmarked object would turn IBT and shadow stacks off for the whole of a host.
include(cmake/Host.cmake)
add_compile_options(${host_protection_options})

if(GRAFT_SANITIZE)
  set(sanitizer_flags -fsanitize=${GRAFT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_compile_options(${sanitizer_flags})
  add_link_options(${sanitizer_flags})
else()
  set(sanitizer_flags "")
endif()
