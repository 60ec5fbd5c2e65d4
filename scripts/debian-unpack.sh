#!/usr/bin/env bash
# Unpacks packages of Debian unstable or experimental into a folder, with all that they
# depend on, down to the C library. Nothing is installed, and it needs no root.
#   scripts/debian-unpack.sh FOLDER [-t experimental] PACKAGE...
set -euo pipefail
folder=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,archives/partial,none,root}
touch "$work/status"

mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
for suite in unstable experimental; do
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?set DEBIAN_MIRROR, or run apt-get update} $suite main"
done >"$work/sources.list"
apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/none"
	-o Dir::State::Lists="$work/lists" -o Dir::State::Status="$work/status" -o Dir::Cache="$work"
	-o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)

"${apt[@]}" update --error-on=any
"${apt[@]}" install --download-only --no-install-recommends "$@"
for package in "$work"/archives/*.deb; do
	dpkg-deb --extract "$package" "$work/root"
	basename "$package" .deb >>"$work/root/packages"
done
mkdir -p "$(dirname "$folder")"
mv -T "$work/root" "$folder"
