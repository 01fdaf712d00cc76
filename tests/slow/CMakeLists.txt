# Built and run only by `make check-all`, so CTest does not list them.
find_package(GTest REQUIRED)

foreach(name fuzz_plans large_tensors memory_limits)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name} PRIVATE tilefold_test_support GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O1)
endforeach()
