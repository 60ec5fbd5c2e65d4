package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const secret = "hunter2"

var (
	hasty   = patience{tries: 4, firstPause: time.Millisecond, silence: time.Minute, total: time.Hour}
	content = func() []byte {
		p := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(p)
		return p
	}()
)

func serveContent(w http.ResponseWriter, r *http.Request) {
	if w.Header().Get("ETag") == "" {
		w.Header().Set("ETag", `"1"`)
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func ignoringRanges(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		h(w, r)
	}
}

// afterProbe is a good server for the first request.
func afterProbe(h http.HandlerFunc) http.HandlerFunc {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			serveContent(w, r)
		} else {
			h(w, r)
		}
	}
}

// cutWriter drops the connection after some bytes of the body.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (c *cutWriter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	if c.left -= n; n < len(p) {
		_ = http.NewResponseController(c.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

type site struct {
	*Source
	requests atomic.Int64
	warnings []string
}

// serve opens a file by a URL with a password and a signature.
func serve(ctx context.Context, t *testing.T, p patience, h http.HandlerFunc) *site {
	t.Helper()
	s := new(site)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		h(w, r)
	}))
	t.Cleanup(server.Close)
	url := fmt.Sprintf("http://me:%s@%s/dir/file?signature=%s", secret, server.Listener.Addr(), secret)
	var err error
	if s.Source, err = open(ctx, url, func(w string) { s.warnings = append(s.warnings, w) }, p); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func (s *site) wantContent(t *testing.T) {
	t.Helper()
	got, err := fs.ReadFile(s, s.Name)
	if err = errors.Join(err, s.Verify()); err != nil || !bytes.Equal(got, content) {
		t.Errorf("got %d bytes and the error %v, want the content", len(got), err)
	}
	file, err := s.Open(s.Name)
	if ranged, ok := file.(*rangedFile); ok {
		body := ranged.OpenRange(7, int64(len(content))-9)
		defer body.Close()
		got, err = io.ReadAll(body)
		if !bytes.Equal(got, content[7:len(content)-2]) {
			t.Errorf("a range gave %d bytes, which are not its content", len(got))
		}
	}
	if err != nil {
		t.Error(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), secret) {
		t.Errorf("got the error %v, want %q and no secret", err, text)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the error %v passes for the end of the file", err)
	}
}

func TestServersThatCanBeCopedWith(t *testing.T) {
	var busy, longer, redirects atomic.Int64
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		warning string
	}{
		"good": {handler: serveContent},
		"drops every connection": {handler: func(w http.ResponseWriter, r *http.Request) {
			serveContent(&cutWriter{w, 100_001}, r)
		}},
		"is busy twice in three times": {handler: func(w http.ResponseWriter, r *http.Request) {
			if n := busy.Add(1) % 3; n != 0 {
				w.WriteHeader([]int{0, 429, 503}[n])
				return
			}
			serveContent(&cutWriter{w, 1 << 20}, r)
		}},
		"shortens ranges": {handler: func(w http.ResponseWriter, r *http.Request) {
			var first, last int
			_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
			r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", first, min(last, first+500_000)))
			serveContent(w, r)
		}},
		"redirects to URLs that expire": {handler: func(w http.ResponseWriter, r *http.Request) {
			switch n := redirects.Add(1); {
			case r.Header.Get("Referer") != "":
				w.WriteHeader(http.StatusBadRequest)
			case r.URL.Path == "/dir/file":
				http.Redirect(w, r, fmt.Sprint("/until/", n+3), http.StatusFound)
			case r.URL.Path == fmt.Sprint("/until/", n):
				w.WriteHeader(http.StatusForbidden)
			default:
				serveContent(&cutWriter{w, 500_000}, r)
			}
		}},
		"ignores ranges": {ignoringRanges(serveContent), "ignores range requests"},
		"ignores ranges and drops": {ignoringRanges(func(w http.ResponseWriter, r *http.Request) {
			serveContent(&cutWriter{w, int(longer.Add(400_000))}, r)
		}), "ignores range requests"},
		"says nothing of the file": {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }, "no ETag"},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t.Context(), t, hasty, c.handler)
			s.wantContent(t)
			if got := strings.Join(s.warnings, "\n"); !strings.Contains(got, c.warning) || c.warning == "" && got != "" {
				t.Errorf("the warnings are %q, want %q", got, c.warning)
			}
		})
	}
}

