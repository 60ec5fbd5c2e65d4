package driver

// CopyShape is the rows that a copy of a region moves: Depth slices, each of
// Height rows of Width bytes. All three are at least 1. On either side the rows
// lie in rising order and do not overlap, and there are at most [MaxRows].
type CopyShape struct {
	Width, Height, Depth int64
	// A pitch is the bytes from the start of a row to that of the next.
	DstPitch, SrcPitch int64
	// A slice pitch is the same for slices. It need not be a multiple of the pitch.
	DstSlicePitch, SrcSlicePitch int64
}

// MaxRows is how many rows one copy can have, in all its slices.
const MaxRows = 1 << 22

// Row returns how far a row, counted through all slices, is from the first on each side.
func (s *CopyShape) Row(i int64) (dst, src int64) {
	z, y := i/s.Height, i%s.Height
	return z*s.DstSlicePitch + y*s.DstPitch, z*s.SrcSlicePitch + y*s.SrcPitch
}

// RegionQueue is a [Queue] of a device that claims [Capabilities.NativeRegions].
type RegionQueue interface {
	// CopyRegion copies rows, and leaves the bytes between them alone. Each range
	// runs from the start of its first row to the end of its last. The ranges may
	// overlap, but no two rows do. It must not keep the shape.
	//
	// After [ErrUnsupported], which may come when some rows are done, the SDK
	// copies all of them with Copy, and says so in the log.
	CopyRegion(dst, src Range, shape *CopyShape) error
}
