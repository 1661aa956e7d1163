PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
# VMs, namespaces and mounts need root.
ROOT    := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env "PATH=$(PATH)")
GOTEST  := go test $(if $(ROOT),-exec '$(ROOT)') -ldflags=-s -count=1
# Tests have no route out, so the Debian bases that they deploy are fetched first.
BASES   := examples/node examples/python e2e/testdata/postgres
LINT    := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

export PATH := $(PATH):/usr/sbin:/sbin:/var/cache/torpor-tools/bin
export TORPOR_PACKAGES ?= $(CURDIR)/bin/packages
export AWS_EC2_METADATA_DISABLED := true
# Every go command, the linter's too, then shares one build cache.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

.PHONY: build demo lint test test-apps test-kvm bench install deb soak

build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/torpor ./cmd/torpor
	CGO_ENABLED=0 go build -ldflags '-s -w' -o bin/torpor-init ./cmd/torpor-init

demo:
	@echo 'The demo needs root, to install Debian packages and to run VMs. It keeps a guest kernel in /var/cache/torpor.'
	scripts/deps run
	$(MAKE) build
	$(ROOT) scripts/demo

lint:
	go vet -tags bench ./...
	GOOS=darwin go vet ./cmd/torpor
	go run $(LINT) run

# TORPOR_TEST_RACE=1 also builds the end-to-end tests' server with the race detector, which is slower.
test:
	scripts/deps test
	$(MAKE) build lint
	$(ROOT) bin/torpor setup $(BASES)
	$(GOTEST) -race -timeout 30m ./...

test-apps: build
	scripts/deps run
	scripts/fetch-packages $(TORPOR_PACKAGES)
	$(ROOT) bin/torpor setup examples/django examples/nextjs examples/vite
	$(GOTEST) -tags bench -timeout 60m -v -run TestRealApps ./e2e

test-kvm: build
	scripts/deps test
	$(ROOT) bin/torpor setup $(BASES)
	$(ROOT) scripts/test-kvm $(ARGS)

bench:
	scripts/deps bench
	$(MAKE) build
	scripts/fetch-packages $(TORPOR_PACKAGES)
	$(ROOT) scripts/bench

install: build
	packaging/install '$(PREFIX)' '$(DESTDIR)'

deb: build
	packaging/deb '$(VERSION)'

FAULTS ?= 1000
WAKES  ?= 10000
CUTS   ?= 5
SEED   ?= $(shell date +%s)

soak: build
	scripts/deps test
	$(ROOT) bin/torpor setup
	TORPOR_SOAK_FAULTS=$(FAULTS) TORPOR_SOAK_WAKES=$(WAKES) TORPOR_SOAK_CUTS=$(CUTS) TORPOR_SOAK_SEED=$(SEED) \
		$(GOTEST) -tags bench -v -timeout 0 -run '^TestFaults' ./e2e
