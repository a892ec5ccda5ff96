package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/millrace/millrace/objstore/internal/awsauth"
)

// The values of Config.Encryption, as the aws tool spells them.
const (
	encryptS3  = "AES256"
	encryptKMS = "aws:kms"
)

// Secret is a string that does not show when it is printed or marshalled.
type Secret string

const redacted = "[redacted]"

// String hides the secret from %v.
func (Secret) String() string { return redacted }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return redacted }

// MarshalText hides the secret from encoders.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// Config says how to reach a store. One that is written by hand uses only the
// credentials that it holds; one from FromEnv has the usual chain behind them.
type Config struct {
	// Endpoint is an http or https URL without a path. Empty means AWS.
	Endpoint string
	// Region is asked of the store if it is empty.
	Region string
	// PathStyle puts the bucket in the path on AWS too, and VirtualHost puts it in
	// the host name on a custom endpoint too.
	PathStyle, VirtualHost bool
	// CABundle is a PEM file of authorities to trust beside the system's.
	CABundle string

	AccessKeyID     string
	SecretAccessKey Secret
	SessionToken    Secret

	// Encryption is "AES256", "aws:kms", or empty for the bucket's default.
	Encryption string
	// KMSKeyID names the key for "aws:kms". Empty means the store's default key.
	KMSKeyID string

	env            *awsauth.Environment
	fips, ipv4Only bool
}

// FromEnv reads the variables and the profile that the aws tool reads. It asks no
// server: what is wrong with the result shows at Open or at the first request.
func FromEnv() Config {
	env := awsauth.Read()
	variables, profile := env.Variables, env.Profile
	profileS3, _, _ := profile.GetServiceBaseEndpoint(context.Background(), "S3") // never fails
	return Config{
		Endpoint:        cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), profileS3, profile.BaseEndpoint),
		Region:          cmp.Or(variables.Region, profile.Region),
		PathStyle:       strings.EqualFold(os.Getenv("AWS_S3_FORCE_PATH_STYLE"), "true"),
		CABundle:        cmp.Or(variables.CustomCABundle, profile.CustomCABundle),
		AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: Secret(os.Getenv("AWS_SECRET_ACCESS_KEY")),
		SessionToken:    Secret(os.Getenv("AWS_SESSION_TOKEN")),
		env:             env,
		fips:            cmp.Or(variables.UseFIPSEndpoint, profile.UseFIPSEndpoint) == aws.FIPSEndpointStateEnabled,
		ipv4Only:        cmp.Or(variables.UseDualStackEndpoint, profile.UseDualStackEndpoint) == aws.DualStackEndpointStateDisabled,
	}
}

// Validate reports the first setting that cannot work.
func (c Config) Validate() error {
	if _, err := c.endpoint(); err != nil {
		return err
	}
	if _, err := c.encryption(); err != nil {
		return err
	}
	switch {
	case (c.AccessKeyID == "") != (c.SecretAccessKey == ""):
		return errors.New("only half of the S3 credentials is set; set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case c.PathStyle && c.VirtualHost:
		return errors.New("S3 path style and virtual-host style exclude each other; choose one")
	}
	return nil
}

func (c Config) encryption() (sse encrypt.ServerSide, err error) {
	switch {
	case c.Encryption == encryptKMS:
		sse, err = encrypt.NewSSEKMS(c.KMSKeyID, nil)
	case c.KMSKeyID != "":
		err = fmt.Errorf("a KMS key needs the server-side encryption %s", encryptKMS)
	case c.Encryption == encryptS3:
		sse = encrypt.NewSSE()
	case c.Encryption != "":
		err = fmt.Errorf("unknown server-side encryption %q; use %s or %s", c.Encryption, encryptS3, encryptKMS)
	}
	return sse, err
}
