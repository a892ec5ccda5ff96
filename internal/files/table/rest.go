package table

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/apache/iceberg-go"
)

// maxReply is the most that is read of a catalog's answer.
const maxReply = 256 << 20

// rest is a table in a catalog that speaks Iceberg's REST protocol. It makes one call at a time.
type rest struct {
	url, warehouse string
	namespace      []string
	name           string
	client         *http.Client
	bearer         bearer
	root           string // of its routes, once it has been asked
}

func newREST(where Where, access Access) (*rest, error) {
	names := strings.Split(where.Name, ".")
	r := &rest{url: strings.TrimSuffix(where.Catalog, "/"), warehouse: where.Warehouse, namespace: names[:len(names)-1], name: names[len(names)-1], client: newClient()}
	if access.secrets != nil {
		r.bearer.secrets = *access.secrets
	}
	return r, access.admit(r.url)
}

// refusal is an answer that is not a success.
type refusal struct {
	status int
	kind   string // the type in Iceberg's model of an error
	text   string
}

func (r *refusal) Error() string { return r.text }

func answered(err error, status int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status == status
}

// missingKind matches the types that catalogs give a missing table or namespace, such as NoSuchTableException.
var missingKind = regexp.MustCompile(`(?i)table|tabular|namespace`)

// missing reports whether the catalog itself says that the table is not there. A 404
// may as well be a proxy's, or be about a route or a warehouse.
func missing(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status == http.StatusNotFound && missingKind.MatchString(r.kind)
}

// send makes one request, once: only a reading of the table may decide what follows a failure.
func (r *rest) send(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	token, err := r.bearer.get(ctx, r.client, r.url)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the catalog: %w", err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return reply, err
	}
	var said struct {
		Error struct{ Message, Type string }
	}
	_ = json.Unmarshal(reply, &said) // a proxy's page has no message
	text := fmt.Sprintf("the catalog %s answered %s: %.300s", r.url, response.Status, r.bearer.redact(cmp.Or(said.Error.Message, said.Error.Type, "it gave no reason, so that may be a proxy's answer")))
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		r.bearer.current, text = nil, text+"; check MILLRACE_CATALOG_TOKEN or MILLRACE_CATALOG_CREDENTIAL, and their rights"
	}
	return nil, &refusal{response.StatusCode, said.Error.Type, text}
}

// call sends a request to a route below the prefix that the catalog gives for the warehouse.
func (r *rest) call(ctx context.Context, method, route string, body []byte) ([]byte, error) {
	if r.root == "" {
		query := ""
		if r.warehouse != "" {
			query = "?warehouse=" + url.QueryEscape(r.warehouse)
		}
		var config struct{ Defaults, Overrides map[string]string }
		reply, err := r.send(ctx, http.MethodGet, r.url+"/v1/config"+query, nil)
		if err == nil {
			err = json.Unmarshal(reply, &config)
		}
		if err != nil { // not wrapped, since a 404 here says nothing of the table
			return nil, fmt.Errorf("asking for the catalog's configuration (see --catalog and --warehouse): %s", err.Error())
		}
		r.root = strings.TrimSuffix(r.url+"/v1/"+cmp.Or(config.Overrides["prefix"], config.Defaults["prefix"]), "/")
	}
	reply, err := r.send(ctx, method, r.root+route, body)
	if answered(err, http.StatusNotFound) && !missing(err) {
		r.root = "" // the prefix may have changed
	}
	return reply, err
}

func (r *rest) tables() string {
	return "/namespaces/" + url.PathEscape(strings.Join(r.namespace, "\x1f")) + "/tables"
}

func (r *rest) table() string { return r.tables() + "/" + url.PathEscape(r.name) }

func decodeReply(reply []byte) (*metadata, error) {
	var result struct {
		File     string          `json:"metadata-location"`
		Metadata json.RawMessage `json:"metadata"`
	}
	if err := json.Unmarshal(reply, &result); err != nil {
		return nil, fmt.Errorf("the catalog's answer is not a table: %w", err)
	}
	return decodeMetadata(result.Metadata, result.File)
}

func (r *rest) load(ctx context.Context) (*metadata, error) {
	reply, err := r.call(ctx, http.MethodGet, r.table(), nil)
	if missing(err) {
		return nil, errNoTable
	} else if err != nil {
		return nil, err
	}
	return decodeReply(reply)
}

// object is a JSON object in a request.
type object = map[string]json.RawMessage