func TestServersThatCannot(t *testing.T) {
	partial := func(contentRange string, body []byte) http.HandlerFunc {
		return afterProbe(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"1"`)
			w.Header().Set("Content-Range", contentRange)
			w.WriteHeader(http.StatusPartialContent)
			_, _ = w.Write(body)
		})
	}
	with := func(key, value string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(key, value)
			serveContent(w, r)
		}
	}
	status := func(code int, location string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", location)
			http.Error(w, r.URL.String(), code)
		}
	}
	var days atomic.Int64
	for want, handler := range map[string]http.HandlerFunc{
		"404 Not Found": status(404, ""),
		"403 Forbidden": status(403, ""),
		"503 Service Unavailable (tried 4 times)": status(503, ""),
		"redirects too many times":                status(302, "/again?signature="+secret),
		"failed to parse Location":                status(302, "/%zz?signature="+secret),
		"closed the connection early (tried":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"read file: the server closed": ignoringRanges(func(w http.ResponseWriter, r *http.Request) {
			serveContent(&cutWriter{w, 1 << 20}, r)
		}),
		"stopped answering range requests": afterProbe(ignoringRanges(func(w http.ResponseWriter, r *http.Request) {
			serveContent(&cutWriter{w, 1 << 20}, r)
		})),
		`Content-Encoding "gzip"`:             with("Content-Encoding", "gzip"),
		"it has another ETag":                 afterProbe(with("ETag", `"2"`)),
		"being read: it has another ETag":     ignoringRanges(afterProbe(with("ETag", `"2"`))),
		"being read: the server answered 404": afterProbe(status(404, "")),
		"it has another Last-Modified": func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Unix(days.Add(1)*86400, 0), bytes.NewReader(content))
		},
		"its size was 3145728 and is now 10": partial("bytes 0-9/10", content[:10]),
		"sent the bytes 1-10 when asked":     partial("bytes 1-10/3145728", content[:10]),
		"sent 10 bytes for a range of 20":    partial("bytes 0-19/3145728", content[:10]),
		"more bytes than its Content-Range":  partial("bytes 0-19/3145728", content[:1<<20]),
		"invalid Content-Range":              partial("bytes 9-0/3145728", nil),
	} {
		t.Run(want, func(t *testing.T) {
			s := serve(t.Context(), t, hasty, handler)
			_, err := fs.ReadFile(s, s.Name)
			wantError(t, err, want)
			if strings.Contains(s.Label, secret) {
				t.Errorf("the label is %s", s.Label)
			}
		})
	}
}

func TestAChangeDuringTheLastReplyIsNoticed(t *testing.T) {
	var changed atomic.Bool
	s := serve(t.Context(), t, hasty, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", fmt.Sprintf(`"%v"`, changed.Load()))
		serveContent(w, r)
	})
	s.wantContent(t)
	changed.Store(true)
	wantError(t, s.Verify(), "changed while it was being read")
}

func TestEveryWaitEnds(t *testing.T) {
	p := hasty
	p.silence = 20 * time.Millisecond
	s := serve(t.Context(), t, p, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	_, err := s.Stat(s.Name)
	wantError(t, err, "tried 4 times")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s = serve(ctx, t, hasty, afterProbe(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	if _, err := fs.ReadFile(s, s.Name); !errors.Is(err, context.Canceled) {
		t.Errorf("got the error %v", err)
	}

	s = serve(t.Context(), t, hasty, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7200")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	_, err = s.Stat(s.Name)
	if wantError(t, err, "429"); s.requests.Load() != 1 {
		t.Errorf("a server that asks for two hours of peace got %d requests", s.requests.Load())
	}
}

func TestSmallReadsShareRequests(t *testing.T) {
	s := serve(t.Context(), t, hasty, serveContent)
	file, err := s.Open(s.Name)
	if err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	if _, err := io.CopyBuffer(struct{ io.Writer }{&got}, file, make([]byte, 100)); err != nil || !bytes.Equal(got.Bytes(), content) {
		t.Errorf("got %d bytes and the error %v", got.Len(), err)
	}
	if n, want := s.requests.Load(), int64(1+len(content)/blockSize); n != want {
		t.Errorf("there were %d requests, want %d", n, want)
	}
}

func TestNeighboursGetTheUserAndTheQuery(t *testing.T) {
	for address, want := range map[string]string{
		"http://me:pw@127.0.0.1/a%20b/x?q=1": "http://me:pw@127.0.0.1/a%20b/sub/y%3F?q=1",
		"http://127.0.0.1":                   "http://127.0.0.1/sub/y%3F",
		"http://127.0.0.1/dir/":              "http://127.0.0.1/dir/sub/y%3F",
		"http://127.0.0.1/o/dir%2Fx":         "http://127.0.0.1/o/dir%2Fsub%2Fy%3F",
	} {
		w, name, _, err := newWebsite(address, hasty)
		if err != nil {
			t.Fatal(err)
		}
		if got := w.locate("sub/y?").String(); got != want || w.locate(name).String() != address {
			t.Errorf("beside %s is %s, want %s", w.locate(name), got, want)
		}
	}
}

func TestTLSIsCheckedAndKept(t *testing.T) {
	clear := httptest.NewServer(http.HandlerFunc(serveContent))
	defer clear.Close()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, clear.URL, http.StatusFound)
			return
		}
		serveContent(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	src, err := open(t.Context(), server.URL+"/file?"+secret, func(string) {}, hasty)
	if err != nil {
		t.Fatal(err)
	}
	defer src.Close()
	_, err = src.Stat("untrusted")
	wantError(t, err, "unknown authority")

	src.store.(*website).client.Transport.(*http.Transport).TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	(&site{Source: src}).wantContent(t)
	_, err = src.Stat("away")
	wantError(t, err, "redirects from https")
}

func TestBadURLsAreNotRepeated(t *testing.T) {
	for url, want := range map[string]string{
		"http://me:" + secret + "@127.0.0.1:port/x": "malformed",
		"https:///x?" + secret:                      "malformed",
		"ftp://127.0.0.1/x?" + secret:               "ftp:// is not one of",
		"s3://key:" + secret + "@bucket/x":          "s3://BUCKET/KEY",
		"s3://bucket/x?" + secret:                   "s3://BUCKET/KEY",
	} {
		_, err := Open(t.Context(), url, nil)
		wantError(t, err, want)
	}
}
