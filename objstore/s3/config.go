package s3

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7/pkg/encrypt"
)

// The values of Config.Encryption, as the aws tool spells them.
const (
	EncryptS3  = "AES256"
	EncryptKMS = "aws:kms"
)

// Secret is a string that does not show when it is printed or marshalled.
type Secret string

const redacted = "[redacted]"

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

	// Encryption is EncryptS3, EncryptKMS, or empty for the bucket's default.
	Encryption string
	// KMSKeyID names the key for EncryptKMS. Empty means the store's default key.
	KMSKeyID string

	// Parallel bounds the copy requests in flight (128).
	Parallel int
	// CopyLimit is the largest object copied in one request: 10 MiB to 5 GiB (5 GiB).
	CopyLimit int64

	env environment
}

// FromEnv reads the variables and the profile that the aws tool reads. It asks no
// server: what is wrong with the result shows at Open or at the first request.
func FromEnv() Config {
	env := readEnvironment()
	return Config{
		Endpoint:        cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), env.profile.endpoint),
		Region:          cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), env.profile.region),
		PathStyle:       isTrue("AWS_S3_FORCE_PATH_STYLE"),
		CABundle:        cmp.Or(os.Getenv("AWS_CA_BUNDLE"), env.profile.caBundle),
		AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: Secret(os.Getenv("AWS_SECRET_ACCESS_KEY")),
		SessionToken:    Secret(os.Getenv("AWS_SESSION_TOKEN")),
		env:             env,
	}
}

func isTrue(variable string) bool { return strings.EqualFold(os.Getenv(variable), "true") }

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
	case c.Parallel < 0:
		return fmt.Errorf("%d parallel S3 requests cannot be; give a positive number", c.Parallel)
	case c.CopyLimit != 0 && (c.CopyLimit < 2*minPart || c.CopyLimit > maxCopy):
		return fmt.Errorf("the S3 copy limit of %d bytes is not between 10 MiB and 5 GiB", c.CopyLimit)
	}
	return nil
}

// endpoint never quotes the setting, which may hold a password.
func (c Config) endpoint() (*url.URL, error) {
	u, err := url.Parse(cmp.Or(c.Endpoint, "https://s3.amazonaws.com"))
	switch {
	case strings.Contains(c.Endpoint, "@"):
		return nil, errors.New("the S3 endpoint holds credentials; put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the S3 endpoint is not a URL such as https://minio.example:9000; mend AWS_ENDPOINT_URL")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the S3 endpoint has a path or a query; give the host alone, and the bucket in s3://bucket/prefix")
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}

func (c Config) encryption() (sse encrypt.ServerSide, err error) {
	switch {
	case c.Encryption == EncryptKMS:
		sse, err = encrypt.NewSSEKMS(c.KMSKeyID, nil)
	case c.KMSKeyID != "":
		err = fmt.Errorf("a KMS key needs the server-side encryption %s", EncryptKMS)
	case c.Encryption == EncryptS3:
		sse = encrypt.NewSSE()
	case c.Encryption != "":
		err = fmt.Errorf("unknown server-side encryption %q; use %s or %s", c.Encryption, EncryptS3, EncryptKMS)
	}
	return sse, err
}
