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
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libjansson4, libzydis4.0")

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
