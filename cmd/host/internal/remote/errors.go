package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// statusError is a server's refusal. It leaves out the server's own words, which may repeat the request.
type statusError struct {
	code       int
	detail     string
	retryAfter int // in seconds, or 0
}

func newStatusError(response *http.Response) *statusError {
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // a date gets the usual pause
	return &statusError{code: response.StatusCode, retryAfter: int(seconds)}
}

func (e *statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the server answered %d %s", e.code, http.StatusText(e.code)))
	if e.detail != "" {
		text += " (" + e.detail + ")"
	}
	return text
}

func (e *statusError) Is(target error) bool {
	switch e.code {
	case http.StatusNotFound, http.StatusGone:
		return target == fs.ErrNotExist
	case http.StatusUnauthorized, http.StatusForbidden:
		return target == fs.ErrPermission
	}
	return false
}

// deniesContent says that bytes which a file had are no longer there.
func (e *statusError) deniesContent() bool {
	return e.Is(fs.ErrNotExist) || e.code == http.StatusRequestedRangeNotSatisfiable
}

// pathError is how every error leaves a Folder.
func pathError(op, name string, err error) error {
	if errors.As(err, new(*fs.PathError)) {
		return err
	}
	return &fs.PathError{Op: op, Path: name, Err: plain(err)}
}

// plain takes the URL out of an error, and keeps a lost connection from passing for the end of a file.
func plain(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the server closed the connection early")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the server has stopped answering")
	}
	return err
}

var (
	userPattern  = regexp.MustCompile(`/[^\s/:]*:[^\s/]*@`)
	queryPattern = regexp.MustCompile(`\?[^\s"]*[^\s":]`)
)

// WithoutSecrets is for an error that may repeat a mistyped URL, which was not
// recognised as one. It leaves out what looks like a user with a password, or a query.
func WithoutSecrets(err error) error {
	text := userPattern.ReplaceAllString(err.Error(), "/...@")
	return rewordedError{queryPattern.ReplaceAllString(text, "?..."), err}
}

type rewordedError struct {
	text  string
	cause error
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }

// unquoted cuts an error of net/http where it starts to quote a server, as it does a
// Location that it cannot parse.
func unquoted(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	before, _, quotes := strings.Cut(err.Error(), `"`)
	if !quotes || isFinal(err) {
		return err
	}
	return errors.New(strings.TrimRight(before, ": "))
}
