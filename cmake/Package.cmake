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
# These are opened only when they are needed, so dpkg-shlibdeps misses them too.
set(recommended libstdc++6 libgcc-s1 zlib1g libzstd1 libpcap0.8)

# Recommends the package of an optional library that was built in. Its name ends with the version in
# the library's soname, which `pattern` matches.
function(recommend library is_built_in pattern)
  find_library(GRAFT_${library}_FILE ${library})
  if(is_built_in AND GRAFT_${library}_FILE)
    file(REAL_PATH ${GRAFT_${library}_FILE} file)
    string(REGEX REPLACE ".*/(lib${library})[.]so[.](${pattern}).*" "\\1\\2" package ${file})
    string(TOLOWER ${package} package)
    set(recommended ${recommended} ${package} PARENT_SCOPE)
  endif()
endfunction()

recommend(jansson "${GRAFT_HAVE_JANSSON}" "[0-9]+")
recommend(Zydis "${GRAFT_HAVE_ZYDIS}" "[0-9]+[.][0-9]+")
check_include_file(capstone/capstone.h GRAFT_HAVE_CAPSTONE)
recommend(capstone "${GRAFT_HAVE_CAPSTONE}" "[0-9]+")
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
