# The CUDA kernels. Without them, the library still plans for CUDA, and refuses to run there.

if(NOT DEFINED TILEFOLD_CUDA OR TILEFOLD_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
set(can_build_cuda OFF)
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(can_build_cuda ON)
endif()
option(TILEFOLD_CUDA "Build the CUDA kernels" ${can_build_cuda})
if(NOT TILEFOLD_CUDA)
  return()
endif()
if(NOT can_build_cuda)
  message(FATAL_ERROR "TILEFOLD_CUDA needs nvcc 12 or later. Put it on the PATH, set "
                      "CUDAToolkit_ROOT, or pass -DTILEFOLD_CUDA=OFF.")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
if(NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# An object library keeps the CUDA language, and its flags, from whoever links tilefold.
add_library(tilefold_cuda OBJECT src/cuda/runtime.cu src/cuda/tasks.cu
  src/cuda/kernels/decisions.cu src/cuda/kernels/photographs.cu
  src/cuda/lanes_bfloat16.cu src/cuda/lanes_float16.cu
  src/cuda/lanes_float32.cu)
target_include_directories(tilefold_cuda PRIVATE include src)
# CMake 3.25.2 is the first that knows nvcc's -std=c++20. Contraction is off as on the host.
# Warning 554 is about a conversion in tensor.h that a constraint removes.
target_compile_options(tilefold_cuda PRIVATE -std=c++20 --expt-relaxed-constexpr --fmad=false
  -Xcompiler=-ffp-contract=off -Xptxas=--warn-on-spills -diag-suppress=554
  -Werror=cross-execution-space-call)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # One PTX serves both, which nearly halves the build. Newer GPUs compile it as they load it.
  # ccache would take the short -gencode for a -g option, and miss in another build directory.
  target_compile_options(tilefold_cuda PRIVATE
    --generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80])
endif()

target_sources(tilefold PRIVATE $<TARGET_OBJECTS:tilefold_cuda>)
# The target is older than the variable, so it did not take this by itself.
set_property(TARGET tilefold PROPERTY CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
set_source_files_properties(src/cuda/no_runtime.cc PROPERTIES HEADER_FILE_ONLY ON)
target_link_libraries(tilefold PRIVATE CUDA::cudart_static)
