# Every target sets up what it needs: the virtual environment, the packages, the C++ build.
PYTHON ?= python3
BIN := .venv/bin
CXX_SOURCES := $(shell find csrc -name '*.h' -o -name '*.cpp')
KERNEL_SOURCES := setup.py pyproject.toml $(CXX_SOURCES)
PACKAGE_SOURCES := MANIFEST.in README.md $(shell find tsengine -name '*.py' -o -name '*.pyi')

REQUIREMENTS := $(BIN)/python checks/requirements.py

# Python keeps the bytecode of the few modules that it imports, which spares pip compiling them all.
INSTALL := pip install --no-compile
unexport PYTHONDONTWRITEBYTECODE

# Names a step, whose commands are then not echoed.
STEP := @printf '\n== %s\n'

.PHONY: demo test test-oldest test-s3 lint format sanitize libraries gpu-report gpu-static clean
.PHONY: bench bench-quick bench-headline bench-compare bench-publish
.PHONY: wheel try-wheel dist installs torch-versions clang macos emulated

demo: .venv/demo.installed .venv/built
	$(STEP) "Forecasting the monthly M3 series"
	$(BIN)/python examples/m3_table.py build/m3.csv
	$(BIN)/tsengine forecast build/m3.csv --h 18 --level 80 --level 95 \
		--out build/m3_forecast.csv --plot build/demo.png

# A test that needs threads asks for them: two pools that spin on two cores would crawl.
test: .venv/demo.installed .venv/test.installed .venv/oldest-triton .venv/built
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

test-oldest: .venv/test.installed wheel
	checks/oldest.sh $(ARGS)

lint: .venv/demo.installed .venv/test.installed .venv/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: .venv/lint.installed
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_SOURCES)

# Jobs that read and write a real S3 server, which it starts on 127.0.0.1. It needs micromamba.
test-s3: .venv/test.installed .venv/built
	checks/s3.sh $(ARGS)

sanitize: .venv/demo.installed .venv/test.installed
	checks/sanitize.sh $(ARGS)

libraries: .venv/demo.installed .venv/test.installed .venv/built
	checks/libraries.sh

bench bench-quick bench-headline bench-compare bench-publish: \
		.venv/bench.installed .venv/demo.installed .venv/built
	$(BIN)/python -m benchmarks $(COMMAND) $(ARGS)
bench: COMMAND := run
bench-quick: COMMAND := run --quick
bench-headline: COMMAND := run --headline
bench-compare: COMMAND := compare
bench-publish: COMMAND := publish

# For a GPU host, which may have no package index: it uses that host's own Python and packages.
gpu-report:
	$(PYTHON) -m benchmarks run --device cuda --out build/gpu-report.json $(ARGS)

# Needs no GPU. It compiles with the oldest Triton that the package accepts.
gpu-static: .venv/test.installed .venv/oldest-triton .venv/built
	PYTHONPATH=.venv/oldest-triton TRITON_INTERPRET=0 $(BIN)/python -m benchmarks.gpu_static $(ARGS)

# The release checks, which docs/platforms.md describes.
wheel: build/wheel/built

try-wheel: .venv/demo.installed .venv/lint.installed wheel
	checks/wheel.sh

dist: build/builder/auditwheel
	checks/manylinux.sh

installs: dist
	PYTHON=$(PYTHON) checks/installs.sh

torch-versions: wheel
	PYTHON=$(PYTHON) checks/torch_versions.sh $(ARGS)

clang: .venv/test.installed
	checks/clang.sh $(ARGS)

macos: .venv/created
	checks/macos.sh

emulated: .venv/test.installed wheel
	checks/without_avx.sh
	checks/arm.sh

clean:
	rm -rf .venv build dist *.egg-info tsengine/backends/cpu/*.so

.venv/created: requirements-dev.txt pyproject.toml
	$(STEP) "Installing torch in .venv"
	@echo "For Linux, PyPI's is a CUDA build of several GB. docs/platforms.md says how to take the CPU build."
	@$(PYTHON) -m venv .venv
	@$(REQUIREMENTS) build > .venv/build.txt
	@$(BIN)/$(INSTALL) -r requirements-dev.txt -r .venv/build.txt
	@touch $@

# The package's own dependencies, and those of the extra named in the stem.
.venv/%.installed: .venv/created
	$(STEP) "Installing the libraries for $*"
	@$(REQUIREMENTS) core $* > .venv/$*.txt && paste -s -d ' ' .venv/$*.txt
	@$(BIN)/$(INSTALL) --quiet -r .venv/$*.txt
	@touch $@

# The kernels must also compile under the oldest Triton that the package accepts.
.venv/oldest-triton: .venv/created
	$(STEP) "Installing the oldest Triton"
	@$(REQUIREMENTS) --oldest gpu > $@.txt
	@$(BIN)/$(INSTALL) --quiet --no-deps --upgrade --target $@ -r $@.txt
	@touch $@

# An editable install with the wheel's kernels, so that they are compiled once. The wheel is no
# prerequisite, or a change to Python code would build it again.
.venv/built: .venv/created $(KERNEL_SOURCES)
	@$(MAKE) --no-print-directory build/compiled/built
	$(STEP) "Installing tsengine in .venv"
	@$(BIN)/python -m zipfile --extract build/compiled/*.whl build/compiled/unpacked
	@install build/compiled/unpacked/tsengine/backends/cpu/*.so tsengine/backends/cpu
	@TSENGINE_PREBUILT=1 $(BIN)/$(INSTALL) --quiet --no-build-isolation --no-deps --editable .
	@touch $@

# An index refuses the tag linux_x86_64. auditwheel finds the oldest manylinux that the wheel fits.
build/wheel/built: build/compiled/built build/builder/auditwheel
	@rm -rf $(@D) && mkdir $(@D) && cp $(<D)/*.tar.gz $(@D)
ifeq ($(shell uname),Linux)
	PATH="$(CURDIR)/build/builder/bin:$$PATH" auditwheel repair --wheel-dir $(@D) $(<D)/*.whl
else
	cp $(<D)/*.whl $(@D)
endif
	@touch $@

# The sdist, and the wheel from the sdist. It needs nothing of .venv, which may be filling meanwhile.
build/compiled/built: build/builder/created build/objects/emptied $(PACKAGE_SOURCES)
	$(STEP) "Compiling the kernels, which takes a minute or two"
	@rm -rf $(@D) *.egg-info
	@TSENGINE_EMULATE_AVX512=1 TSENGINE_SHARED_OBJECTS="$(CURDIR)/build/objects" \
		build/builder/bin/python -m build --config-setting quiet=true --outdir $(@D)
	@touch $@

build/objects/emptied: $(KERNEL_SOURCES)
	@rm -rf $(@D) && mkdir -p $(@D) && touch $@

build/builder/created:
	$(STEP) "Installing the build tools"
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/$(INSTALL) --quiet 'build>=1.4'
	@touch $@

build/builder/auditwheel: build/builder/created
	@$(@D)/bin/$(INSTALL) --quiet "auditwheel>=6; sys_platform == 'linux'" "patchelf; sys_platform == 'linux'"
	@touch $@
