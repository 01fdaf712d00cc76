# The host's libraries are of no use to a cross build. Of Highway and fmt it needs only the headers,
# which Debian's cross compiler finds by itself, and GoogleTest comes with its sources.

include(FetchContent)

FetchContent_Declare(hwy SOURCE_DIR /usr/include/hwy OVERRIDE_FIND_PACKAGE)
add_library(hwy::hwy INTERFACE IMPORTED)
FetchContent_Declare(fmt SOURCE_DIR /usr/include/fmt OVERRIDE_FIND_PACKAGE)
add_library(fmt::fmt-header-only INTERFACE IMPORTED)
set(INSTALL_GTEST OFF CACHE BOOL "")
FetchContent_Declare(GTest SOURCE_DIR /usr/src/googletest OVERRIDE_FIND_PACKAGE)
