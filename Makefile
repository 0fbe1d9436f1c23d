# Every target fetches the programs that it needs; docs/development.md has the details.

SCRIPTS = $(shell grep -rlE '^(\#!/usr/bin/env bash|\#!/bin/(ba)?sh|\# shellcheck shell)' \
	--exclude-dir=target --exclude-dir=.git --exclude='*.md' --exclude='*.rs' --exclude='*.yaml' .)

OLDEST_KUBERNETES = 1.30.3

.PHONY: bench chart-files demo image installs lint tools
.PHONY: test test-cluster test-image test-install test-nodes test-oldest test-unit test-variants
.NOTPARALLEL:

test: lint test-unit test-cluster

# Clippy is the type check too. The cluster tests are not among --all-targets.
lint:
	lab/install build
	lab/run cargo fmt --all --check
	lab/run cargo clippy --locked --all-targets -- -D warnings
	lab/run cargo clippy --locked --test cluster -- -D warnings
	lab/run cargo clippy --locked --package readygate-hook --all-targets -- -D warnings
	lab/public-items | diff src/legacy/public.txt -
	lab/run shellcheck -x $(SCRIPTS)
	lab/run cargo-deny --locked --workspace check licenses bans sources
	lab/run actionlint
	lab/run helm lint --strict charts/readygate
	lab/run promtool test rules monitoring/alerts.test.yaml

test-unit:
	lab/install build
	lab/run cargo test --locked -- --include-ignored
	lab/run cargo test --locked --package readygate-hook -- --include-ignored

# T is a filter: make test-cluster T=rollout
test-cluster:
	lab/test $(T)

# One more cluster, for what the usual one lacks: HAProxy 3 and IPv6.
test-variants:
	LAB_HAPROXY=3.0 LAB_IPV6=1 lab/test ipv6:: haproxy_client:: haproxy_connections:: haproxy_setup:: \
		three_rollouts_lose_nothing_when_readygate_registers

# A cluster with three real workers.
test-nodes:
	LAB_WORKERS=3 lab/test nodes::

test-oldest:
	LAB_KUBERNETES=$(OLDEST_KUBERNETES) lab/test rollout::three_rollouts

installs:
	lab/build-installs target/lab/installs

test-install: installs
	LAB_BINARY=target/lab/installs/package/bin/readygate lab/test a_pod_that_accepts_connections_opens
	LAB_BINARY=target/lab/installs/git/bin/readygate lab/test a_pod_that_accepts_connections_opens

# A release build, so the first run is slow.
image:
	lab/build-image target/lab/image.tar

# With the containerd that mounts images.
test-image: image
	LAB_CONTAINERD=2.1 LAB_ARCHIVE=target/lab/image.tar lab/test three_rollouts_lose_nothing_when_readygate_registers \
		three_rollouts_lose_nothing_with_auto hook_pods:: hook_fit:: image_volume:: install::readme:: it_counts_exactly

# Fetches ahead what the other targets would.
tools:
	lab/install image lint cluster test dns
	LAB_HAPROXY=3.0 LAB_CONTAINERD=2.1 LAB_KUBERNETES=$(OLDEST_KUBERNETES) lab/install cluster

chart-files:
	cp -r manifests/crds monitoring/alerts.yaml charts/readygate/files/

demo:
	@lab/demo

# docs/performance.md has the variables: make bench PARTS=review,create
bench:
	@lab/bench
