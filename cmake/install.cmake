# The package that `find_package(tilefold)` finds. The library is static, so whoever links it also
# links what it calls: OpenMP, Highway and, if it was built with it, CUDA's runtime.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tilefold)

if(hwy_FOUND)
  target_link_libraries(tilefold INTERFACE $<INSTALL_INTERFACE:$<LINK_ONLY:hwy::hwy>>)
else()
  # A downloaded Highway is installed nowhere else, so its archive goes beside ours.
  set(highway_archive ${CMAKE_INSTALL_LIBDIR}/tilefold/libhwy.a)
  add_dependencies(tilefold hwy)
  install(FILES $<TARGET_FILE:hwy> DESTINATION ${CMAKE_INSTALL_LIBDIR}/tilefold
          COMPONENT development)
  target_link_libraries(tilefold INTERFACE
    $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${highway_archive}>)
endif()

get_target_property(linked tilefold LINK_LIBRARIES)
set(links_cuda OFF)
if(linked MATCHES "CUDA::")
  set(links_cuda ON)
endif()

configure_package_config_file(cmake/tilefold-config.cmake.in tilefold-config.cmake
  INSTALL_DESTINATION ${package_directory})
# Programs that asked for an earlier release keep building.
write_basic_package_version_file(tilefold-config-version.cmake COMPATIBILITY AnyNewerVersion)

file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(c/tilefold.pc.in tilefold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilefold.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)

install(TARGETS tilefold tilefold_c EXPORT tilefold-targets COMPONENT development)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT development)
install(EXPORT tilefold-targets NAMESPACE tilefold:: DESTINATION ${package_directory}
        COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/tilefold-config.cmake
              ${PROJECT_BINARY_DIR}/tilefold-config-version.cmake
        DESTINATION ${package_directory} COMPONENT development)
