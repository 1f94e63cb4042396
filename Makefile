# Each target installs what it needs; scripts/tools says what goes where.
.PHONY: run build test dist bench soak fuzz

ADDR ?= 127.0.0.1:8080
# Left empty, it is 127.0.0.1:8081, or any free port if that one is taken.
ADMIN_ADDR ?=

# Builds, initialises, and runs the receiver, the worker and the admin server.
run: build
	@scripts/run "$(ADDR)" "$(ADMIN_ADDR)"

# Leaves dist/switchboard and dist/switchboard.wasm.
build:
	@scripts/build

# Every check and every test.
test:
	@scripts/test

# An archive to install from, in dist/.
dist: build
	@scripts/dist

# ARGS chooses suites; try ARGS=--help.
bench soak:
	@scripts/measure $@ $(ARGS)

# ARGS is the seconds for each target.
fuzz:
	@scripts/fuzz $(ARGS)
