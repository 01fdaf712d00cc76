find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy 1.0.3 REQUIRED)
find_package(fmt 9 REQUIRED)
