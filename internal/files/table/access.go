package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// catalogTimeout bounds one request to a catalog.
const catalogTimeout = time.Minute

// ErrNotAllowed means that a process may not use a catalog.
var ErrNotAllowed = errors.New("the catalog is not allowed")

// Access is how a process reaches catalogs. None of it belongs in a spec. The zero
// value reaches any, with no credentials.
type Access struct {
	// Restricted allows only the catalogs in Allow.
	Restricted bool
	Allow      []string

	secrets *secrets // a pointer, so that printing an Access does not show them
}

type secrets struct{ token, credential, tokenURL, scope string }

// AccessFromEnv reads the credentials from the variables.
func AccessFromEnv() Access {
	return Access{secrets: &secrets{
		token: os.Getenv("MILLRACE_CATALOG_TOKEN"), credential: os.Getenv("MILLRACE_CATALOG_CREDENTIAL"),
		tokenURL: os.Getenv("MILLRACE_CATALOG_OAUTH_URL"), scope: os.Getenv("MILLRACE_CATALOG_SCOPE"),
	}}
}

func (a Access) admit(catalog string) error {
	if a.Restricted && !slices.ContainsFunc(a.Allow, func(url string) bool { return strings.TrimSuffix(url, "/") == catalog }) {
		return fmt.Errorf("%w: %s; give it to the service's --allow-catalog", ErrNotAllowed, catalog)
	}
	return nil
}

// newClient follows no redirect, which would take the credentials elsewhere.
func newClient() *http.Client {
	return &http.Client{Timeout: catalogTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// bearer holds the token for one catalog.
type bearer struct {
	secrets
	current *oauth2.Token
}

// get returns the token, which is empty if there are no credentials.
func (b *bearer) get(ctx context.Context, client *http.Client, catalog string) (string, error) {
	if b.token != "" || b.credential == "" {
		return b.token, nil
	}
	if !b.current.Valid() {
		id, secret, both := strings.Cut(b.credential, ":")
		if !both {
			return "", errors.New("MILLRACE_CATALOG_CREDENTIAL is not CLIENT_ID:SECRET")
		}
		config := clientcredentials.Config{
			ClientID: id, ClientSecret: secret, AuthStyle: oauth2.AuthStyleInParams,
			TokenURL: cmp.Or(b.tokenURL, catalog+"/v1/oauth/tokens"), Scopes: strings.Fields(cmp.Or(b.scope, "catalog")),
		}
		token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text quotes the reply, which may quote the request
			return "", fmt.Errorf("%s refuses MILLRACE_CATALOG_CREDENTIAL: %s %s", config.TokenURL, refusal.Response.Status, b.redact(refusal.ErrorCode))
		} else if err != nil {
			return "", err
		}
		b.current = token
	}
	return b.current.AccessToken, nil
}

// redact takes secrets out of a server's text.
func (b *bearer) redact(text string) string {
	_, secret, _ := strings.Cut(b.credential, ":")
	hidden := []string{b.token, secret}
	if b.current != nil {
		hidden = append(hidden, b.current.AccessToken)
	}
	for _, secret := range hidden {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}