func (r *rest) create(ctx context.Context, location string, schema *iceberg.Schema, spec partitionSpec, properties map[string]string) error {
	var namespaceErr error // it may exist, or be another's to make: only the table's answer counts
	for i := range r.namespace {
		if _, err := r.call(ctx, http.MethodPost, "/namespaces", marshal(object{"namespace": marshal(r.namespace[:i+1])})); !answered(err, http.StatusConflict) {
			namespaceErr = err
		}
	}
	properties = maps.Clone(properties)
	properties["format-version"] = fmt.Sprint(formatVersion)
	properties["write.metadata.delete-after-commit.enabled"], properties["write.metadata.previous-versions-max"] = "true", fmt.Sprint(versionsKept)
	_, err := r.call(ctx, http.MethodPost, r.tables(), marshal(object{
		"name": marshal(r.name), "location": marshal(location), "schema": marshal(schema), "partition-spec": marshal(spec), "properties": marshal(properties),
	}))
	switch {
	case answered(err, http.StatusConflict):
		return errConflict
	case err != nil:
		return errors.Join(err, namespaceErr)
	}
	return nil
}

func (r *rest) commit(ctx context.Context, base *metadata, c change) (*metadata, error) {
	reply, err := r.call(ctx, http.MethodPost, r.table(), marshal(object{
		"identifier":   marshal(object{"namespace": marshal(r.namespace), "name": marshal(r.name)}),
		"requirements": marshal(requirements(base, c)), "updates": marshal(updates(base, c)),
	}))
	if answered(err, http.StatusConflict) || missing(err) {
		return nil, fmt.Errorf("%w: %w", errConflict, err)
	} else if err != nil {
		return nil, err
	}
	return decodeReply(reply)
}

func requirements(base *metadata, c change) []object {
	var list []object
	assert := func(what, field string, value []byte) {
		list = append(list, object{"type": marshal("assert-" + what), field: value})
	}
	assertRef := func(name string, id []byte) {
		assert("ref-snapshot-id", "snapshot-id", id)
		list[len(list)-1]["ref"] = marshal(name)
	}
	assert("table-uuid", "uuid", marshal(base.UUID))
	if id := base.currentID(); id == 0 {
		assertRef(mainBranch, []byte("null"))
	} else {
		assertRef(mainBranch, marshal(id))
	}
	for name, other := range base.Refs {
		if name != mainBranch && len(c.expired) > 0 {
			assertRef(name, marshal(other.id()))
		}
	}
	if c.schema != nil || c.spec != nil {
		assert("current-schema-id", "current-schema-id", marshal(base.SchemaID))
		assert("last-assigned-field-id", "last-assigned-field-id", marshal(base.LastColumnID))
		assert("default-spec-id", "default-spec-id", marshal(base.SpecID))
	}
	return list
}

func updates(base *metadata, c change) []object {
	const lastAdded = -1
	var list []object
	add := func(action string, fields object) {
		fields["action"] = marshal(action)
		list = append(list, fields)
	}
	if c.schema != nil {
		add("add-schema", object{"schema": marshal(c.schema), "last-column-id": marshal(max(base.LastColumnID, c.schema.HighestFieldID()))})
		add("set-current-schema", object{"schema-id": marshal(lastAdded)})
	}
	if c.spec != nil {
		add("add-spec", object{"spec": marshal(c.spec)})
	}
	if id := c.defaultSpec; id != nil && c.spec != nil && c.spec.ID == *id {
		add("set-default-spec", object{"spec-id": marshal(lastAdded)})
	} else if id != nil {
		add("set-default-spec", object{"spec-id": marshal(id)})
	}
	if c.snapshot != nil {
		add("add-snapshot", object{"snapshot": marshal(c.snapshot)})
		branch := base.Refs[mainBranch].at(c.snapshot.ID)
		branch["ref-name"] = marshal(mainBranch)
		add("set-snapshot-ref", branch)
	}
	if len(c.expired) > 0 {
		add("remove-snapshots", object{"snapshot-ids": marshal(c.expired)})
	}
	if len(c.properties) > 0 {
		add("set-properties", object{"updates": marshal(c.properties)})
	}
	return list
}

func (*rest) publish(context.Context, *metadata) error { return nil }

func (r *rest) drop(ctx context.Context) error {
	if _, err := r.call(ctx, http.MethodDelete, r.table(), nil); !missing(err) {
		return err
	}
	return nil
}
