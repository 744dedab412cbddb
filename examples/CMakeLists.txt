# Each NAME/main.c is a host, built as examples/NAME. The files beside it are what it links, and
# its test in tests/lit/examples compiles them.
file(GLOB hosts CONFIGURE_DEPENDS */main.c)
foreach(host ${hosts})
  cmake_path(GET host PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  add_executable(example_${name} ${host})
  target_link_libraries(example_${name} PRIVATE graft::graft_static)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
