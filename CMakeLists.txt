cmake_minimum_required(VERSION 3.24)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(tilefold VERSION ${version} LANGUAGES CXX)

option(TILEFOLD_TESTS "Build the C++ tests" OFF)
option(TILEFOLD_PYTHON "Build the Python module" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/dependencies.cmake)

# What the library's own sources, its tests and its bindings compile with.
add_library(tilefold_internal INTERFACE)
target_include_directories(tilefold_internal INTERFACE src)
target_link_libraries(tilefold_internal INTERFACE hwy::hwy)
# Only fmt's headers, without its header-only mode: see src/ops/format.cc.
target_include_directories(tilefold_internal SYSTEM INTERFACE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
# Contraction would change the float32 coordinates, and a result's bits from one compiler to the next.
target_compile_options(tilefold_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-ffp-contract=off;-fno-math-errno>")
# Of x86's targets only AVX2 (bit 9) and AVX-512 (bit 8) are worth their build time, besides the
# fallbacks (bits 61 and 62). Arm's baseline, NEON, needs no dispatch. Kernels need a vector's
# length as they compile, so they keep to NEON where the flags allow SVE.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_compile_definitions(tilefold_internal INTERFACE HWY_COMPILE_ONLY_STATIC
    "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
else()
  target_compile_definitions(tilefold_internal INTERFACE HWY_DISABLED_TARGETS=0x7CFF)
endif()

add_library(tilefold STATIC)
add_library(tilefold::tilefold ALIAS tilefold)
target_compile_features(tilefold PUBLIC cxx_std_20)
target_include_directories(tilefold PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tilefold PRIVATE $<BUILD_INTERFACE:tilefold_internal> Threads::Threads)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
if(TILEFOLD_OPENMP)
  list(FILTER sources EXCLUDE REGEX "/no_openmp.cc$")
  target_link_libraries(tilefold PRIVATE OpenMP::OpenMP_CXX)
else()
  list(FILTER sources EXCLUDE REGEX "/openmp.cc$")
endif()
target_sources(tilefold PRIVATE ${sources})
include(cmake/unity.cmake)
include(cmake/cuda.cmake)
include(cmake/sanitize.cmake)

if(NOT SKBUILD)
  add_subdirectory(c)
endif()

if(TILEFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/cuda)
  if(NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(tests/c)
    add_subdirectory(tests/slow)
  endif()
  add_executable(simt_paths benchmarks/simt_paths.cc)
  target_link_libraries(simt_paths PRIVATE tilefold tilefold_internal)
endif()

if(TILEFOLD_PYTHON)
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
