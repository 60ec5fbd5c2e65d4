#!/bin/sh
# Shows that the chaos harness finds bugs. Each is planted in a copy of a file of
# core, which go builds in place of the original; the harness must then fail.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export TMPDIR="$work"

# plant NAME FILE SED-SCRIPT FINDING
plant() {
	sed "$3" "$2" >"$work/planted.go"
	if cmp -s "$2" "$work/planted.go"; then
		echo "planted.sh: $2 has changed, and the bug \"$1\" no longer fits it" >&2
		exit 1
	fi
	printf '{"Replace":{"%s":"%s"}}' "$PWD/$2" "$work/planted.go" >"$work/overlay.json"
	if go test -count=1 -overlay "$work/overlay.json" ./integration -run TestChaos/cpu/plain -chaos.kills 100 >"$work/log" 2>&1 ||
		! grep -Eq "$4" "$work/log"; then
		cat "$work/log"
		echo "planted.sh: the harness did not find the bug \"$1\"" >&2
		exit 1
	fi
	echo "$1: $(grep -E -m1 "$4" "$work/log" | sed 's/^ *[a-z_]*\.go:[0-9]*: //')"
}

tracker=core/internal/hazard/tracker.go
plant "a write does not wait for earlier reads" $tracker \
	's/w.Follows.addPending(h.uses.list, self)/w.Follows.addPending([]Use{h.writer}, self)/' \
	'wrong byte'
plant "a command does not wait for its input" core/enqueue.go \
	's/^\tif !d.waits.Empty() {/\tif len(d.accesses) > 0 { d.waits.Needs.Reset() }\n&/' \
	'wrong byte|succeeded, though it needed'
plant "splitting a range loses its taint" $tracker \
	's/return history{h.writer, /if h.writer.Stopped() { h.writer = Use{} }; &/' \
	'is not tainted|wrong byte|succeeded, though it needed'
plant "a failed read taints" $tracker \
	'/^func (t \*Tracker) recordRead/,/^}/s/r.Value.prune()/&; if r.Value.writer.On == nil { r.Value.writer = u }/' \
	'but all that wrote|needed nothing that failed'
plant "a region's copy takes the bytes between its rows for its own" core/internal/hazard/rows.go \
	's/t.Record(hull, driver.Read, u)/t.Record(hull, mode, u)/' \
	'is not tainted|wrong byte|but all that wrote|succeeded, though it needed|needed nothing that failed'
plant "pinned bytes are used again too soon" core/streamio.go \
	's/^\t\tpart.Slot.UseLocked(u)$//' \
	'wrong byte'
