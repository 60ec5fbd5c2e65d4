package core_test

import (
	"testing"

	"github.com/gpuhost/gpuhost/core"
)

func TestAnImagesRegionStaysWithinItsRows(t *testing.T) {
	w := newWorld(t, core.Options{})
	d := w.device("a")
	img := must(d.NewImage(w.ctx, core.ImageShape{Format: core.RGBA8, Width: 64, Height: 8}, core.AllocOptions{}))(w)
	s, packed := w.stream(d), core.Region{Buffer: w.filled(d, 64, 1)}
	size := core.Extent{Width: 4 * 4, Height: 2}
	w.ok(s.CopyRegion(w.ctx, img.Region(60, 6), packed, size))
	for words, r := range map[string]core.Region{
		"16 bytes from the pixel (61, 0) pass the image's width of 64": img.Region(61, 0),
		"2 rows from the pixel (0, 7) pass the image's height of 8":    img.Region(0, 7),
		"(64, 0) is outside an image of 64×8":                          img.Region(64, 0),
		"(-4, 1) is outside":                                           img.Region(-4, 1),
		"(0, 72057594037927936) is outside":                            img.Region(0, 1<<56), // Its offset wraps to 0.
	} {
		w.is(s.CopyRegion(w.ctx, r, packed, size), core.ErrInvalid, "the destination", words)
		w.is(errOf(d.NewSequence(w.ctx, core.CopyRegionStep(packed, r, size))), core.ErrInvalid, "the source", words)
	}
}
