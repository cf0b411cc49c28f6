# Every target sets up what it needs: the virtual environment, the packages, the C++ build.
PYTHON ?= python3
BIN := .venv/bin
CXX_SOURCES := $(shell find csrc -name '*.h' -o -name '*.cpp')
KERNEL_SOURCES := setup.py pyproject.toml $(CXX_SOURCES)
PACKAGE_SOURCES := MANIFEST.in README.md $(shell find tsengine -name '*.py' -o -name '*.pyi')

REQUIREMENTS := $(BIN)/python checks/requirements.py

# Python keeps the bytecode of the few modules that it imports, which spares pip compiling them all.
INSTALL := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-s3 lint format sanitize libraries gpu-report gpu-static clean
.PHONY: bench bench-quick bench-headline bench-compare bench-publish
.PHONY: wheel try-wheel installs torch-versions clang emulated

demo: .venv/demo.installed .venv/built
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

libraries: .venv/demo.installed .venv/built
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

installs: wheel
	PYTHON=$(PYTHON) checks/installs.sh

torch-versions: wheel
	PYTHON=$(PYTHON) checks/torch_versions.sh $(ARGS)

clang: .venv/test.installed
	checks/clang.sh $(ARGS)

emulated: .venv/test.installed wheel
	checks/without_avx.sh
	checks/arm.sh

clean:
	rm -rf .venv build *.egg-info tsengine/backends/cpu/*.so

.venv/created: requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(REQUIREMENTS) build > .venv/build.txt
	$(BIN)/$(INSTALL) -r requirements-dev.txt -r .venv/build.txt
	touch $@

# The package's own dependencies, and those of the extra named in the stem.
.venv/%.installed: .venv/created
	$(REQUIREMENTS) core $* > .venv/$*.txt
	$(BIN)/$(INSTALL) -r .venv/$*.txt
	touch $@

# The kernels must also compile under the oldest Triton that the package accepts.
.venv/oldest-triton: .venv/created
	$(BIN)/$(INSTALL) --no-deps --upgrade --target $@ $$($(REQUIREMENTS) --oldest gpu)
	touch $@

# An editable install with the wheel's kernels, so that they are compiled once. The wheel is no
# prerequisite, or a change to Python code would compile them again.
.venv/built: .venv/created $(KERNEL_SOURCES)
	@$(MAKE) --no-print-directory wheel
	$(BIN)/python -m zipfile --extract build/wheel/*.whl build/wheel/unpacked
	install build/wheel/unpacked/tsengine/backends/cpu/*.so tsengine/backends/cpu
	TSENGINE_PREBUILT=1 $(BIN)/$(INSTALL) --no-build-isolation --no-deps --editable .
	touch $@

# The sdist, and the wheel from the sdist. It needs nothing of .venv, which may be filling meanwhile.
build/wheel/built: build/builder/created $(KERNEL_SOURCES) $(PACKAGE_SOURCES)
	@echo "Compiling the kernels, which takes a minute or two"
	rm -rf $(@D) *.egg-info
	TSENGINE_EMULATE_AVX512=1 build/builder/bin/python -m build --quiet --outdir $(@D)
	touch $@

build/builder/created:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/$(INSTALL) 'build>=1.4'
	touch $@
