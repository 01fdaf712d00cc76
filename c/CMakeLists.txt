# The C API: a shared library that holds all of tilefold, and exports only tilefold_c.h.
add_library(tilefold_c SHARED api.cc problem.cc tensors.cc)
add_library(tilefold::c ALIAS tilefold_c)
target_link_libraries(tilefold_c PRIVATE tilefold $<BUILD_INTERFACE:tilefold_internal>)
target_include_directories(tilefold_c PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(tilefold_c PRIVATE TILEFOLD_VERSION="${PROJECT_VERSION}")
set_target_properties(tilefold_c PROPERTIES EXPORT_NAME c SOVERSION 0)
if(APPLE)
  target_link_options(tilefold_c PRIVATE
    LINKER:-exported_symbols_list,${CMAKE_CURRENT_SOURCE_DIR}/exports-apple.txt)
else()
  # The pool's threads run this library's code between calls, so `dlclose` must not unload it.
  target_link_options(tilefold_c PRIVATE LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
