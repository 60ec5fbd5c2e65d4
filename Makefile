# make demo and make test need only Go, make and a C compiler.
PREFIX ?= /usr/local
GO ?= go
# go test links no debugging information, and the AWS SDK, the largest by far, need not be fast.
TESTFLAGS ?= -race -gcflags=all=-dwarf=false -gcflags='github.com/aws/...=-dwarf=false -N -l'

PLUGINS := cpu cuda hip vulkan amdf
MODULES := . integration $(addprefix plugins/,$(filter-out cpu,$(PLUGINS)))
BIN ?= bin
# Large packages compile in a quarter less time if the compiler collects garbage only near a limit.
TOOLEXEC = -toolexec 'env GOGC=off GOMEMLIMIT=1GiB'
BUILD = CGO_ENABLED=0 $(GO) build $(TOOLEXEC) $(BUILDFLAGS)
BASELINE := $(wildcard cmd/host/internal/bench/baseline/*)

.PHONY: build binaries examples demo test test-long chaos compat lint cross install bundle check-rocm6 check-rocm7 check-radv check-kubernetes pins clean

build: binaries $(BIN)/gpuhostbaseline

binaries:
	$(BUILD) -o $(BIN)/gpuhost ./cmd/host
	$(BUILD) -o $(BIN)/ $(foreach p,$(PLUGINS),./plugins/$p/cmd/gpuhost-$p)
	$(BUILD) -o $(BIN)/gpuhostdemo ./examples/demo
	chmod go-w $(BIN) $(BIN)/*

$(BIN)/gpuhostbaseline: $(BASELINE)
	mkdir -p $(BIN)
	$(CC) -O2 -pthread -o $@ $(filter %.c,$(BASELINE)) -ldl

demo: binaries
	$(BIN)/gpuhostdemo

examples:
	$(BUILD) -o $(BIN)/ ./examples/camera ./examples/llama ./examples/publish ./examples/recover ./examples/spectrum ./examples/frames
	if $(CC) -E -include vulkan/vulkan.h -x c /dev/null >/dev/null 2>&1; then \
		$(CC) -O2 -Wall -o $(BIN)/renderer examples/frames/renderer/*.c -lvulkan; \
	else echo "$(BIN)/renderer is left out, as it needs Vulkan's headers"; fi

test chaos: export GPUHOST_TEST_BIN = $(abspath $(BIN))
# The race detector otherwise sleeps for a second when a process exits.
test: export GORACE ?= atexit_sleep_ms=0
# The race detector needs cgo, for which go would otherwise look only for gcc.
test: export CC := $(CC)

# -count=1, as go test does not see that the binaries have changed. make lint runs go vet.
# One more package than cores runs at a time, as some tests wait out time limits.
test: build examples
	$(GO) test -count=1 -vet=off -p $$(($$(nproc) + 1)) $(TOOLEXEC) $(if $(LONG),-timeout 30m,-short) $(TESTFLAGS) work

test-long:
	$(MAKE) test LONG=1

# KILLS is for each of four runs.
KILLS ?= 250
SEED ?= 0
chaos: binaries
	$(GO) test -count=1 -v -timeout 2h ./integration -run 'TestChaos/(cpu|lavapipe)' -chaos.kills $(KILLS) -chaos.seed $(SEED)

# PARTS chooses among those that the script lists.
compat:
	scripts/compat.sh $(PARTS)

lint:
	$(GO) vet work
	for m in $(MODULES); do (cd $$m && golangci-lint run --allow-serial-runners ./...) || exit; done

cross:
	CGO_ENABLED=0 GOARCH=arm64 $(GO) build work

install: build
	install -d $(DESTDIR)$(PREFIX)/bin
	install $(addprefix $(BIN)/,gpuhost gpuhostdemo gpuhostbaseline $(addprefix gpuhost-,$(PLUGINS))) $(DESTDIR)$(PREFIX)/bin

bundle:
	scripts/bundle.sh

# Checks the hip plugin against a real HIP 6.3.3 library, which needs no GPU.
check-rocm6: .tools/rocm
	GPUHOST_REQUIRE=hip-runtime GPUHOST_HIP_LIBRARY=$(abspath $<)/lib/libamdhip64.so.6 \
		$(GO) test -count=1 -v -run TestReal ./plugins/hip/...

.tools/rocm:
	micromamba create -q -y -p $(abspath $@) -c conda-forge hip-runtime-amd=6.3.3

# Runs a test against libraries of Debian unstable, unpacked in the first prerequisite, with that C library.
UNPACKED = $(abspath $<)/usr/lib/x86_64-linux-gnu
LOADER = $(UNPACKED)/ld-linux-x86-64.so.2 --library-path $(UNPACKED)

# The same against Debian's HIP 7 library and headers.
check-rocm7: .tools/hip7
	GPUHOST_REQUIRE=hip-runtime GPUHOST_HIP_LIBRARY=$(UNPACKED)/libamdhip64.so.7 ROCM_PATH=$(abspath $<)/usr \
		$(GO) test -count=1 -v -exec '$(LOADER)' -run 'TestReal|TestABIOfHIP' ./plugins/hip/internal/hip ./sdk/cudalike

.tools/hip7:
	scripts/debian-unpack.sh $@ -t experimental libamdhip64-7 libamdhip64-dev libhiprtc7

# Has the real RADV compile every shader for GPUs that Mesa's drm-shim pretends to be. No work runs.
check-radv: .tools/radv
	for gpu in navi31 gfx1201; do \
		AMDGPU_GPU_ID=$$gpu GPUHOST_REQUIRE=vulkan,radv MESA_SHADER_CACHE_DISABLE=true \
		VK_DRIVER_FILES=$(abspath $<)/usr/share/vulkan/icd.d/radeon_icd.json \
		$(GO) test -count=1 -v -exec '$(LOADER) --preload $(UNPACKED)/libamdgpu_noop_drm_shim.so' \
			-run TestRealRADV ./plugins/vulkan/internal/backend || exit; \
	done

.tools/radv:
	scripts/debian-unpack.sh $@ mesa-vulkan-drivers mesa-drm-shim libvulkan1

# Has a real API server, started on loopback, accept the manifests in deploy/kubernetes.
KUBE ?= .tools/kube
check-kubernetes: $(KUBE)
	PATH="$(abspath $<)/bin:$$PATH" deploy/kubernetes/check.sh

.tools/kube:
	micromamba create -q -y -p $(abspath $@) -c conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd

# Points the nested modules at HEAD. Commit the result.
pins:
	scripts/pins.sh renew

clean:
	rm -rf bin dist out
