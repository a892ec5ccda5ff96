package s3

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// setEnv replaces every AWS variable, and gives the test a home with these shared files.
func setEnv(t *testing.T, variables, config, keys string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	for name, text := range map[string]string{"AWS_CONFIG_FILE": config, "AWS_SHARED_CREDENTIALS_FILE": keys} {
		path := filepath.Join(home, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv(name, path)
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

const profileKeys = "[default]\naws_access_key_id = profile-key\naws_secret_access_key = dummy\n"

// The choice is looked at and never used: no test asks a metadata address for anything.
func TestTheChainsOrder(t *testing.T) {
	const roles = "AWS_WEB_IDENTITY_TOKEN_FILE=token AWS_CONTAINER_CREDENTIALS_FULL_URI=unused"
	for _, c := range []struct {
		variables, config, keys string
		want                    source
	}{
		{"AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b " + roles, "", profileKeys, fromKeys},
		{roles, "", profileKeys, fromProfile},
		{roles, "", "", fromWebIdentity},
		{"AWS_CONTAINER_CREDENTIALS_FULL_URI=unused", "", "", fromContainer},
		{"", "[default]\nregion = eu-west-3", "", fromMetadata},
		{"AWS_EC2_METADATA_DISABLED=true", "", "", fromNowhere},
		{"AWS_EC2_METADATA_DISABLED=TRUE", "", "", fromNowhere},
		{"AWS_ENDPOINT_URL=unused", "", "", fromNowhere},
		{"AWS_ENDPOINT_URL_S3=unused", "", "", fromNowhere},
		{"", "[default]\nendpoint_url = unused", "", fromNowhere},
		{"AWS_PROFILE=misspelt", "", profileKeys, fromProfile},
	} {
		setEnv(t, c.variables, c.config, c.keys)
		if got := FromEnv().source(); got != c.want {
			t.Errorf("%+v: got source %d", c, got)
		}
	}
	setEnv(t, "", "", profileKeys)
	if got := (Config{}).source(); got != fromNowhere {
		t.Errorf("a Config written by hand has source %d", got)
	}
}

func TestRequestsAreSignedWithTheChainsCredentials(t *testing.T) {
	signed := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const expiry = "2999-01-01T00:00:00Z"
		switch {
		case r.URL.Path == "/role":
			fmt.Fprintf(w, `{"AccessKeyId":"container-key","SecretAccessKey":"dummy","Expiration":%q}`, expiry)
		case r.Method == http.MethodPost:
			fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>web-key</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey><Expiration>%s</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, expiry)
		default:
			signed <- r.Header.Get("Authorization")
		}
	}))
	defer server.Close()
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("dummy"), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, c := range map[string]struct{ variables, keys string }{
		"env-key":       {"AWS_ACCESS_KEY_ID=env-key AWS_SECRET_ACCESS_KEY=dummy", profileKeys},
		"profile-key":   {"", profileKeys},
		"web-key":       {"AWS_ROLE_ARN=dummy AWS_WEB_IDENTITY_TOKEN_FILE=" + token, ""},
		"container-key": {"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + server.URL + "/role", ""},
	} {
		setEnv(t, "AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL="+server.URL+" "+c.variables, "[default]\nregion = eu-west-3", c.keys)
		s, err := Open("lake", "", FromEnv())
		if err == nil {
			err = s.Create(t.Context(), "a", nil)
		}
		if err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		if got := <-signed; !strings.Contains(got, "Credential="+want+"/") || !strings.Contains(got, "/eu-west-3/") {
			t.Errorf("want %s in eu-west-3, got %s", want, got)
		}
	}
}

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for _, c := range []struct {
		want, variables, keys string
		change                func(*Config)
	}{
		{want: "no S3 credentials; set AWS_ACCESS_KEY_ID"},
		{want: "only half", variables: "AWS_SECRET_ACCESS_KEY=hunter2"},
		{want: "mend AWS_PROFILE", variables: "AWS_PROFILE=misspelt"},
		{want: "not a valid INI file", keys: "[default]\nhunter2\n"},
		{want: "assumes a role", keys: profileKeys + "role_arn = dummy"},
		{want: "holds credentials", variables: "AWS_ENDPOINT_URL=http://ann:hunter2@127.0.0.1"},
		{want: "not a URL", variables: "AWS_ENDPOINT_URL=localhost:9000"},
		{want: "has a path", variables: "AWS_ENDPOINT_URL=http://127.0.0.1/lake?token=hunter2"},
		{want: "no PEM certificate", variables: "AWS_CA_BUNDLE=" + os.DevNull},
		{want: "unknown server-side encryption", change: func(c *Config) { c.Encryption = "rot13" }},
		{want: "needs the server-side encryption", change: func(c *Config) { c.KMSKeyID = "key" }},
		{want: "copy limit", change: func(c *Config) { c.CopyLimit = 1 }},
		{want: "positive", change: func(c *Config) { c.Parallel = -1 }},
		{want: "choose one", change: func(c *Config) { c.PathStyle, c.VirtualHost = true, true }},
	} {
		setEnv(t, "AWS_EC2_METADATA_DISABLED=true "+c.variables, "", c.keys)
		config := FromEnv()
		if c.change != nil {
			c.change(&config)
		}
		if _, err := Open("lake", "", config); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no secret", err, c.want)
		}
	}
}

func TestWhichEndpointsNeedNoPayloadSignature(t *testing.T) {
	for endpoint, want := range map[url.URL]bool{
		{Scheme: "https", Host: "minio.example"}:    true,
		{Scheme: "http", Host: "127.0.0.1:9000"}:    true,
		{Scheme: "http", Host: "[::1]:9000"}:        true,
		{Scheme: "http", Host: "minio.example"}:     false,
		{Scheme: "http", Host: "localhost.example"}: false,
	} {
		if tamperProof(&endpoint) != want {
			t.Errorf("%s: want %t", &endpoint, want)
		}
	}
}

func TestAProfileIsNotReadForEveryRequest(t *testing.T) {
	setEnv(t, "AWS_EC2_METADATA_DISABLED=true", "", profileKeys)
	p, err := FromEnv().provider(nil)
	if err == nil {
		_, err = p.RetrieveWithCredContext(nil)
	}
	if err != nil || p.IsExpired() {
		t.Fatalf("the keys expired at once (%v)", err)
	}
	p.keepUntil.Store(new(time.Now().Add(-time.Second)))
	if !p.IsExpired() {
		t.Error("rotated keys would never be read")
	}
}
