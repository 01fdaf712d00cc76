# The same tests, twice: `cuda_test` needs a GPU, and `cuda_host_test` runs the same .cu files on
# the stand-in of host/.
file(GLOB test_sources CONFIGURE_DEPENDS *.cc)
list(APPEND test_sources ../cpp/decision_test.cc)

if(NOT TILEFOLD_CUDA)
  add_test(NAME cuda_test COMMAND ${CMAKE_COMMAND} -E echo "[  SKIPPED ] built without CUDA")
else()
  add_executable(cuda_test ${test_sources})
  target_link_libraries(cuda_test PRIVATE tilefold_test_support CUDA::cudart_static)
  target_compile_options(cuda_test PRIVATE -O0)
  # clang-tidy reads these sources as `cuda_host_test` compiles them, and once is enough.
  set_target_properties(cuda_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME cuda_test COMMAND cuda_test --gtest_brief=1)
endif()
set_tests_properties(cuda_test PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED ] (no GPU|built without)")

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(makecontext ucontext.h TILEFOLD_HAS_FIBERS)
if(CMAKE_CROSSCOMPILING OR NOT TILEFOLD_HAS_FIBERS)
  return()
endif()

# These objects define all of cuda/runtime.h, so the linker takes none of the library's own.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/*.cu)
set(kernels_on_host ${CMAKE_CURRENT_BINARY_DIR}/kernels_on_host.cc)
list(TRANSFORM kernel_sources REPLACE "${PROJECT_SOURCE_DIR}/src/(.+)" "#include \"\\1\"\n")
list(JOIN kernel_sources "" includes)
file(CONFIGURE OUTPUT ${kernels_on_host} CONTENT "#include <cuda_runtime.h>\n${includes}")

set(stand_in ${kernels_on_host} host/fibers.cc host/runtime.cc)
add_executable(cuda_host_test ${test_sources} ${stand_in})
target_include_directories(cuda_host_test BEFORE PRIVATE host)
target_link_libraries(cuda_host_test PRIVATE tilefold_test_support)
target_compile_options(cuda_host_test PRIVATE -O0)
set_source_files_properties(host/fibers.cc PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(${kernels_on_host} PROPERTIES COMPILE_OPTIONS -Og)
if(TILEFOLD_SANITIZE)
  set_property(SOURCE ${stand_in} APPEND PROPERTY COMPILE_OPTIONS
    -fsanitize=${TILEFOLD_SANITIZE} -fno-sanitize-recover=all)
endif()
add_test(NAME cuda_host_test COMMAND cuda_host_test --gtest_brief=1)
