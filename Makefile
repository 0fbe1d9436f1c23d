# Every target fetches the programs that it needs; docs/development.md has the details.

SCRIPTS = $(shell grep -rlE '^(\#!/usr/bin/env bash|\#!/bin/(ba)?sh|\# shellcheck shell)' \
	--exclude-dir=target --exclude-dir=.git --exclude='*.md' --exclude='*.rs' --exclude='*.yaml' .)

.PHONY: bench demo test test-install test-image lint test-unit test-cluster
.NOTPARALLEL:

test: lint test-unit test-cluster

# Clippy is the type check too. The cluster tests are not among --all-targets.
lint:
	lab/install build
	lab/run cargo fmt --check
	lab/run cargo clippy --locked --all-targets -- -D warnings
	lab/run cargo clippy --locked --test cluster -- -D warnings
	lab/run shellcheck -x $(SCRIPTS)
	lab/run cargo-deny --locked check licenses bans sources
	lab/run helm lint --strict charts/readygate
	lab/run promtool test rules monitoring/alerts.test.yaml

test-unit:
	lab/install build
	lab/run cargo test --locked

# T is a filter: make test-cluster T=rollout
test-cluster:
	lab/test $(T)

test-install:
	lab/build-installs target/lab/installs
	LAB_BINARY=target/lab/installs/package/bin/readygate lab/test a_pod_that_accepts_connections_opens
	LAB_BINARY=target/lab/installs/git/bin/readygate lab/test a_pod_that_accepts_connections_opens

# A release build, so the first run is slow.
test-image:
	lab/build-image target/lab/image.tar
	LAB_ARCHIVE=target/lab/image.tar lab/test three_rollouts_lose_nothing_when_readygate_registers

demo:
	@lab/demo

# docs/performance.md has the variables: make bench PARTS=review,create
bench:
	@lab/bench
