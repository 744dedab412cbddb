# The install target. What it installs still works after the prefix is moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS graft_shared graft_static EXPORT graft
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS graft_command)
install(FILES cli/graft.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
if(TARGET graft_launcher)
  install(TARGETS graft_launcher)
  install(TARGETS graft_launch LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/graft)
  install(FILES cli/launcher/graft-launcher.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
install(FILES cli/completion/graft.bash RENAME graft
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# Debian's zsh looks in one folder under /usr, and in another under /usr/local.
foreach(folder vendor-completions site-functions)
  install(FILES cli/completion/_graft DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/${folder})
endforeach()
install(DIRECTORY include/graft TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/graft)
install(EXPORT graft NAMESPACE graft:: FILE graft-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(graft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/graft-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/graft.pc.in graft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/graft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
