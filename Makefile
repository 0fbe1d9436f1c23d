# Every target fetches the programs that it needs; docs/development.md has the details.

SCRIPTS = $(shell grep -rlE '^(\#!/usr/bin/env bash|\#!/bin/(ba)?sh|\# shellcheck shell)' \
	--exclude-dir=target --exclude-dir=.git --exclude='*.md' --exclude='*.rs' --exclude='*.yaml' .)

.PHONY: test lint test-unit test-cluster
.NOTPARALLEL:

test: lint test-unit test-cluster

# Clippy is the type check too. The cluster tests are not among --all-targets.
lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test cluster -- -D warnings
	lab/run shellcheck -x $(SCRIPTS)

test-unit:
	cargo test --locked

# T is a filter: make test-cluster T=rollout
test-cluster:
	lab/test $(T)
