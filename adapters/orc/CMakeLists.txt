# libgraft-orc, for the LLVM that LLVM_DIR names, and a library that preloads it into a host.

enable_language(CXX)
find_package(LLVM REQUIRED CONFIG)
if(LLVM_VERSION_MAJOR LESS 14 OR NOT TARGET LLVM)
  message(FATAL_ERROR "GRAFT_ORC needs LLVM 14 or later as a shared library. Set LLVM_DIR to the "
                      "output of `llvm-config --cmakedir`.")
endif()

# The soname has LLVM's version too, since the library works with no other.
add_library(graft_orc SHARED src/exit_handlers.cpp src/layer.cpp src/link.cpp)
set_target_properties(graft_orc PROPERTIES
  OUTPUT_NAME graft-orc
  EXPORT_NAME orc
  SOVERSION ${PROJECT_VERSION_MAJOR}.llvm${LLVM_VERSION_MAJOR}
  CXX_VISIBILITY_PRESET hidden
  # Parsing LLVM's headers is most of the work, so it is done once.
  UNITY_BUILD ON)
target_include_directories(graft_orc PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(graft_orc SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
# By its path, so that a host's project need not find LLVM's package before graft's.
get_target_property(llvm_library LLVM LOCATION)
target_link_libraries(graft_orc PUBLIC graft_shared ${llvm_library})
add_library(graft::orc ALIAS graft_orc)

add_library(graft_orc_preload MODULE src/preload.cpp)
set_target_properties(graft_orc_preload PROPERTIES OUTPUT_NAME graft-orc-preload)
target_link_libraries(graft_orc_preload PRIVATE graft_orc ${CMAKE_DL_LIBS})

foreach(library graft_orc graft_orc_preload)
  target_compile_features(${library} PRIVATE cxx_std_17)
  target_compile_options(${library} PRIVATE
    -fno-exceptions $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>
    # Debugging information for LLVM's headers would double the time of the build.
    $<$<CONFIG:RelWithDebInfo>:-g1>)
  # nodelete: a module's exit handlers may call into the library at exit.
  target_link_options(${library} PRIVATE LINKER:-z,nodelete,-z,now)
  set_target_properties(${library} PROPERTIES
    VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH $ORIGIN
    INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()

if(GRAFT_INSTALL)
  install(TARGETS graft_orc EXPORT graft INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS graft_orc_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(DIRECTORY include/graft TYPE INCLUDE)
  list(TRANSFORM LLVM_INCLUDE_DIRS PREPEND "-isystem " OUTPUT_VARIABLE llvm_cflags)
  list(JOIN llvm_cflags " " llvm_cflags)
  configure_file(graft-orc.pc.in graft-orc.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/graft-orc.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

# The suite in bench/, on the main benchmark's harness, which is written for LLVM 22.
if(LLVM_VERSION_MAJOR EQUAL 22)
  set(bench ${PROJECT_SOURCE_DIR}/bench)
  set(harness inputs linker_dlopen linker_graft linker_llvm main process race report timing workloads)
  list(TRANSFORM harness REPLACE ".+" ${bench}/harness/\\0.c)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  add_executable(graft_orc_bench EXCLUDE_FROM_ALL bench/layer.c ${harness})
  target_include_directories(graft_orc_bench PRIVATE ${bench})
  target_compile_definitions(graft_orc_bench PRIVATE
    "SOURCE_ROOT=\"${PROJECT_SOURCE_DIR}\"" "BUILD_ROOT=\"${PROJECT_BINARY_DIR}\"")
  target_link_libraries(graft_orc_bench PRIVATE graft_orc m)
  set_target_properties(graft_orc_bench PROPERTIES
    OUTPUT_NAME graft-orc-bench
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
