# Every target does its own set-up: missing system packages by apt, Python's into .venv.
#
#   make demo [IMAGE=photo.jpg]   run the operators on a photograph; needs no PyTorch
#   make test                     the C++ and Python tests
#   make lint                     formatters, linters and mypy
#   make wheel                    the release's wheels, in dist/; needs micromamba
#   make bench [BENCH='options']  the model cases against PyTorch, its peers and the floor
#   make bench-simt               each fast path of the simt template against its general one
#   make bench-instructions       what four CUDA calls run for each byte, from the built code
#   make gpu-check                on a GPU: its tests, compute-sanitizer and the benchmark
#   make gpu-kit                  an archive that runs those tests and timings with no compiler
#   make test-sanitized           the kernel tester under ASan and UBSan
#   make check-all                what is too slow for CI

PYTHON ?= python3
BUILD ?= build
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 1200
SANITIZE_AVX512 ?= ON
GPU_PYTHON ?= $(BIN)/python

BIN := $(CURDIR)/.venv/bin
COMMA := ,
APT := scripts/install-packages
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.h' '*.c' '*.cc' '*.cu' '*.cuh')

# The development build puts the module beside the package's sources.
export PYTHONPATH := $(CURDIR)/python
# The wheel's build finds the development build's objects in the cache, and compiles nothing again.
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CMAKE_CUDA_COMPILER_LAUNCHER := ccache
# A register spill is only a warning for those who install tilefold, but an error for us.
export CUDAFLAGS := -Xptxas=--warning-as-error
export CMAKE_GENERATOR := Ninja
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.NOTPARALLEL:
.PHONY: demo test test-cpp test-python lint format bench packages configure module build clean
.PHONY: wheel check-release check-all check-install check-wheel check-sdist check-git check-clang check-highway
.PHONY: check-oldest-torch check-pillow check-networks bench-simt bench-instructions gpu-check gpu-kit
.PHONY: check-apart check-cuda-sanitized check-onnx check-neoverse check-musl check-macos
.PHONY: test-sanitized check-threads check-neon check-large check-memory fuzz-plans fuzz-notation fuzz-jpeg

demo: module
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$$IMAGE")

test: test-cpp test-python

test-cpp: build
	OMP_WAIT_POLICY=passive ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

# $(call build-sanitized,name,sanitizers,target): in a tree beside the ordinary one, from which
# ccache knows the way to the sources.
define build-sanitized
cmake -B $(BUILD)-$(1) --log-level=WARNING -DTILEFOLD_TESTS=ON -DTILEFOLD_CUDA=OFF \
  -DTILEFOLD_SANITIZE=$(2) -DTILEFOLD_SANITIZE_AVX512=$(SANITIZE_AVX512)
cmake --build $(BUILD)-$(1) --target $(3)
endef

test-sanitized: packages
	$(call build-sanitized,asan,address$(COMMA)undefined,kernel_test)
	seq 0 $$(($(JOBS) - 1)) | OMP_WAIT_POLICY=passive xargs -P $(JOBS) -I {} \
	  env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX={} \
	  $(BUILD)-asan/tests/cpp/kernel_test --gtest_brief=1

# A test keeps one core busy, so two halves run side by side. ONNX's node tests changed in 1.24, so
# an earlier release's run too.
test-python: HALF := $(wildcard tests/python/test_torch_*.py tests/python/test_fuse_*.py)
test-python: module .venv/develop.installed .venv/onnx-1.21
	@printf '%s\n' '$(HALF)' '$(addprefix --ignore=,$(HALF))' | \
	  xargs -P $(JOBS) -L 1 $(BIN)/python -m pytest --quiet -p no:cacheprovider
	PYTHONPATH=.venv/onnx-1.21:$(PYTHONPATH) $(BIN)/python -m pytest tests/python/test_onnx.py -k official

