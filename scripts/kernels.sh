#!/bin/sh
# Regenerates compiled kernels: NAME.spv from NAME.comp and NAME.ptx from NAME.cu.
# NAME.inc is the SPIR-V of the shader NAME, as the numbers of an array in C.
#
#   scripts/kernels.sh            every .spv, .inc and .ptx in git that has its source beside it
#   scripts/kernels.sh FILE...    those files, which need not exist yet
#
# SPIR-V needs glslang and SPIRV-Tools that know cooperative matrices and bfloat16:
# set VULKAN_SDK to the folder above their bin, or have micromamba install them under
# .tools. A shader with a line "// entry points: A B" is compiled once for each of those,
# with ENTRY_A or ENTRY_B defined, and linked. A line "// target: vulkan1.2" replaces
# the default, vulkan1.1.
#
# PTX needs cc and NVRTC 12: set
# NVRTC_DIR to the folder of libnvrtc.so.12, or have micromamba install it under
# .tools. That is version 12.4, because a driver refuses PTX that is newer than itself.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build_cu2ptx() {
	if [ -z "${NVRTC_DIR:-}" ]; then
		NVRTC_DIR=$root/.tools/nvrtc/lib
		[ -e "$NVRTC_DIR/libnvrtc.so.12" ] ||
			micromamba create -y -q -p "$root/.tools/nvrtc" -c conda-forge cuda-nvrtc=12.4
	fi
	cc -o "$work/cu2ptx" "$root/scripts/cu2ptx.c" "$NVRTC_DIR/libnvrtc.so.12"
}

build_spirv() {
	if [ -z "${VULKAN_SDK:-}" ]; then
		VULKAN_SDK=$root/.tools/glslang
		[ -e "$VULKAN_SDK/bin/glslangValidator" ] ||
			micromamba create -y -q -p "$VULKAN_SDK" -c conda-forge glslang spirv-tools
	fi
	target=$(sed -n 's|^// target: ||p' "$1")
	target=${target:-vulkan1.1}
	entries=$(sed -n 's|^// entry points: ||p' "$1")
	if [ -z "$entries" ]; then
		"$VULKAN_SDK/bin/glslangValidator" --quiet --target-env "$target" -o "$work/result" "$1"
	else
		parts=$(mktemp -d -p "$work")
		for entry in $entries; do
			"$VULKAN_SDK/bin/glslangValidator" --quiet --target-env "$target" "-DENTRY_$entry" \
				-e "$entry" --source-entrypoint main -o "$work/part" "$1"
			# This drops the WorkgroupSize built-in, which would hold for every entry point.
			"$VULKAN_SDK/bin/spirv-dis" "$work/part" | sed '/BuiltIn WorkgroupSize/d' |
				"$VULKAN_SDK/bin/spirv-as" --target-env "$target" -o "$parts/$entry.spv" -
		done
		"$VULKAN_SDK/bin/spirv-link" --target-env "$target" -o "$work/result" "$parts"/*.spv
	fi
	"$VULKAN_SDK/bin/spirv-val" --target-env "$target" "$work/result"
}

generate() {
	case $1 in
	*.spv)
		build_spirv "${1%.spv}.comp"
		;;
	*.inc)
		build_spirv "${1%.inc}"
		od -An -v -tx4 -w48 "$work/result" | sed 's/ \([0-9a-f]*\)/0x\1,/g' >"$work/numbers"
		mv "$work/numbers" "$work/result"
		;;
	*.ptx)
		[ -e "$work/cu2ptx" ] || build_cu2ptx
		LD_LIBRARY_PATH=$NVRTC_DIR "$work/cu2ptx" "$(basename "$1" .ptx).cu" <"${1%.ptx}.cu" >"$work/result"
		;;
	*)
		echo "kernels.sh: $1 is neither .spv, .inc nor .ptx" >&2
		exit 2
		;;
	esac
	mv "$work/result" "$1"
}

if [ $# -eq 0 ]; then
	cd "$root"
	git ls-files '*.spv' '*.inc' '*.ptx' >"$work/list"
	while read -r file; do
		case $file in
		*.spv) source=${file%.spv}.comp ;;
		*.inc) source=${file%.inc} ;;
		*) source=${file%.ptx}.cu ;;
		esac
		[ ! -e "$source" ] || set -- "$@" "$file"
	done <"$work/list"
fi
for file; do
	generate "$file"
done
