package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gpuhost/gpuhost/cmd/host/internal/remote"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

const (
	testKey    = "hunter2hunter2key"
	testBucket = "models"
)

// s3Rig adds a SeaweedFS on loopback, which has one bucket.
type s3Rig struct {
	*transferRig
	endpoint *url.URL
	client   *s3.Client
}

func newS3Rig(t *testing.T) *s3Rig {
	weed, err := exec.LookPath("weed")
	if err != nil {
		testenv.Skip(t, "s3", "SeaweedFS is not on PATH: %v", err)
	}
	r := &s3Rig{transferRig: newTransferRig(t)}
	dir := t.TempDir()
	identities := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`, testKey, testSecret)
	r.must(os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	args := []string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock",
	}
	var held []net.Listener // until all are chosen, so that they differ
	for _, flag := range []string{"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		r.must(err)
		port := l.Addr().(*net.TCPAddr).Port
		held, args = append(held, l), append(args, fmt.Sprintf("-%s=%d", flag, port))
		if service, ok := strings.CutSuffix(flag, ".port.grpc"); ok { // no flag moves this socket
			t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", service, port)) })
		}
	}
	r.endpoint = &url.URL{Scheme: "http", Host: held[0].Addr().String()}
	for _, l := range held {
		r.must(l.Close())
	}
	var log bytes.Buffer
	server := exec.Command(weed, args...)
	server.Dir, server.Env, server.Stderr = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}, &log
	r.must(server.Start())
	ended := make(chan struct{})
	go func() {
		_ = server.Wait()
		close(ended)
	}()
	transport := new(http.Transport)
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		_ = server.Process.Kill()
		if <-ended; t.Failed() {
			t.Logf("the end of the server's log:\n%s", log.Bytes()[max(log.Len()-2000, 0):])
		}
	})

	r.client = s3.New(s3.Options{
		BaseEndpoint: aws.String(r.endpoint.String()), UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(testKey, testSecret, ""), HTTPClient: &http.Client{Transport: transport},
	})
	r.await("the S3 server", func() bool {
		select {
		case <-ended:
			t.Fatal("the S3 server has ended")
		default:
		}
		_, _ = r.client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: aws.String(testBucket)})
		return r.store("ready", []byte("yes")) == nil
	})
	// Just after its start, the server can still fail a request as it reconnects to its own parts.
	r.client = s3.New(r.client.Options(), func(o *s3.Options) { o.Retryer = retry.NewStandard() })
	r.env = append(r.env, "AWS_ENDPOINT_URL="+r.endpoint.String(), "AWS_ACCESS_KEY_ID="+testKey, "AWS_SECRET_ACCESS_KEY="+testSecret)
	return r
}

func (r *s3Rig) store(key string, content []byte) error {
	_, err := r.client.PutObject(testenv.Context(r), &s3.PutObjectInput{Bucket: aws.String(testBucket), Key: &key, Body: bytes.NewReader(content)})
	return err
}

func (r *s3Rig) wantObject(key string, want []byte) {
	r.Helper()
	out, err := r.client.GetObject(testenv.Context(r), &s3.GetObjectInput{Bucket: aws.String(testBucket), Key: &key})
	r.must(err)
	defer out.Body.Close()
	if got, err := io.ReadAll(out.Body); err != nil || !bytes.Equal(got, want) {
		r.Errorf("%s has %d bytes (%v), which are not the %d that it should have", key, len(got), err, len(want))
	}
}

// with returns the rig for a subtest, in which later variables replace earlier ones.
func (r *s3Rig) with(t *testing.T, env ...string) *s3Rig {
	return &s3Rig{&transferRig{t, r.dir, slices.Concat(r.env, env)}, r.endpoint, r.client}
}

// through returns the rig with a proxy before the server. listen may be nil.
func (r *s3Rig) through(t *testing.T, listen func(net.Listener) net.Listener, before func(*http.Request)) *s3Rig {
	transport := new(http.Transport)
	proxy := &httputil.ReverseProxy{Transport: transport, Rewrite: func(p *httputil.ProxyRequest) {
		before(p.In)
		p.SetURL(r.endpoint)
		p.Out.Host = p.In.Host // which is signed
	}}
	server := httptest.NewUnstartedServer(proxy)
	if listen != nil {
		server.Listener = listen(server.Listener)
	}
	server.Start()
	t.Cleanup(transport.CloseIdleConnections)
	t.Cleanup(server.Close)
	return r.with(t, "AWS_ENDPOINT_URL="+server.URL)
}

func TestS3(t *testing.T) {
	testenv.Long(t)
	rig := newS3Rig(t)
	const folder, shard = "s3://" + testBucket + "/a model+1", "model-00002-of-00002.safetensors"
	files := rig.writeModel()
	for name, content := range files {
		rig.must(rig.store("a model+1/"+name, content))
	}
	rig.run(0, nil, "put", "m", "model")
	saved, _ := rig.run(0, nil, "get", "m", "-o", "-")

	t.Run("put", func(t *testing.T) {
		r := rig.with(t)
		for _, from := range []string{folder, folder + "/", folder + "/model.safetensors.index.json", folder + "/" + shard} {
			_, stderr := r.run(0, nil, "put", "s", from)
			r.wantText(stderr, "")
			r.wantSame("s", "model")
		}
	})
	t.Run("get, and put again, with connections dropped", func(t *testing.T) {
		var drops *dropper
		var parts atomic.Int64
		r := rig.through(t, func(l net.Listener) net.Listener {
			drops = newDropper(l, 1<<20)
			return drops
		}, func(request *http.Request) {
			if request.URL.Query().Has("partNumber") && parts.Add(1) <= 2 {
				_, _ = io.CopyN(io.Discard, request.Body, 1000)
				panic(http.ErrAbortHandler)
			}
		})
		r.run(0, nil, "get", "m", "-o", "s3://"+testBucket+"/out/m.safetensors")
		r.wantObject("out/m.safetensors", []byte(saved))
		r.run(0, nil, "put", "back", "s3://"+testBucket+"/out/m.safetensors")
		if back, _ := r.run(0, nil, "get", "back", "-o", "-"); back != saved {
			t.Error("the set has come back changed")
		}
		if drops.dropped.Load() < 5 || parts.Load() < 4 {
			t.Errorf("only %d connections were dropped, and %d parts sent", drops.dropped.Load(), parts.Load())
		}
	})
	t.Run("a presigned URL", func(t *testing.T) {
		r := rig.with(t)
		r.must(r.store("signed/model.safetensors", files[shard]))
		r.must(os.WriteFile(filepath.Join(r.dir, "alone"), files[shard], 0o600))
		signed, err := s3.NewPresignClient(r.client).PresignGetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String(testBucket), Key: aws.String("signed/model.safetensors")})
		r.must(err)
		_, stderr := r.run(0, nil, "put", "s", signed.URL)
		r.wantText(stderr, "")
		r.wantSame("s", "alone")
	})
	t.Run("a profile", func(t *testing.T) {
		r := rig.with(t, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_SHARED_CREDENTIALS_FILE=credentials", "AWS_PROFILE=test")
		profile := fmt.Sprintf("[test]\naws_access_key_id = %s\naws_secret_access_key = %s\n", testKey, testSecret)
		r.must(os.WriteFile(filepath.Join(r.dir, "credentials"), []byte(profile), 0o600))
		r.run(0, nil, "put", "p", folder)
		r.wantSame("p", "model")
	})
	t.Run("failures leave the old set", func(t *testing.T) {
		r := rig.with(t)
		fails := func(r *s3Rig, want string, args ...string) {
			t.Helper()
			_, stderr := r.run(1, nil, append(args, "--log-level", "trace")...)
			r.wantText(stderr, want)
		}
		fails(r, "NoSuchKey", "put", "m", folder+"/nothing.gguf")
		fails(r, "no key begins with", "put", "m", folder+"/nothing/")
		fails(r, "NoSuchBucket", "put", "m", "s3://nothing/x.gguf")
		wrong := r.with(t, "AWS_SECRET_ACCESS_KEY="+testSecret+"x")
		fails(wrong, "SignatureDoesNotMatch", "put", "m", folder)
		fails(wrong, "SignatureDoesNotMatch", "get", "m", "-o", folder+"/x.npz")

		r.must(r.store("changing", files[shard]))
		var once sync.Once
		fails(r.through(t, nil, func(request *http.Request) {
			var first, last int
			if _, _ = fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-%d", &first, &last); last-first > 1<<20 {
				once.Do(func() {
					if err := r.store("changing", bytes.ReplaceAll(files[shard], []byte{255}, []byte{254})); err != nil {
						t.Error(err)
					}
				})
			}
		}), "it has another ETag", "put", "m", "s3://"+testBucket+"/changing")
		r.wantSame("m", "model")
	})
	t.Run("a failed upload leaves the old object and no parts", func(t *testing.T) {
		r := rig.with(t, "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "AWS_PROFILE=", "AWS_ENDPOINT_URL_S3="+rig.endpoint.String())
		for _, variable := range r.env {
			if key, value, _ := strings.Cut(variable, "="); strings.HasPrefix(key, "AWS_") {
				t.Setenv(key, value)
			}
		}
		for _, cause := range []error{io.EOF, context.Canceled} {
			ctx, cancel := context.WithCancel(testenv.Context(t))
			err := remote.Upload(ctx, "s3://"+testBucket+"/ready", 0, func(w io.Writer) error {
				_, err := w.Write(make([]byte, 40<<20))
				if errors.Is(cause, context.Canceled) {
					cancel()
				}
				return errors.Join(err, cause)
			})
			if cancel(); !errors.Is(err, cause) {
				t.Errorf("got the error %v, want %v", err, cause)
			}
		}
		r.wantObject("ready", []byte("yes"))
		left, err := r.client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: aws.String(testBucket)})
		if r.must(err); len(left.Uploads) > 0 {
			t.Errorf("%d uploads are left", len(left.Uploads))
		}
	})
}
