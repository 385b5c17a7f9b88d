# Each target makes its own virtual environment, so Python 3.11+ and make are all that is needed.
PYTHON ?= python3

.PHONY: demo test test-lowest bench clean
.PRECIOUS: .venv-%/installed

# make demo FOLDER=~/notes
demo: .venv-demo/installed
	.venv-demo/bin/python samples/backup.py $(if $(FOLDER),"$(FOLDER)")

# make test ARGS="tests/core -k undo"
test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/python -m pytest -n auto $(ARGS)

# The same tests, with each dependency at the lowest version that setup.cfg allows.
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python -m pip install --quiet --disable-pip-version-check \
		$$(sed -n 's/^    \([^ ]*\)>=/\1==/p' setup.cfg)
	.venv-lowest/bin/python -m pytest -n auto $(ARGS)

# make bench ARGS=flows
bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv-* build dist *.egg-info

EXTRAS_test = [dev]
EXTRAS_lowest = [dev]
EXTRAS_bench = [bench]

.venv-%/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS_$*)"
	touch $@
