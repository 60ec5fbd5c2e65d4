#!/bin/sh
# Writes dist/gpuhost.tar.xz: the programs, the compiled tests, the Python client
# and the manual, for a machine that has no Go.
set -eu
cd "$(dirname "$0")/.."

stage=dist/gpuhost
rm -rf "$stage"
mkdir -p "$stage/tests"
export CGO_ENABLED=0
strip='-ldflags=-s -w'

make -s build examples BIN="$stage/bin" BUILDFLAGS="-trimpath '$strip'"
go test -c -trimpath "$strip" -o "$stage/tests/" ./integration ./sdk/cudalike ./examples/llama ./examples/frames
go test -c -trimpath "$strip" -o "$stage/tests/vulkan.test" ./plugins/vulkan/internal/backend
git ls-files -co --exclude-standard README.md LICENSE docs deploy clients/python 'scripts/*.py' scripts/gpu-check.sh \
	examples/operations examples/frames/renderer/page.h sdk/oplib/gpuhost_operation.h |
	tar -cf - -T - | tar -xf - -C "$stage"

# The programs have most of their code in common, which a large dictionary finds.
tar -C dist --owner=0 --group=0 -cf - gpuhost | xz -T1 --x86 --lzma2=preset=1,dict=64MiB >dist/gpuhost.tar.xz
rm -rf "$stage"
ls -l dist/gpuhost.tar.xz
