// Package catalogtest is an Iceberg REST catalog in memory, on loopback, whose commits
// are atomic. It shares no code with Millrace's client, and refuses what it does not know.
package catalogtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
)

// What the catalog takes, once RequireToken has been called.
const (
	Token      = "dummy-token"
	Credential = "dummy-client:dummy-secret"
	// Warehouse is the one that it has, which a client need not name.
	Warehouse = "lake"
)

// filesKept is the number of the latest metadata files, of all its tables together, that it has.
const filesKept = 100

type (
	object = map[string]any
	list   = []any
)

// Catalog is a running catalog.
type Catalog struct {
	URL string
	// Down makes it answer 503, and RequireToken 401 to a request without Token.
	Down, RequireToken atomic.Bool
	// Astray makes it answer 404, as a proxy does that has lost the route to it.
	Astray atomic.Bool

	mu         sync.Mutex
	namespaces map[string]bool
	tables     map[string]string // the metadata file of each
	files      map[string][]byte
	order      []string // of the files, oldest first
	written    int
}

// Start runs a catalog until the test ends.
func Start(t testing.TB) *Catalog {
	c := &Catalog{namespaces: map[string]bool{}, tables: map[string]string{}, files: map[string][]byte{}}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request, object) (int, object){
		"GET /v1/config": config, "POST /v1/p/namespaces": c.createNamespace, "POST /v1/p/namespaces/{ns}/register": c.register,
		"POST /v1/p/namespaces/{ns}/tables": c.create, "GET /v1/p/namespaces/{ns}/tables/{name}": c.load,
		"POST /v1/p/namespaces/{ns}/tables/{name}": c.commit, "DELETE /v1/p/namespaces/{ns}/tables/{name}": c.drop,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			status, reply := c.serve(r, handle)
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(reply) // the client may have gone
		})
	}
	mux.HandleFunc("POST /v1/oauth/tokens", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if given := r.FormValue("client_id") + ":" + r.FormValue("client_secret"); given != Credential {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, given)
			return
		}
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, Token)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

func refuse(status int, message string) (int, object) {
	return status, object{"error": object{"message": message, "type": http.StatusText(status), "code": status}}
}

func lack(what string) (int, object) {
	return http.StatusNotFound, object{"error": object{"message": "no such " + strings.ToLower(what), "type": "NoSuch" + what + "Exception", "code": http.StatusNotFound}}
}

func decode(data []byte) (o object) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	_ = d.Decode(&o) // a request may have no body
	return o
}

