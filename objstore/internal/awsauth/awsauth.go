// Package awsauth gives minio-go the credentials that the AWS SDK finds.
//
// The first source that is configured is the only one used, since the next would
// sign requests as somebody else. No error holds a secret.
package awsauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// roleTimeout bounds a request for a role's credentials.
	roleTimeout = 10 * time.Second
	// rereadAfter is how long credentials with no expiry are kept, so that rotated keys are found.
	rereadAfter = time.Minute
	// renewBefore is how long before their expiry credentials are renewed, at most.
	renewBefore = 5 * time.Minute
)

// Advice says how to give credentials.
const Advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

// ErrNone means that no credentials are to be had.
var ErrNone = errors.New("no S3 credentials")

// Environment is what the variables and the profile say.
type Environment struct {
	Variables config.EnvConfig
	Profile   config.SharedConfig
	err       error
}

// Read reads the environment. It asks no server, and keeps its error for Provider.
func Read() *Environment {
	e := &Environment{}
	if e.Variables, e.err = config.NewEnvConfig(); e.err != nil {
		return e
	}
	e.Profile, e.err = config.LoadSharedConfigProfile(context.Background(), e.profileName(), func(o *config.LoadSharedConfigOptions) {
		o.ConfigFiles = []string{cmp.Or(e.Variables.SharedConfigFile, config.DefaultSharedConfigFilename())}
		o.CredentialsFiles = []string{cmp.Or(e.Variables.SharedCredentialsFile, config.DefaultSharedCredentialsFilename())}
	})
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](e.err); ok && missing.Profile == e.profileName() {
		if e.err = nil; e.Variables.SharedConfigProfile != "" {
			e.err = errors.New("no shared AWS file has it; mend AWS_PROFILE")
		}
	}
	return e
}

func (e *Environment) profileName() string {
	return cmp.Or(e.Variables.SharedConfigProfile, config.DefaultSharedConfigProfile)
}

// source names the first link of the chain that is configured. The instance's role
// is offered to AWS alone, unless it is asked for.
func (e *Environment) source(onAWS bool) (name string, inProfile bool) {
	v, p := e.Variables, e.Profile
	asked := v.EC2IMDSClientEnableState == imds.ClientEnabled || cmp.Or(v.EC2IMDSEndpoint, p.EC2IMDSEndpoint) != ""
	switch {
	case e.err != nil || cmp.Or(p.Credentials.AccessKeyID, p.RoleARN, p.CredentialProcess, p.SSORoleName, p.LoginSession) != "":
		return fmt.Sprintf("the AWS profile %q", e.profileName()), true
	case v.WebIdentityTokenFilePath != "":
		return "the web identity", false
	case v.ContainerCredentialsRelativePath+v.ContainerCredentialsEndpoint != "":
		return "the container's role", false
	case (onAWS || asked) && !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return "the instance's role", false
	}
	return "", false
}

// Provider returns the credentials of the environment, which may be nil. It asks no server.
func (e *Environment) Provider(region string, onAWS bool, trust *tls.Config) (*Provider, error) {
	name, inProfile := "", false
	if e != nil {
		name, inProfile = e.source(onAWS)
	}
	if name == "" {
		return nil, fmt.Errorf("%w; %s", ErrNone, Advice)
	}
	if e.err != nil {
		return nil, fmt.Errorf("%w from %s: %w", ErrNone, name, e.err)
	}
	options := []func(*config.LoadOptions) error{
		config.WithRegion(cmp.Or(region, "us-east-1")), config.WithHTTPClient(client(trust)),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			if c, ok := o.Client.(*sts.Client); ok {
				o.Client = sts.New(c.Options(), e.atEndpoint)
			}
		}),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			if c, ok := o.Client.(*sts.Client); ok {
				o.Client = sts.New(c.Options(), e.atEndpoint)
			}
		}),
	}
	if inProfile {
		options = append(options, config.WithSharedConfigProfile(e.profileName())) // else a web identity would come first
	}
	return &Provider{Name: name, fetch: func(ctx context.Context) (aws.Credentials, error) {
		if now, _ := Read().source(onAWS); now != name {
			return aws.Credentials{}, errors.New("it is no longer the one that is configured")
		}
		loaded, err := config.LoadDefaultConfig(ctx, options...)
		if err != nil {
			return aws.Credentials{}, err
		}
		return loaded.Credentials.Retrieve(ctx)
	}}, nil
}

// atEndpoint points STS at the endpoint for all services, as that of a MinIO is. The
// SDK makes its STS clients before it has read that one.
func (e *Environment) atEndpoint(o *sts.Options) {
	if all := cmp.Or(e.Variables.BaseEndpoint, e.Profile.BaseEndpoint); all != "" && o.BaseEndpoint == nil {
		o.BaseEndpoint = &all
	}
}

func client(trust *tls.Config) *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTimeout(roleTimeout).WithTransportOptions(func(t *http.Transport) {
		t.DisableKeepAlives, t.TLSClientConfig = true, trust.Clone()
		if trust.RootCAs != nil {
			t.TLSClientConfig.RootCAs = trust.RootCAs.Clone() // the SDK adds to it
		}
		t.Proxy = func(r *http.Request) (*url.URL, error) {
			host := r.URL.Hostname()
			if address, _ := netip.ParseAddr(host); address.IsLinkLocalUnicast() || strings.HasPrefix(host, "fd00:ec2:") {
				return nil, nil // a proxy would answer with its own machine's role
			}
			return http.ProxyFromEnvironment(r)
		}
	})
}

// Static returns keys that never change.
func Static(id, secret, token string) *Provider {
	return &Provider{Name: "the access key", fetch: func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: id, SecretAccessKey: secret, SessionToken: token}, nil
	}}
}

// Provider is a credentials.Provider that remembers the secrets that it gave out.
type Provider struct {
	credentials.Expiry
	// Name says where the credentials come from.
	Name  string
	fetch func(context.Context) (aws.Credentials, error)
	last  atomic.Pointer[aws.Credentials]
}

// Retrieve implements credentials.Provider.
func (p *Provider) Retrieve() (credentials.Value, error) { return p.RetrieveWithCredContext(nil) }

// RetrieveWithCredContext implements credentials.Provider.
func (p *Provider) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	ctx := context.Background()
	if cc != nil && cc.Context != nil {
		ctx = cc.Context
	}
	got, err := p.fetch(ctx)
	if err != nil {
		said, _, quoted := strings.Cut(p.Redact(err.Error()), "parse failed of process output")
		if quoted {
			said += "its output is not the JSON that is expected" // and may hold a secret
		}
		return credentials.Value{}, fmt.Errorf("%w from %s: %s; %s", ErrNone, p.Name, said, Advice)
	}
	keep := rereadAfter
	if left := time.Until(got.Expires); got.CanExpire {
		keep = left - min(renewBefore, left/4)
	}
	p.SetExpiration(time.Now().Add(keep), 0)
	p.last.Store(&got)
	return credentials.Value{
		AccessKeyID: got.AccessKeyID, SecretAccessKey: got.SecretAccessKey, SessionToken: got.SessionToken, SignerType: credentials.SignatureV4,
	}, nil
}

// Redact takes secrets out of text from a server, since some echo the request.
func (p *Provider) Redact(text string) string {
	if last := p.last.Load(); last != nil {
		for _, secret := range []string{last.SecretAccessKey, last.SessionToken} {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, "[redacted]")
			}
		}
	}
	return text
}
