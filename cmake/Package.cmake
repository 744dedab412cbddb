# The package target makes a .deb, and package_source a source archive.

set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The graft authors")
set(CPACK_PACKAGE_DESCRIPTION
  "graft turns relocatable ELF, Mach-O and BPF objects into running code inside a live process.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)

set(CPACK_GENERATOR DEB)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# dpkg-shlibdeps goes by symbols, and so misses that packed relocations need a newer loader.
if(GRAFT_HAVE_RELR)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.36)")
endif()
# The command opens these when it needs them. Zydis's soname changes with its minor version.
set(recommended libstdc++6 libgcc-s1)
if(GRAFT_HAVE_JANSSON)
  list(APPEND recommended libjansson4)
endif()
find_library(zydis_library Zydis)
if(GRAFT_HAVE_ZYDIS AND zydis_library)
  file(REAL_PATH ${zydis_library} zydis_file)
  string(REGEX REPLACE ".*[.]so[.]([0-9]+[.][0-9]+).*" "libzydis\\1" zydis_package ${zydis_file})
  list(APPEND recommended ${zydis_package})
endif()
find_library(capstone_library capstone)
if(capstone_library)
  file(REAL_PATH ${capstone_library} capstone_file)
  string(REGEX REPLACE ".*[.]so[.]([0-9]+).*" "libcapstone\\1" capstone_package ${capstone_file})
  list(APPEND recommended ${capstone_package})
endif()
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "gcc | c-compiler")

# These patterns meet absolute paths, so each starts with a folder of ours.
set(special_character "[][+.*()^$?|\\\\]")
string(REGEX REPLACE ${special_character} "\\\\\\0" source_pattern ${PROJECT_SOURCE_DIR})
string(REGEX REPLACE ${special_character} "\\\\\\0" build_pattern ${PROJECT_BINARY_DIR})
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME graft-${PROJECT_VERSION})
set(CPACK_SOURCE_IGNORE_FILES
  "^${build_pattern}(/|$)"
  "^${source_pattern}/(build[^/]*|\\.git|\\.mypy_cache)(/|$)"
  "/__pycache__(/|$)")

include(CPack)
