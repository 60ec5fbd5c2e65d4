package remote

import (
	"errors"
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

func TestTheMetadataServiceIsOffUnlessAskedFor(t *testing.T) {
	for setting, want := range map[string]imds.ClientEnableState{
		"": imds.ClientDisabled, "true": imds.ClientDisabled, "0": imds.ClientDisabled, "False": imds.ClientEnabled,
	} {
		if got := metadataState(setting); got != want {
			t.Errorf("%s=%s gives the state %v, want %v", metadataVariable, setting, got, want)
		}
	}
}

func TestTheOutputOfACredentialProcessIsNotRepeated(t *testing.T) {
	err := fmt.Errorf("refresh: %w", &processcreds.ProviderError{Err: errors.New("parse failed of process output: " + secret)})
	wantError(t, describeS3(err), "credential_process")
}

func TestAMalformedEndpointIsRefusedAtOnce(t *testing.T) {
	for _, name := range []string{"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"} {
		t.Setenv(name, t.TempDir()+"/none")
	}
	t.Setenv("AWS_PROFILE", "")
	t.Setenv("AWS_ACCESS_KEY_ID", "key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	t.Setenv(metadataVariable, "true")
	for _, endpoint := range []string{"127.0.0.1:1", "localhost:1", "http://u:" + secret + "@127.0.0.1:1/%zz"} {
		t.Setenv("AWS_ENDPOINT_URL_S3", endpoint)
		_, _, err := newS3Client(t.Context(), defaultPatience)
		wantError(t, err, "the S3 endpoint")
	}
}