func (c *Catalog) serve(r *http.Request, handle func(*http.Request, object) (int, object)) (int, object) {
	body, err := io.ReadAll(r.Body)
	switch given := r.Header.Get("Authorization"); {
	case err != nil || c.Down.Load():
		return refuse(http.StatusServiceUnavailable, "down for maintenance")
	case c.Astray.Load():
		return refuse(http.StatusNotFound, "no route")
	case c.RequireToken.Load() && given != "Bearer "+Token:
		return refuse(http.StatusUnauthorized, "no such token: "+given)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return handle(r, decode(body))
}

func config(r *http.Request, _ object) (int, object) {
	if warehouse := r.URL.Query().Get("warehouse"); warehouse != "" && warehouse != Warehouse {
		return lack("Warehouse")
	}
	return http.StatusOK, object{"defaults": object{}, "overrides": object{"prefix": "p"}}
}

func (c *Catalog) createNamespace(_ *http.Request, body object) (int, object) {
	var levels []string
	for _, level := range body["namespace"].(list) {
		levels = append(levels, level.(string))
	}
	name := strings.Join(levels, "\x1f")
	if c.namespaces[name] {
		return refuse(http.StatusConflict, "the namespace exists")
	}
	c.namespaces[name] = true
	return http.StatusOK, body
}

func (c *Catalog) reply(name string) (int, object) {
	file, ok := c.tables[name]
	if !ok {
		return lack("Table")
	}
	return http.StatusOK, object{"metadata-location": file, "metadata": json.RawMessage(c.files[file]), "config": object{}}
}

func (c *Catalog) store(name string, m object) (int, object) {
	c.written++
	file := fmt.Sprintf("%s/metadata/%05d.metadata.json", m["location"], c.written)
	m["last-updated-ms"] = time.Now().UnixMilli()
	if c.order = append(c.order, file); len(c.order) > filesKept {
		delete(c.files, c.order[0])
		c.order = c.order[1:]
	}
	c.files[file], _ = json.Marshal(m) // it came from JSON
	c.tables[name] = file
	return c.reply(name)
}

func nameOf(r *http.Request) string { return r.PathValue("ns") + "." + r.PathValue("name") }

func (c *Catalog) load(r *http.Request, _ object) (int, object) { return c.reply(nameOf(r)) }

func (c *Catalog) drop(r *http.Request, _ object) (int, object) {
	status, reply := c.reply(nameOf(r))
	if delete(c.tables, nameOf(r)); status == http.StatusOK {
		return http.StatusNoContent, nil
	}
	return status, reply
}

func (c *Catalog) register(r *http.Request, body object) (int, object) {
	name, file := nameOf(r)+body["name"].(string), body["metadata-location"].(string)
	if c.files[file] == nil || c.tables[name] != "" {
		return refuse(http.StatusConflict, "no such file, or the table exists")
	}
	c.tables[name] = file
	return c.reply(name)
}

func number(v any) (n int64) {
	_, _ = fmt.Sscan(fmt.Sprint(v), &n) // what is absent is 0
	return n
}

// renumber gives fields new IDs, as catalogs do: a level first, then what is below each.
func renumber(kind any, last *int64) {
	o, _ := kind.(object)
	fields, _ := o["fields"].(list)
	for _, f := range fields {
		*last++
		f.(object)["id"] = *last
	}
	for _, id := range []string{"element-id", "key-id", "value-id"} {
		if o[id] != nil {
			*last++
			o[id] = *last
		}
	}
	for _, f := range fields {
		renumber(f.(object)["type"], last)
	}
	for _, below := range []string{"element", "key", "value"} {
		if o[below] != nil {
			renumber(o[below], last)
		}
	}
}

func (c *Catalog) create(r *http.Request, body object) (int, object) {
	name := nameOf(r) + body["name"].(string)
	switch {
	case !c.namespaces[r.PathValue("ns")]:
		return lack("Namespace")
	case c.tables[name] != "":
		return refuse(http.StatusConflict, "the table exists")
	}
	var lastColumn int64
	renumber(body["schema"], &lastColumn)
	delete(body["properties"].(object), "format-version")
	return c.store(name, object{
		"format-version": 2, "table-uuid": uuid.NewString(), "location": body["location"], "last-sequence-number": 0, "last-column-id": lastColumn,
		"current-schema-id": 0, "schemas": list{body["schema"]}, "default-spec-id": 0, "partition-specs": list{body["partition-spec"]},
		"last-partition-id": 999 + len(body["partition-spec"].(object)["fields"].(list)), "properties": body["properties"], "current-snapshot-id": -1,
		"default-sort-order-id": 0, "sort-orders": list{object{"order-id": 0, "fields": list{}}}, "refs": object{}, "snapshots": list{}, "snapshot-log": list{},
	})
}

func (c *Catalog) commit(r *http.Request, body object) (int, object) {
	if status, reply := c.reply(nameOf(r)); status != http.StatusOK {
		return status, reply
	}
	m := decode(c.files[c.tables[nameOf(r)]])
	for _, requirement := range body["requirements"].(list) {
		if !holds(m, requirement.(object)) {
			return refuse(http.StatusConflict, fmt.Sprint("requirement failed: ", requirement))
		}
	}
	for _, update := range body["updates"].(list) {
		if !apply(m, update.(object)) {
			return refuse(http.StatusBadRequest, fmt.Sprint("invalid update: ", update))
		}
	}
	return c.store(nameOf(r), m)
}

func holds(m, r object) bool {
	switch kind := strings.TrimPrefix(r["type"].(string), "assert-"); kind {
	case "table-uuid":
		return r["uuid"] == m[kind]
	case "ref-snapshot-id":
		ref, _ := m["refs"].(object)[r["ref"].(string)].(object)
		return ref["snapshot-id"] == r["snapshot-id"]
	case "last-assigned-field-id":
		return r[kind] == m["last-column-id"]
	default:
		return r[kind] != nil && r[kind] == m[kind]
	}
}

func apply(m, u object) bool {
	push := func(field string, v any) { m[field] = append(m[field].(list), v) }
	choose := func(field, among, id string) {
		if all := m[among].(list); number(u[id]) == -1 {
			u[id] = all[len(all)-1].(object)[id]
		}
		m[field] = u[id]
	}
	switch u["action"] {
	case "add-schema":
		push("schemas", u["schema"])
		m["last-column-id"] = max(number(m["last-column-id"]), number(u["last-column-id"]))
	case "set-current-schema":
		choose("current-schema-id", "schemas", "schema-id")
	case "add-spec":
		push("partition-specs", u["spec"])
		for _, f := range u["spec"].(object)["fields"].(list) {
			m["last-partition-id"] = max(number(m["last-partition-id"]), number(f.(object)["field-id"]))
		}
	case "set-default-spec":
		choose("default-spec-id", "partition-specs", "spec-id")
	case "add-snapshot":
		sequence := u["snapshot"].(object)["sequence-number"]
		if number(sequence) <= number(m["last-sequence-number"]) {
			return false
		}
		push("snapshots", u["snapshot"])
		m["last-sequence-number"] = sequence
	case "set-snapshot-ref":
		ref := maps.Clone(u)
		delete(ref, "action")
		delete(ref, "ref-name")
		m["refs"].(object)[u["ref-name"].(string)] = ref
		if u["ref-name"] == "main" {
			m["current-snapshot-id"] = u["snapshot-id"]
			push("snapshot-log", object{"snapshot-id": u["snapshot-id"], "timestamp-ms": time.Now().UnixMilli()})
		}
	case "remove-snapshots":
		for _, field := range []string{"snapshots", "snapshot-log"} {
			m[field] = slices.DeleteFunc(m[field].(list), func(s any) bool { return slices.Contains(u["snapshot-ids"].(list), s.(object)["snapshot-id"]) })
		}
		for _, s := range m["snapshots"].(list) { // as PyIceberg's catalogs do
			if slices.Contains(u["snapshot-ids"].(list), s.(object)["parent-snapshot-id"]) {
				delete(s.(object), "parent-snapshot-id")
			}
		}
	case "remove-properties":
		maps.DeleteFunc(m["properties"].(object), func(name string, _ any) bool { return slices.Contains(u["removals"].(list), any(name)) })
	case "set-properties":
		maps.Copy(m["properties"].(object), u["updates"].(object))
	default:
		return false
	}
	return true
}
