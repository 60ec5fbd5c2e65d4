package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
)

const (
	minPartSize = 16 << 20
	// targetParts leaves room below S3's 10,000 for a size that was guessed too low.
	targetParts   = 8000
	parallelParts = 8
)

var errUploadEnded = errors.New("the upload has ended")

// CheckUpload says whether a URL names something that can be written.
func CheckUpload(url string) error {
	if scheme := schemeOf(url); scheme != "s3" {
		return fmt.Errorf("%s:// cannot be written to, only s3://", scheme)
	}
	_, key, err := parseS3(url)
	if err == nil && (key == "" || strings.HasSuffix(key, "/")) {
		return fmt.Errorf("%s is a folder: name an object", url)
	}
	return err
}

// Upload stores what write writes, about size bytes, at an s3 URL. The object
// appears whole or not at all, and after an error an older one is as it was.
func Upload(ctx context.Context, url string, size int64, write func(io.Writer) error) error {
	return upload(ctx, url, size, write, defaultPatience)
}

func upload(ctx context.Context, url string, size int64, write func(io.Writer) error, p patience) error {
	if err := CheckUpload(url); err != nil {
		return err
	}
	b, key, err := newBucket(ctx, url, p)
	if err != nil {
		return err
	}
	defer b.close()
	uploader := transfermanager.New(b.client, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.Concurrency = max(minPartSize, size/targetParts), parallelParts
		o.RequestChecksumCalculation = b.client.Options().RequestChecksumCalculation
		o.FailTimeout = p.silence // to remove the parts after an interrupt too
	})
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		if err != nil {
			// The cause stays out of the pipe: were it io.EOF, half an object would be stored.
			_ = w.CloseWithError(errUploadEnded)
		} else {
			_ = w.Close()
		}
		written <- err
	}()
	_, err = uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &b.name, Key: &key, Body: r})
	_ = r.CloseWithError(errUploadEnded)
	switch writeErr := <-written; {
	case writeErr != nil && !errors.Is(writeErr, errUploadEnded):
		return fmt.Errorf("%s: %w", url, writeErr)
	case err != nil:
		return fmt.Errorf("%s: %w", url, describeS3(err))
	}
	return nil
}
