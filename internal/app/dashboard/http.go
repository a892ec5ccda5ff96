package dashboard

import (
	"bytes"
	"embed"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

//go:embed page
var page embed.FS

//go:embed page/index.html
var index string

// policy lets the page run its own script and style, and ask its own origin.
// Trusted types make any write of a string as HTML throw.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler adds the page to mux, and guards all of mux as befits a server that
// listens on address.
func (d *Dashboard) Handler(mux *http.ServeMux, address string) http.Handler {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		// The first view comes with the page. JSON escapes <, so it cannot close its element.
		before, after, _ := strings.Cut(index, "{{view}}")
		d.serveView(w, r, "text/html; charset=utf-8", before, after)
	})
	mux.HandleFunc("GET /view.json", func(w http.ResponseWriter, r *http.Request) {
		d.serveView(w, r, "application/json", "", "")
	})
	if d.lookUps {
		mux.HandleFunc("GET /state.json", d.serveLookUp)
	}
	for name, contentType := range map[string]string{
		"style.css": "text/css", "icon.svg": "image/svg+xml",
		"dom.js": "text/javascript", "charts.js": "text/javascript", "app.js": "text/javascript",
		"parts.js": "text/javascript", "overview.js": "text/javascript", "pipeline.js": "text/javascript", "lookup.js": "text/javascript",
	} {
		mux.HandleFunc("GET /"+name, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", contentType+"; charset=utf-8")
			http.ServeFileFS(w, r, page, "page/"+name)
		})
	}
	local := isLoopback(address)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		// Any site can point a name of its own at 127.0.0.1, and so read this one.
		if local && !isLoopback(r.Host) {
			http.Error(w, "this dashboard listens on loopback, and answers only as localhost or a loopback address", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (d *Dashboard) serveView(w http.ResponseWriter, r *http.Request, contentType, before, after string) {
	body := bytes.NewBufferString(before)
	if err := json.NewEncoder(body).Encode(d.view(r.Context(), r.URL.Query().Get("pipeline"))); err != nil {
		http.Error(w, "encoding the view: "+err.Error(), http.StatusInternalServerError)
		return
	}
	body.WriteString(after)
	w.Header().Set("Content-Type", contentType)
	_, _ = body.WriteTo(w) // fails only if the browser has gone
}

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
