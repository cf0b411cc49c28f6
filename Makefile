# Every target sets up what it needs: the virtual environment, the packages, the C++ build.
PYTHON ?= python3
BIN := .venv/bin
CXX_SOURCES := $(shell find csrc -name '*.h' -o -name '*.cpp')

.PHONY: demo test lint format sanitize gpu-report clean
.PHONY: bench bench-quick bench-headline bench-compare bench-publish

demo: .venv/demo.installed .venv/built
	$(BIN)/python examples/m3_table.py build/m3.csv
	$(BIN)/tsengine forecast build/m3.csv --h 18 --level 80 --level 95 \
		--out build/m3_forecast.csv --plot build/demo.png

# A test that needs threads asks for them: two pools that spin on two cores would crawl.
test: .venv/demo.installed .venv/test.installed .venv/oldest-triton .venv/built
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/demo.installed .venv/test.installed .venv/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: .venv/lint.installed
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_SOURCES)

sanitize: .venv/demo.installed .venv/test.installed
	checks/sanitize.sh $(ARGS)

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
	$(PYTHON) -m benchmarks.gpu_report $(ARGS)

clean:
	rm -rf .venv build *.egg-info tsengine/backends/cpu/*.so

.venv/created: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

# The package's own dependencies, and those of the extra named in the stem.
.venv/%.installed: .venv/created pyproject.toml
	$(BIN)/python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*p['dependencies'], *p['optional-dependencies']['$*'], sep='\n')" > .venv/$*.txt
	$(BIN)/pip install --quiet -r .venv/$*.txt
	touch $@

# The kernels must also compile under the oldest Triton that the package accepts.
.venv/oldest-triton: .venv/created
	$(BIN)/pip install --quiet --no-deps --upgrade --target $@ triton==3.6.0
	touch $@

.venv/built: .venv/created setup.py pyproject.toml $(CXX_SOURCES)
	@echo "Compiling the kernels, which takes a minute or two"
	mkdir -p build
	TSENGINE_EMULATE_AVX512=1 $(BIN)/pip install --quiet --no-build-isolation --no-deps --editable .
	touch $@
