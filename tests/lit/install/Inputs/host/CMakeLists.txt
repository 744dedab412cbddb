# Someone else's project, which takes graft from GRAFT_URL if that is set, or else from a prefix.
cmake_minimum_required(VERSION 3.21)
project(outside C)
include(CTest)

if(GRAFT_URL)
  include(FetchContent)
  FetchContent_Declare(graft GIT_REPOSITORY ${GRAFT_URL} GIT_TAG ${GRAFT_COMMIT})
  FetchContent_MakeAvailable(graft)
else()
  find_package(graft 0.1 REQUIRED)
endif()

add_executable(shared_host host.c)
target_link_libraries(shared_host PRIVATE graft::graft)
add_executable(static_host host.c)
target_link_libraries(static_host PRIVATE graft::graft_static)
