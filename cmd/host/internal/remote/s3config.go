package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
)

// metadataVariable, when it is "false", asks for the instance's metadata service.
const metadataVariable = "AWS_EC2_METADATA_DISABLED"

var errNoCredentials = errors.New("there are no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or " +
	metadataVariable + "=false for the instance's role. A public object needs none by its https:// URL")

// metadataState turns the library's default round.
func metadataState(setting string) imds.ClientEnableState {
	if strings.EqualFold(setting, "false") {
		return imds.ClientEnabled
	}
	return imds.ClientDisabled
}

// newS3Client takes its endpoint, region and credentials from where the AWS tools do.
func newS3Client(ctx context.Context, p patience) (*s3.Client, *http.Client, error) {
	metadata := metadataState(os.Getenv(metadataVariable))
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithEC2IMDSClientEnableState(metadata),
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // "auto" asks the metadata service
		config.WithDefaultRegion("us-east-1"),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(p.silence)),
		config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, nil, fmt.Errorf("the AWS configuration: %w", err)
	}
	if metadata == imds.ClientDisabled && aws.IsCredentialsProvider(cfg.Credentials, (*ec2rolecreds.Provider)(nil)) {
		return nil, nil, errNoCredentials
	}
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return nil, nil, fmt.Errorf("S3 credentials: %w", describeS3(err))
	}
	built, ok := cfg.HTTPClient.(*awshttp.BuildableClient) // it now has AWS_CA_BUNDLE
	if !ok {
		return nil, nil, fmt.Errorf("the AWS configuration has an HTTP client of the type %T", cfg.HTTPClient)
	}
	client := &http.Client{
		Transport:     p.tune(built.GetTransport()),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	s3Client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.HTTPClient = client
		o.UsePathStyle = o.BaseEndpoint != nil                                    // other servers seldom have a host name for each bucket
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired // a range has no checksum
		o.Retryer = awsretry.NewStandard(func(r *awsretry.StandardOptions) {
			r.MaxAttempts, r.RateLimiter = int(p.tries), ratelimit.None
			r.Backoff = awsretry.NewExponentialJitterBackoff(p.firstPause << 5)
		})
	})
	return s3Client, client, checkEndpoint(s3Client.Options().BaseEndpoint)
}

// checkEndpoint comes before the library, which would try a malformed one again and again, and quote it.
func checkEndpoint(endpoint *string) error {
	if endpoint == nil {
		return nil
	}
	u, err := url.Parse(*endpoint)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("the S3 endpoint, from AWS_ENDPOINT_URL or the profile, is not of the form https://HOST:PORT or http://HOST:PORT")
	}
	return nil
}

// describeS3 reduces one of the library's errors to its cause.
func describeS3(err error) error {
	if errors.As(err, new(*processcreds.ProviderError)) {
		// The library's message holds the program's output.
		return finalError{errors.New("the profile's credential_process failed, or printed something else than credentials")}
	}
	failure, ok := errors.AsType[*awshttp.ResponseError](err)
	if !ok || failure.Response == nil || failure.Response.Response == nil || failure.HTTPStatusCode() == 0 {
		return plain(unquoted(err))
	}
	status := newStatusError(failure.Response.Response)
	var api interface{ ErrorCode() string }
	if errors.As(err, &api) {
		status.detail = fmt.Sprintf("%.60s", api.ErrorCode())
	} else if status.code < 300 {
		return fmt.Errorf("the server's answer cannot be read: %w", plain(unquoted(failure.Err)))
	}
	if region := failure.Response.Header.Get("X-Amz-Bucket-Region"); region != "" && status.code < http.StatusUnauthorized {
		status.detail += fmt.Sprintf("; the bucket needs AWS_REGION=%.30s", region)
	}
	return status
}
