package s3

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// roleTimeout bounds a request for a role's credentials.
	roleTimeout = 10 * time.Second
	// metadataTimeout is short because, off EC2, nothing answers at all.
	metadataTimeout = 2 * time.Second
	// rereadAfter is how long credentials with no expiry are kept. minio-go would read
	// a profile, or run its credential_process, for every request.
	rereadAfter = time.Minute
)

var errCredentials = errors.New("no S3 credentials")

// environment is where else, by the variables, credentials may be had.
type environment struct {
	profile     profile
	webIdentity bool
	stsEndpoint string
	container   bool
	metadata    bool
}

func readEnvironment() environment {
	return environment{
		profile:     readProfile(),
		webIdentity: os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "",
		stsEndpoint: cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), os.Getenv("AWS_ENDPOINT_URL")),
		container:   os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "",
		metadata:    !isTrue("AWS_EC2_METADATA_DISABLED"),
	}
}

// source is the link of the chain that applies.
type source int

const (
	fromNowhere source = iota
	fromKeys
	fromProfile
	fromWebIdentity
	fromContainer
	fromMetadata
)

// source picks the first link that is configured. One that then fails is an error:
// going on to the next would sign requests as somebody else.
func (c Config) source() source {
	switch env := c.env; {
	case c.AccessKeyID != "":
		return fromKeys
	case env.profile.hasCredentials || env.profile.err != nil:
		return fromProfile
	case env.webIdentity:
		return fromWebIdentity
	case env.container:
		return fromContainer
	case env.metadata && c.Endpoint == "":
		return fromMetadata
	}
	return fromNowhere
}

func (c Config) provider(transport *http.Transport) (*provider, error) {
	client := &http.Client{Transport: transport, Timeout: roleTimeout}
	switch c.source() {
	case fromKeys:
		return &provider{name: "the access key", Provider: &credentials.Static{Value: credentials.Value{
			AccessKeyID:     c.AccessKeyID,
			SecretAccessKey: string(c.SecretAccessKey),
			SessionToken:    string(c.SessionToken),
			SignerType:      credentials.SignatureV4,
		}}}, nil
	case fromProfile:
		name := fmt.Sprintf("the AWS profile %q", c.env.profile.name)
		if err := c.env.profile.err; err != nil {
			return nil, fmt.Errorf("%w from %s: %w", errCredentials, name, err)
		}
		return &provider{name: name, Provider: &credentials.FileAWSCredentials{Profile: c.env.profile.name}}, nil
	case fromWebIdentity:
		return &provider{name: "the web identity", Provider: &credentials.IAM{Client: client, Endpoint: c.env.stsEndpoint, Region: c.Region}}, nil
	case fromContainer:
		return &provider{name: "the container's role", Provider: &credentials.IAM{Client: client}}, nil
	case fromMetadata:
		// The address is link-local: a proxy would answer with its own machine's role.
		client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: metadataTimeout}
		return &provider{name: "the instance's role", Provider: &credentials.IAM{Client: client}}, nil
	}
	return nil, fmt.Errorf("%w; %s", errCredentials, setCredentials)
}

const setCredentials = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

// provider names its source in errors, and remembers the secrets that it gave out.
type provider struct {
	credentials.Provider
	name      string
	last      atomic.Pointer[credentials.Value]
	keepUntil atomic.Pointer[time.Time] // set while last has no expiry of its own
}

func (p *provider) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := p.Provider.RetrieveWithCredContext(cc)
	if err == nil && value.AccessKeyID == "" {
		err = errors.New("it gave no access key")
	}
	if err != nil {
		return credentials.Value{}, fmt.Errorf("%w from %s: %s; %s", errCredentials, p.name, p.redact(err.Error()), setCredentials)
	}
	if value.Expiration.IsZero() {
		p.keepUntil.Store(new(time.Now().Add(rereadAfter)))
	}
	p.last.Store(&value)
	return value, nil
}

// IsExpired makes the first request fetch even static keys, so that redact knows them.
func (p *provider) IsExpired() bool {
	switch last := p.last.Load(); {
	case last == nil:
		return true
	case last.Expiration.IsZero():
		return time.Now().After(*p.keepUntil.Load())
	}
	return p.Provider.IsExpired()
}

// redact takes secrets out of text from a server, since some echo the request.
func (p *provider) redact(text string) string {
	if value := p.last.Load(); value != nil {
		for _, secret := range []string{value.SecretAccessKey, value.SessionToken} {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, redacted)
			}
		}
	}
	return text
}
