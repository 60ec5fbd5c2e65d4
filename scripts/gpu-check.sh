#!/bin/sh
# Runs every check that needs an NVIDIA GPU, from an unpacked bundle. With
# arguments it runs only those parts. It needs cc and the Vulkan loader; the last
# four parts need PyTorch, safetensors, transformers and 8 GiB in $TMPDIR. The parts
# "integration" and "operations" need a CUDA toolkit, and one test is skipped without Triton.
# The part "llama" needs NVRTC, and also runs stories260K if $GPUHOST_TEST_STORIES is its absolute path.
# The part "http" needs 8 GiB in $TMPDIR too, and "frames" needs PyTorch.
set -u
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH="$root/bin:$PATH" GPUHOST_TEST_BIN="$root/bin" GPUHOST_REQUIRE=cpu,cuda,vulkan
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

failed=
try() {
	echo "== $*"
	timeout -k 5 "$limit" "$@" || failed="$failed $part"
}

# "images" comes before all faults and must not run beside any, which can stall its renderer.
[ $# -gt 0 ] || set -- probes images conform demo backends integration operations chaos domains restart bench frames http safetensors pytorch transformers llama
for part; do
	limit=180
	case $part in
	probes) # No probe may cost these drivers anything, and they need no TMPDIR.
		try env TMPDIR=/nowhere gpuhost doctor
		try sh -c 'gpuhost devices --json >devices.json && grep -q "\"id\":\"cuda:0\"" devices.json &&
			! grep -oE "\"fallbacks\":.{1,400}|\"max_allocation\":[0-9]+" devices.json'
		;;
	conform)
		try gpuhost doctor
		try gpuhost conform cuda
		try gpuhost conform vulkan
		;;
	demo)
		try gpuhostdemo -a cuda -b vulkan
		try gpuhostdemo -a vulkan -b cuda
		try spectrum
		;;
	images)
		try "$root/tests/cudalike.test" -test.run TestTheDriverTakesARegion/gpu
		try "$root/tests/vulkan.test" -test.v -test.run TestAnImageOfRGBA8/installed
		try frames -filter cuda -n 2000 -size 1918x1080 -save 0
		try "$root/tests/frames.test" -test.v -test.run '(Frames?|Signal|Death)[A-Z]/cuda'
		;;
	backends)
		try "$root/tests/cudalike.test" -test.run /gpu
		try "$root/tests/vulkan.test" -test.skip Conformance
		;;
	integration) try "$root/tests/integration.test" -test.v -test.run '^TestGPU' ;;
	operations)
		try env -C "$root/tests" GPUHOST_REQUIRE=cuda,nvcc PATH="$PATH:/usr/local/cuda/bin" \
			./integration.test -test.v -test.run TestOperationsSurviveFaultsOnTheGPU
		for device in cuda vulkan; do try python3 "$root/scripts/compare_numpy.py" --device $device; done
		;;
	chaos) try "$root/tests/integration.test" -test.v -test.run TestChaos/gpu -chaos.kills 20 ;;
	domains) try "$root/tests/integration.test" -test.v -test.run TestDomainsOnTheGPU ;;
	restart) try "$root/tests/integration.test" -test.v -test.run TestSetsOutliveTheDaemonOnTheGPU -restart.within 100ms ;;
	bench) try gpuhost bench ;;
	frames)
		for backend in cuda vulkan; do try gpuhost conform $backend --run '^semaphore/|^fault/signal'; done
		try gpuhost bench --device cuda --rows frame
		try python3 "$root/clients/python/frames_check.py" "$root/bin/gpuhost" "$root/bin/camera"
		;;
	http)
		try "$root/tests/integration.test" -test.run '^$' -test.bench PutFromHTTP -test.benchtime 5x \
			-put.device cuda:0 -put.mib 8192 -put.target 0.7
		;;
	safetensors) try python3 "$root/scripts/compare_safetensors.py" --gpuhost "$root/bin/gpuhost" ;;
	pytorch) try python3 "$root/clients/python/gpu_check.py" "$root/bin/gpuhost" --publish "$root/bin/publish" ;;
	transformers) try python3 "$root/clients/python/llama_check.py" "$root/bin/gpuhost" ;;
	llama)
		try "$root/tests/llama.test" -test.v -test.run '(Reference|Kills|Daemon|Stories)/^(cuda|vulkan)$'
		limit=420 # PyTorch compiles the model.
		try python3 "$root/scripts/compare_llama.py" --llama "$root/bin/llama"
		;;
	*)
		echo "gpu-check.sh: there is no part $part" >&2
		exit 2
		;;
	esac
done
[ -z "$failed" ] || {
	echo "failed:$failed" >&2
	exit 1
}
echo "passed: $*"
