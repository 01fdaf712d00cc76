# The Python module. A wheel installs it; a development build leaves it in python/tilefold/.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE tilefold tilefold_internal Python::NumPy)
foreach(target _core nanobind-static)
  if(TARGET ${target})  # nanobind's has another name for a free-threaded Python.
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
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
    "${CMAKE_CURRENT_SOURCE_DIR}/tilefold")
endif()
