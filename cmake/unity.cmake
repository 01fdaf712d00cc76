# Most of the library's files are small, and would each spend seconds on the same standard headers.
# So each folder that a back end or a kind of work has is compiled as one file.
option(TILEFOLD_UNITY "Compile the small files of each part of the library together" ON)

set_target_properties(tilefold PROPERTIES UNITY_BUILD ${TILEFOLD_UNITY} UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  # Highway includes such a file again for each instruction set, so it must stand alone.
  file(STRINGS ${source} repeats REGEX "^#define HWY_TARGET_INCLUDE")
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${source})
  # The task bodies need a whole file's budget for inlining, CUDA replaces no_runtime.cc, and
  # format.cc compiles fmt itself.
  if(repeats OR name MATCHES "^cpu/kernels/simt_template|no_runtime|^ops/format")
    continue()
  endif()
  string(REGEX MATCH "^(cpu/kernels/)?[a-z_]+" part ${name})
  string(REPLACE "/" "_" part ${part})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${part})
endforeach()
