# libjpeg-turbo, for the Python module alone: the system's, or else a pinned release. Either is the
# target tilefold_jpeg.

find_package(JPEG QUIET)
if(JPEG_FOUND)
  # The original libjpeg has the same name, but cannot crop, and its colours are not Pillow's.
  include(CheckCXXSymbolExists)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_symbol_exists(jpeg_crop_scanline "cstdio;jpeglib.h" TILEFOLD_HAS_JPEG_TURBO)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
add_library(tilefold_jpeg INTERFACE)
if(JPEG_FOUND AND TILEFOLD_HAS_JPEG_TURBO)
  target_link_libraries(tilefold_jpeg INTERFACE JPEG::JPEG)
  return()
endif()

tilefold_fetch(libjpeg-turbo
  https://github.com/libjpeg-turbo/libjpeg-turbo/archive/refs/tags/3.1.2.tar.gz libjpeg-dev)
# It refuses to be a subdirectory. On x86-64 its vector code needs NASM, and without that code it
# would decode at a fraction of Pillow's speed.
include(ExternalProject)
set(prefix ${PROJECT_BINARY_DIR}/libjpeg-turbo)
ExternalProject_Add(tilefold_libjpeg_turbo SOURCE_DIR ${libjpeg-turbo_SOURCE_DIR} PREFIX ${prefix}
  CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=${prefix}
    -DCMAKE_INSTALL_LIBDIR:STRING=lib -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON
  BUILD_BYPRODUCTS ${prefix}/lib/libjpeg.a)
add_dependencies(tilefold_jpeg tilefold_libjpeg_turbo)
target_include_directories(tilefold_jpeg SYSTEM INTERFACE ${prefix}/include)
target_link_libraries(tilefold_jpeg INTERFACE ${prefix}/lib/libjpeg.a)
