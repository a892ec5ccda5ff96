package s3

import (
	"crypto/sha1"
	"errors"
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

// TestMain gives the tests a proxy that refuses everything, so that a request which
// misses its mock does not leave this machine.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	for name, value := range map[string]string{"HTTP_PROXY": proxy.URL, "HTTPS_PROXY": proxy.URL, "NO_PROXY": "localhost"} {
		_ = os.Setenv(name, value) // the names are valid
	}
	m.Run()
}

// setEnv replaces every AWS variable, and gives the test a home with these shared files.
func setEnv(t *testing.T, variables, config, keys string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	home := t.TempDir()
	t.Setenv("HOME", home)
	for name, text := range map[string]string{"AWS_CONFIG_FILE": config, "AWS_SHARED_CREDENTIALS_FILE": keys} {
		t.Setenv(name, writeFile(t, filepath.Join(home, name), text))
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

const profileKeys = "[default]\naws_access_key_id = profile-key\naws_secret_access_key = dummy\n"

// roleServer stands for STS, single sign-on, a container's agent, the metadata service
// and S3. It sends the Authorization header of each request to S3.
func roleServer(t *testing.T) (url string, signed <-chan string) {
	const expiry = "2999-01-01T00:00:00Z"
	headers := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/latest/api/token":
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
			fmt.Fprint(w, "dummy")
		case strings.HasSuffix(path, "/security-credentials/"):
			fmt.Fprint(w, "instance")
		case path == "/container" || strings.HasSuffix(path, "/instance"):
			fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":"%s-key","SecretAccessKey":"dummy","Token":"t","Expiration":%q}`, filepath.Base(path), expiry)
		case path == "/federation/credentials":
			fmt.Fprint(w, `{"roleCredentials":{"accessKeyId":"sso-key","secretAccessKey":"dummy","sessionToken":"t","expiration":32472144000000}}`)
		case r.Method == http.MethodPost:
			fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%[1]s-key</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey>
				<SessionToken>t</SessionToken><Expiration>%[2]s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, r.FormValue("Action"), expiry)
		default:
			headers <- r.Header.Get("Authorization")
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, headers
}

func writeFile(t *testing.T, path, text string) string {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRequestsAreSignedByTheFirstSourceThatIsConfigured(t *testing.T) {
	server, signed := roleServer(t)
	container := " AWS_CONTAINER_CREDENTIALS_FULL_URI=" + server + "/container"
	roles := container + " AWS_ROLE_ARN=dummy AWS_WEB_IDENTITY_TOKEN_FILE=" + writeFile(t, filepath.Join(t.TempDir(), "token"), "dummy")
	process := writeFile(t, filepath.Join(t.TempDir(), "my keys.json"), `{"Version":1,"AccessKeyId":"process-key","SecretAccessKey":"dummy"}`)
	for want, c := range map[string]struct{ variables, config, keys string }{
		"env":                       {"AWS_PROFILE=misspelt AWS_ACCESS_KEY_ID=env-key AWS_SECRET_ACCESS_KEY=dummy AWS_REGION=eu-west-3" + roles, "", profileKeys},
		"profile":                   {roles, "", profileKeys},
		"AssumeRole":                {"AWS_PROFILE=admin", "[profile admin]\nregion = eu-west-3\nrole_arn = dummy\nsource_profile = default", profileKeys},
		"process":                   {roles, fmt.Sprintf("credential_process = cat %q", process), ""},
		"sso":                       {roles + " AWS_ENDPOINT_URL_SSO=" + server, "sso_session = work\nsso_account_id = 1\nsso_role_name = r\n[sso-session work]\nsso_region = eu-west-1\nsso_start_url = " + server, ""},
		"AssumeRoleWithWebIdentity": {roles, "", ""},
		"container":                 {container, "", ""},
		"instance":                  {"AWS_EC2_METADATA_DISABLED= AWS_EC2_METADATA_SERVICE_ENDPOINT=" + server, "", ""},
	} {
		setEnv(t, "AWS_ENDPOINT_URL="+server+" "+c.variables, "[default]\nregion = eu-west-3\n"+c.config, c.keys)
		writeFile(t, fmt.Sprintf("%s/.aws/sso/cache/%x.json", os.Getenv("HOME"), sha1.Sum([]byte("work"))), `{"accessToken":"dummy","expiresAt":"2999-01-01T00:00:00Z"}`)
		s, err := Open("lake", "", FromEnv())
		if err == nil {
			err = s.Create(t.Context(), "a", nil)
		}
		if err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		if got := <-signed; !strings.Contains(got, "Credential="+want+"-key/") || !strings.Contains(got, "/eu-west-3/") {
			t.Errorf("want %s in eu-west-3, got %s", want, got)
		}
	}
}

// Open sends no request, so the choice is looked at and never used.
func TestTheInstancesRoleIsOfferedToAWSAlone(t *testing.T) {
	for variables, want := range map[string]bool{
		"": true,
		"AWS_ENDPOINT_URL=https://s3-fips.us-east-2.amazonaws.com":                   true,
		"AWS_ENDPOINT_URL_S3=https://bucket.vpce-1a.s3.eu-west-3.vpce.amazonaws.com": true,
		"AWS_ENDPOINT_URL=http://127.0.0.1:1 AWS_EC2_METADATA_DISABLED=false":        true,
		"AWS_ENDPOINT_URL=http://127.0.0.1:1":                                        false,
		"AWS_EC2_METADATA_DISABLED=TRUE":                                             false,
	} {
		setEnv(t, "AWS_EC2_METADATA_DISABLED= "+variables, "", "")
		if s, err := Open("lake", "", FromEnv()); (err == nil && s.provider.Name == "the instance's role") != want {
			t.Errorf("%q: got %v, want the role: %t", variables, err, want)
		}
	}
	setEnv(t, "", "", profileKeys)
	if _, err := Open("lake", "", Config{}); err == nil {
		t.Error("a Config written by hand took credentials from the environment")
	}
}

// Presigning builds a request's URL and sends nothing.
func TestHostsAreNotRewritten(t *testing.T) {
	for variables, want := range map[string]string{
		"AWS_REGION=eu-west-3":  "s3.dualstack.eu-west-3.amazonaws.com",
		"AWS_REGION=xx-new-9":   "s3.dualstack.xx-new-9.amazonaws.com",
		"AWS_REGION=cn-north-1": "s3.dualstack.cn-north-1.amazonaws.com.cn",
		"AWS_REGION=eu-west-3 AWS_USE_DUALSTACK_ENDPOINT=false":    "s3.eu-west-3.amazonaws.com",
		"AWS_REGION=us-gov-west-1 AWS_USE_FIPS_ENDPOINT=true":      "s3-fips.dualstack.us-gov-west-1.amazonaws.com",
		"AWS_ENDPOINT_URL=https://s3.eu-west-3.amazonaws.com":      "s3.eu-west-3.amazonaws.com",
		"AWS_ENDPOINT_URL=https://s3.xx-new-9.amazonaws.com":       "s3.xx-new-9.amazonaws.com",
		"AWS_ENDPOINT_URL=https://s3-fips.us-east-2.amazonaws.com": "s3-fips.us-east-2.amazonaws.com",
	} {
		setEnv(t, variables, "", profileKeys)
		s, err := Open("lake", "", FromEnv())
		if err != nil {
			t.Fatal(err)
		}
		if got, err := s.client.PresignedGetObject(t.Context(), "lake", "a", time.Minute, nil); err != nil || got.Host != "lake."+want {
			t.Errorf("%s: got %v (%v), want %s", variables, got, err, want)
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
		{want: `profile "default"`, keys: "[default]\naws_secret_access_key = hunter2\n"},
		{want: "absent", keys: "[default]\nrole_arn = dummy\nsource_profile = absent"},
		{want: "not the JSON", keys: "[default]\ncredential_process = echo hunter2"},
		{want: "set AWS_REGION", variables: "AWS_USE_FIPS_ENDPOINT=true"},
		{want: "holds credentials", variables: "AWS_ENDPOINT_URL=http://ann:hunter2@127.0.0.1"},
		{want: "not a URL", variables: "AWS_ENDPOINT_URL=localhost:9000"},
		{want: "has a path", variables: "AWS_ENDPOINT_URL=http://127.0.0.1/lake?token=hunter2"},
		{want: "no PEM certificate", variables: "AWS_CA_BUNDLE=" + os.DevNull},
		{want: "unknown server-side encryption", change: func(c *Config) { c.Encryption = "rot13" }},
		{want: "needs the server-side encryption", change: func(c *Config) { c.KMSKeyID = "key" }},
		{want: "choose one", change: func(c *Config) { c.PathStyle, c.VirtualHost = true, true }},
	} {
		setEnv(t, c.variables, "", c.keys)
		config := FromEnv()
		if c.change != nil {
			c.change(&config)
		}
		s, err := Open("lake", "", config)
		if err == nil {
			_, err = s.provider.Retrieve()
		}
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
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

func TestRotatedKeysAreFoundButNoOtherIdentity(t *testing.T) {
	server, _ := roleServer(t)
	setEnv(t, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+server+"/container", "", profileKeys)
	s, err := Open("lake", "", FromEnv())
	if err == nil {
		_, err = s.provider.Retrieve()
	}
	if err != nil || s.provider.IsExpired() {
		t.Fatalf("the keys expired at once (%v)", err)
	}
	s.provider.CurrentTime = func() time.Time { return time.Now().Add(2 * time.Minute) }
	writeFile(t, os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), strings.ReplaceAll(profileKeys, "profile-key", "rotated"))
	if got, err := s.provider.Retrieve(); !s.provider.IsExpired() || got.AccessKeyID != "rotated" {
		t.Errorf("rotated keys are not read: got %q (%v)", got.AccessKeyID, err)
	}
	writeFile(t, os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), "[default]\n")
	if got, err := s.provider.Retrieve(); err == nil {
		t.Errorf("an emptied profile gave way to %q", got.AccessKeyID)
	}
}