lint: module .venv/develop.installed
	$(BIN)/clang-format --dry-run --Werror $(SOURCES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/python scripts/write_stub.py --check
	$(BIN)/python scripts/write_reference.py --check
	$(BIN)/mypy
	$(BIN)/python scripts/check_layers.py
	nice scripts/tidy $(BIN)/clang-tidy $(BUILD) $(JOBS)

format: module .venv/develop.installed
	$(BIN)/python scripts/write_stub.py
	$(BIN)/python scripts/write_reference.py
	$(BIN)/clang-format -i $(SOURCES)
	$(BIN)/ruff format

bench: module .venv/develop.installed
	mkdir -p out
	$(BIN)/python -m tilefold bench benchmarks/model_shapes.csv \
	  --csv out/bench.csv --chart out/bench.png $(BENCH)

bench-simt: configure
	cmake --build $(BUILD) --target simt_paths
	$(BUILD)/simt_paths

bench-instructions: module
	$(BIN)/python benchmarks/cuda_instructions.py

# $(call build-for-gpu,Python): that Python needs nanobind and NumPy.
define build-for-gpu
cmake -B $(BUILD)/gpu --log-level=WARNING -DTILEFOLD_CUDA=ON -DTILEFOLD_TESTS=ON \
  -DTILEFOLD_PYTHON=ON -DPython_EXECUTABLE="$$(command -v $(1))"
cmake --build $(BUILD)/gpu --target cuda_test _core
endef

# A machine with a GPU may have no network, so this installs nothing: see docs/gpu.md.
# Its toolkit may be another than CI's, and a spill there should not stop the tests.
gpu-check: export TILEFOLD_REQUIRE_GPU := 1
gpu-check: export CUDAFLAGS :=
gpu-check:
	@command -v nvidia-smi >/dev/null || { echo "gpu-check needs an NVIDIA GPU and its driver"; exit 1; }
	@command -v compute-sanitizer >/dev/null || { echo "gpu-check needs compute-sanitizer"; exit 1; }
	$(call build-for-gpu,$(GPU_PYTHON))
	scripts/gpu-visit $(GPU_PYTHON) $(BUILD)/gpu/tests/cuda/cuda_test
	for tool in memcheck racecheck initcheck synccheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 $(BUILD)/gpu/tests/cuda/cuda_test || exit 1; \
	done

gpu-kit: packages .venv/demo.installed
	$(GPU_PYTHON) -m venv --clear $(BUILD)/gpu-python
	$(BUILD)/gpu-python/bin/pip install --quiet --disable-pip-version-check nanobind==3.1.0 'numpy>=2'
	$(call build-for-gpu,$(abspath $(BUILD))/gpu-python/bin/python)
	scripts/pack-gpu-kit $(BUILD)/gpu-python/bin/python $(BUILD)/gpu/tests/cuda/cuda_test dist

clean:
	rm -rf $(BUILD) $(BUILD)-wheel $(BUILD)-release $(BUILD)-asan $(BUILD)-tsan dist out python/tilefold/*.so

# Set-up

packages:
	@$(APT) g++ cmake ninja-build ccache git python3-dev python3-venv \
	  libhwy-dev libfmt-dev libjpeg-dev libgtest-dev libgmock-dev libdlpack-dev pkg-config

.venv/bin/pip: | packages
	$(PYTHON) -m venv .venv

# Compiling every module of these packages would take minutes, and most are never imported.
# Those that are must then be able to keep their bytecode.
unexport PYTHONDONTWRITEBYTECODE
.venv/%.installed: requirements/%.txt requirements/demo.txt | .venv/bin/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	touch $@

.venv/onnx-1.21: | .venv/bin/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ onnx==1.21.0

configure: packages .venv/demo.installed
	cmake -B $(BUILD) --log-level=WARNING -DTILEFOLD_TESTS=ON -DTILEFOLD_PYTHON=ON \
	  -DPython_EXECUTABLE=$(BIN)/python -DCMAKE_EXPORT_COMPILE_COMMANDS=ON

module: configure
	cmake --build $(BUILD) --target _core

build: configure
	cmake --build $(BUILD)

# Packaging. CI runs the first two.

check-install: export PKG_CONFIG_PATH := $(BUILD)/installed/lib/pkgconfig
check-install: module
	cmake --build $(BUILD) --target tilefold_c
	rm -rf $(BUILD)/installed $(BUILD)/example
	cmake --install $(BUILD) --prefix $(BUILD)/installed --component development
	cmake -S examples/cpp -B $(BUILD)/example -DCMAKE_PREFIX_PATH=$(abspath $(BUILD))/installed
	cmake --build $(BUILD)/example
	$(BUILD)/example/pool
	$(CC) -std=c99 -pedantic -Wall -Wextra -Werror examples/c/resize.c -o $(BUILD)/example/resize \
	  $$(pkg-config --cflags --libs tilefold) -pthread
	LD_LIBRARY_PATH=$(BUILD)/installed/lib $(BUILD)/example/resize
	! nm --dynamic --defined-only $(BUILD)/installed/lib/libtilefold_c.so | grep -v ' T tilefold_'

# A wheel for this machine alone. For ccache to hit, the compiler needs the name that CMake finds by
# itself, and the build tree the same way to the sources.
check-wheel: module .venv/develop.installed
	rm -rf $(BUILD)/wheel $(BUILD)-wheel
	CXX="$${CXX:-c++}" $(BIN)/python -m build --wheel --no-isolation --outdir $(BUILD)/wheel \
	  --config-setting build-dir=$(BUILD)-wheel
	PATH="$(BIN):$$PATH" auditwheel repair --exclude libgomp.so.1 --wheel-dir $(BUILD)/wheel/repaired \
	  $(BUILD)/wheel/*.whl
	$(BIN)/python scripts/check_package.py $(BUILD)/wheel/repaired/*.whl

wheel: packages .venv/release.installed
	PATH="$(BIN):$$PATH" python scripts/build_wheels.py $(BUILD)-release dist

# The oldest and the newest Python that pyproject.toml declares.
check-release: wheel
	micromamba create --yes --quiet --channel conda-forge --prefix $(abspath $(BUILD))-release/python3.15 \
	  python=3.15
	$(BIN)/python scripts/check_package.py --with-torch --python $(BUILD)-release/python3.10/bin/python \
	  dist/*-cp310-*.whl
	$(BIN)/python scripts/check_package.py --with-torch --python $(BUILD)-release/python3.15/bin/python \
	  dist/*-abi3-*.whl

check-sdist: packages .venv/develop.installed
	rm -f dist/*.tar.gz
	$(BIN)/python -m build --sdist --no-isolation
	$(BIN)/python scripts/check_package.py dist/*.tar.gz

check-git: packages .venv/demo.installed
	$(BIN)/python scripts/check_package.py git+file://$(CURDIR)

# Too slow for CI

check-all: check-release check-sdist check-git check-clang check-highway check-oldest-torch test-sanitized
check-all: check-pillow check-threads check-neon check-large check-memory check-networks fuzz-plans fuzz-notation
check-all: check-apart check-cuda-sanitized check-onnx check-neoverse check-musl check-macos fuzz-jpeg

# $(call test-variant,name,CMake options): the C++ tests in a build tree of their own.
define test-variant
cmake -B $(BUILD)/$(1) --log-level=WARNING -DTILEFOLD_TESTS=ON -DTILEFOLD_CUDA=OFF $(2)
cmake --build $(BUILD)/$(1)
OMP_WAIT_POLICY=passive ctest --test-dir $(BUILD)/$(1) --parallel $(JOBS) --output-on-failure
endef

# Each file by itself, which finds a missing include.
check-apart: module .venv/develop.installed
	cmake -B $(BUILD)/apart --log-level=WARNING -DTILEFOLD_TESTS=ON -DTILEFOLD_PYTHON=ON \
	  -DPython_EXECUTABLE=$(BIN)/python -DTILEFOLD_UNITY=OFF -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	scripts/tidy $(BIN)/clang-tidy $(BUILD)/apart $(JOBS)

check-clang: packages
	@$(APT) clang-16 clang-tools-16 libomp-16-dev
	$(call test-variant,clang,-DCMAKE_CXX_COMPILER=clang++-16)

# With HIGHWAY_PREFIX, the Highway installed there; without, the release that CMake downloads.
check-highway: packages
	$(call test-variant,highway,$(if $(HIGHWAY_PREFIX),-DCMAKE_PREFIX_PATH=$(HIGHWAY_PREFIX),\
	  -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON))

# The module does not link to PyTorch, so one build serves both environments.
check-oldest-torch: module
	$(PYTHON) -m venv .venv-oldest-torch
	.venv-oldest-torch/bin/pip install --quiet --disable-pip-version-check \
	  --requirement requirements/oldest-torch.txt
	.venv-oldest-torch/bin/python -m pytest tests/python/test_torch_*.py tests/python/test_api_process.py \
	  --ignore tests/python/test_torch_processors.py

# The oldest Pillow and NumPy that we allow, a Pillow that treats tall images apart, and the current
# one with another allocator. The plugins of other packages may not load on the old NumPy.
PILLOW_TESTS = PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest tests/python/test_api_pillow*.py
check-pillow: module .venv/develop.installed .venv/pillow-oldest .venv/pillow-12.3
	PYTHONPATH=.venv/pillow-oldest:$(PYTHONPATH) $(PILLOW_TESTS)
	PYTHONPATH=.venv/pillow-12.3:$(PYTHONPATH) $(PILLOW_TESTS)
	PILLOW_ALIGNMENT=64 PILLOW_BLOCK_SIZE=1m PILLOW_BLOCKS_MAX=8 $(PILLOW_TESTS)

.venv/pillow-oldest: | .venv/bin/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ pillow==11.3.0 numpy==1.24.0

.venv/pillow-12.3: | .venv/bin/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ pillow==12.3.0

# The oldest onnx and onnx-ir that we allow.
check-onnx: module .venv/develop.installed .venv/onnx-oldest
	PYTHONPATH=.venv/onnx-oldest:$(PYTHONPATH) $(BIN)/python -m pytest tests/python/test_onnx*.py \
		tests/python/test_cli_fold.py -k 'official or not test_onnx.py'

.venv/onnx-oldest: | .venv/bin/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ onnx==1.17.0 onnx-ir==1.1.0

# The CUDA back end on the host's stand-in for a GPU.
check-cuda-sanitized: packages
	$(call build-sanitized,asan,address$(COMMA)undefined,cuda_host_test)
	$(BUILD)-asan/tests/cuda/cuda_host_test --gtest_brief=1

# ThreadSanitizer cannot follow OpenMP; these tests run on other threads.
check-threads: packages
	$(call build-sanitized,tsan,thread,kernel_test process_test)
	$(BUILD)-tsan/tests/cpp/kernel_test --gtest_filter='Sharing.*'
	$(BUILD)-tsan/tests/cpp/process_test --gtest_filter='Pool.*'

check-neon: packages
	@$(APT) g++-aarch64-linux-gnu qemu-user googletest
	$(call test-variant,neon,--toolchain cmake/aarch64.cmake)

check-neoverse: packages
	@$(APT) g++-aarch64-linux-gnu qemu-user googletest
	$(call test-variant,neoverse,--toolchain cmake/aarch64.cmake -DTILEFOLD_OPENMP=OFF \
	  -DCMAKE_CXX_FLAGS=-mcpu=neoverse-v1)

# Zig has a cache of its own.
check-musl check-macos: export CMAKE_CXX_COMPILER_LAUNCHER :=
check-musl check-macos: export ZIG := $(BIN)/python-zig

check-musl: export ZIG_TARGET := aarch64-linux-musl
check-musl: packages .venv/cross.installed
	@$(APT) qemu-user googletest
	$(call test-variant,musl,--toolchain cmake/zig.cmake -DTILEFOLD_OPENMP=OFF)

check-macos: export ZIG_TARGET := aarch64-macos
check-macos: packages .venv/demo.installed .venv/cross.installed
	cmake -B $(BUILD)/macos --log-level=WARNING --toolchain cmake/zig.cmake -DTILEFOLD_CUDA=OFF \
	  -DTILEFOLD_OPENMP=OFF
	cmake --build $(BUILD)/macos
	scripts/compile-bindings $(BIN)/python $(BUILD)/macos $$ZIG c++ -target $$ZIG_TARGET

check-large: configure
	cmake --build $(BUILD) --target large_tensors
	$(BUILD)/tests/slow/large_tensors

check-memory: configure
	cmake --build $(BUILD) --target memory_limits
	OMP_WAIT_POLICY=passive $(BUILD)/tests/slow/memory_limits

check-networks: module .venv/networks.installed
	$(BIN)/python -m pytest tests/python/test_fuse_networks.py tests/python/test_torch_*.py -m slow

fuzz-plans: packages
	$(call build-sanitized,asan,address$(COMMA)undefined,fuzz_plans)
	cd $(BUILD)-asan && OMP_WAIT_POLICY=passive FUZZ_SECONDS=$(FUZZ_SECONDS) tests/slow/fuzz_plans \
	  || { cat fuzz_plans.last; exit 1; }

fuzz-jpeg: packages
	mkdir -p $(BUILD)-asan
	$(CXX) -std=c++20 -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -Iinclude \
	  -Ipython/bindings tests/fuzz/fuzz_jpeg.cc python/bindings/jpeg.cc -o $(BUILD)-asan/fuzz_jpeg \
	  -ljpeg -lgtest_main -lgtest
	cd $(BUILD)-asan && FUZZ_SECONDS=$(FUZZ_SECONDS) ./fuzz_jpeg

fuzz-notation: module .venv/fuzz.installed
	$(BIN)/python tests/fuzz/fuzz_notation.py -max_total_time=$(FUZZ_SECONDS) \
	  -artifact_prefix=$(BUILD)/
