# The library under sanitizers, for example -DTILEFOLD_SANITIZE=address,undefined.

set(TILEFOLD_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")
if(NOT TILEFOLD_SANITIZE)
  return()
endif()

# Most of the time goes into compiling, so optimize little, and call the checks rather than inline
# them.
set(checks -fsanitize=${TILEFOLD_SANITIZE} -fno-sanitize-recover=all -O1
  $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
# ThreadSanitizer must see every atomic operation, the tests' too. The other sanitizers need not,
# and the tests' objects then come from an ordinary build's cache.
if(TILEFOLD_SANITIZE MATCHES thread)
  set(scope PUBLIC)
else()
  set(scope PRIVATE)
endif()
target_compile_options(tilefold ${scope} "$<$<COMPILE_LANGUAGE:CXX>:${checks}>")
target_precompile_headers(tilefold PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/src/plan/policy.h>")
target_link_options(tilefold PUBLIC -fsanitize=${TILEFOLD_SANITIZE})

option(TILEFOLD_SANITIZE_AVX512 "Keep the AVX-512 kernels, at twice the kernels' build time" ON)
if(NOT TILEFOLD_SANITIZE_AVX512)
  target_compile_options(tilefold PRIVATE -UHWY_DISABLED_TARGETS -DHWY_DISABLED_TARGETS=0x7DFF)
endif()
