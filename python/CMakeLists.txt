# The Python module. A wheel installs it; a development build leaves it in python/tilefold/.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT} NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/jpeg.cmake)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE tilefold tilefold_internal tilefold_jpeg Python::NumPy
  ${CMAKE_DL_LIBS})
foreach(target _core nanobind-static nanobind-static-abi3)
  if(TARGET ${target})  # The name of nanobind's depends on the ABI.
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${TILEFOLD_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()
target_compile_definitions(_core PRIVATE TILEFOLD_VERSION="${PROJECT_VERSION}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Other modules in the process, PyTorch above all, have their own fmt and CUDA runtime.
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tilefold COMPONENT python)
  if(TILEFOLD_BUNDLED_LICENSES)  # A folder, from scripts/build_wheels.py.
    install(DIRECTORY ${TILEFOLD_BUNDLED_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses
            COMPONENT python)
  endif()
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
    "${CMAKE_CURRENT_SOURCE_DIR}/tilefold")
endif()
