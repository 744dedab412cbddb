# Which C library graft is built for. Sets `libc` to the name of its folder in src/runtime.

include(CheckCSourceCompiles)
include(CheckSymbolExists)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "graft needs Linux, with musl or with glibc 2.28 or later.")
endif()

# musl has no macro of its own.
check_symbol_exists(__GLIBC__ features.h GRAFT_HAVE_GLIBC)
if(GRAFT_HAVE_GLIBC)
  set(libc glibc)
  check_c_source_compiles("#include <features.h>
    int main(void) { _Static_assert(__GLIBC_PREREQ(2, 28), \"\"); }" GRAFT_HAVE_GLIBC_2_28)
  if(NOT GRAFT_HAVE_GLIBC_2_28)
    message(FATAL_ERROR "graft needs glibc 2.28 or later, and this compiler's is older.")
  endif()
else()
  set(libc musl)
  # These two are written against glibc's loader and glibc's structures.
  foreach(part EXECUTABLE DARWIN_ABI)
    if(GRAFT_${part})
      message(FATAL_ERROR "GRAFT_${part} needs glibc.")
    endif()
    set(GRAFT_${part} OFF CACHE STRING "This part needs glibc.")
  endforeach()
  # Unwinders need this table, which the musl-gcc wrapper does not ask for.
  add_link_options(LINKER:--eh-frame-hdr)
  # musl's dlopen refuses a library that has initial-exec thread-locals.
  add_compile_definitions(GRAFT_NO_INITIAL_EXEC_TLS)
endif()

# Before glibc 2.34, threads and the loader's calls are in libraries of their own.
check_c_source_compiles("#include <dlfcn.h>
  #include <pthread.h>
  int main(void) { return pthread_key_delete(0) + !dlerror(); }" GRAFT_LIBC_IS_ONE_LIBRARY)
if(GRAFT_LIBC_IS_ONE_LIBRARY)
  set(libc_parts "")
else()
  set(libc_parts -lpthread -ldl)
endif()
list(JOIN libc_parts " " libc_flags)
