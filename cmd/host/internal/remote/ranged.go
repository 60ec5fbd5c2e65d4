package remote

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// rangedFile is a file on a server that answers range requests.
type rangedFile struct {
	*object
	position int64 // for Read
}

// Read implements [fs.File].
func (f *rangedFile) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.position)
	f.position += int64(n)
	return n, err
}

// Close implements [fs.File]. The connections belong to the folder.
func (*rangedFile) Close() error { return nil }

// ReadAt makes a large read one request, straight into p. Small ones share blocks.
func (f *rangedFile) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, pathError("read", f.name, fs.ErrInvalid)
	}
	n := int(min(int64(len(p)), max(f.size-offset, 0)))
	var err error
	if n < smallRead {
		err = f.folder.blocks.read(f.object, p[:n], offset)
	} else {
		err = f.fetch(p[:n], offset)
	}
	switch {
	case err != nil:
		return 0, f.failed(err)
	case n < len(p):
		return n, io.EOF
	}
	return n, nil
}

// OpenRange is one request for as long as its connection holds. The range must lie in the file.
func (f *rangedFile) OpenRange(offset, size int64) io.ReadCloser {
	if size < smallRead {
		return io.NopCloser(io.NewSectionReader(f, offset, size))
	}
	return &fileRange{object: f.object, position: offset, end: offset + size}
}

// fetch fills p.
func (o *object) fetch(p []byte, offset int64) error {
	r := fileRange{object: o, position: offset, end: offset + int64(len(p))}
	defer r.Close()
	return r.fill(p)
}

// fileRange is bytes of a file that are read in order.
type fileRange struct {
	*object
	position, end int64
	reply         *reply // nil unless one is being read
}

// Read implements [io.Reader].
func (r *fileRange) Read(p []byte) (int, error) {
	if r.position == r.end {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), r.end-r.position)]
	if err := r.fill(p); err != nil {
		return 0, r.failed(err)
	}
	return len(p), nil
}

// Close implements [io.Closer].
func (r *fileRange) Close() error {
	if r.reply != nil {
		_ = r.reply.body.Close()
		r.reply = nil
	}
	return nil
}

// fill reads the next bytes. Only tries that bring none count against the folder's patience.
func (r *fileRange) fill(p []byte) error {
	for len(p) > 0 {
		err := r.folder.patience.retry(r.folder.ctx, func() error {
			n, err := r.readSome(p)
			if err != nil {
				_ = r.Close()
			}
			if p, r.position = p[n:], r.position+int64(n); n > 0 {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// readSome makes at most one request, and returns how many good bytes it has read.
func (r *fileRange) readSome(p []byte) (int, error) {
	if r.reply == nil {
		if err := r.askForTheRest(); err != nil {
			return 0, err
		}
	}
	left := r.reply.end - r.position
	n, err := io.ReadFull(r.reply.body, p[:min(int64(len(p)), left)])
	if err != nil || int64(n) < left {
		return n, err
	}
	if r.reply.partial {
		if extra, _ := r.reply.body.Read(make([]byte, 1)); extra > 0 {
			return 0, finalError{errors.New("the server sent more bytes than its Content-Range says")}
		}
	}
	return n, r.Close()
}

func (r *fileRange) askForTheRest() error {
	got, err := r.request(fmt.Sprintf("bytes=%d-%d", r.position, r.end-1))
	if err != nil {
		return err
	}
	r.reply = &got
	switch {
	case !got.partial && r.position == 0:
		got.end = r.end
	case !got.partial:
		return errors.New("the server has stopped answering range requests")
	case got.start != r.position || got.end > r.end:
		return finalError{fmt.Errorf("the server sent the bytes %d-%d when asked for %d-%d", got.start, got.end-1, r.position, r.end-1)}
	}
	return nil
}

// request asks once, and refuses a reply about other content than was first seen.
func (o *object) request(byteRange string) (reply, error) {
	r, err := o.folder.request(o.name, byteRange)
	if status, ok := errors.AsType[*statusError](err); ok && status.deniesContent() {
		// It is not wrapped, or the file would count as one that was never there.
		return reply{}, finalError{errors.New("it changed while it was being read: " + status.Error())}
	}
	if err != nil {
		return reply{}, err
	}
	if err := o.check(r.version); err != nil {
		_ = r.body.Close()
		return reply{}, err
	}
	return r, nil
}
