# One executable an area: `kernel_test.cc` and `kernel_values_test.cc` both go into `kernel_test`.
find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(tilefold_test_support STATIC ${support_sources})
target_include_directories(tilefold_test_support PUBLIC .)
target_link_libraries(tilefold_test_support
  PUBLIC tilefold tilefold_internal GTest::gtest Threads::Threads)
# The tests' time goes into the reference, which needs only light optimization, and compiling.
target_compile_options(tilefold_test_support PRIVATE -O1)

function(tilefold_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tilefold_test_support GTest::gtest_main)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  # Some tests ask for more threads than the machine has cores.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

file(GLOB areas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(TRANSFORM areas REPLACE "[_.].*" "")
list(REMOVE_DUPLICATES areas)
foreach(area IN LISTS areas)
  file(GLOB area_sources ${area}.cc ${area}_*.cc)
  tilefold_add_test(${area}_test ${area_sources})
endforeach()
