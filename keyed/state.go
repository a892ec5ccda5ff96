package keyed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/state/handler"
)

// Migrate gives the handler's state a version, from 1. Each key's state is stored with the version
// that wrote it, which is 0 for a build without this option. Before a call or a look-up reads an older
// one, migrate turns its JSON into that of this version. It may run more than once for a key, and for
// several keys at a time. If it fails, or if the stored version is newer, the call fails as Handle does.
func Migrate(version int, migrate func(from int, state json.RawMessage) (json.RawMessage, error)) Option {
	return Option{func(h *handler.Handler) {
		if h.Version, h.Migrate = version, migrate; version < 1 || migrate == nil {
			h.Invalid = fmt.Errorf("handler %q: Migrate takes a version from 1, and a function", h.Name)
		}
	}}
}

// A codec turns stored states into values of S, and back.
type codec[S any] struct {
	def      *handler.Handler
	keepable bool
	decoders sync.Pool
}

// A decoder refuses unknown fields. It is kept, since a new one costs more than a small state does.
type decoder struct {
	*json.Decoder
	input bytes.Reader
}

// decode reads a state. Unknown is the first of its fields that S lacks, if there is one.
func (c *codec[S]) decode(data []byte, state *S) (unknown string, err error) {
	d, ok := c.decoders.Get().(*decoder)
	if !ok {
		d = &decoder{}
		d.Decoder = json.NewDecoder(&d.input)
		d.DisallowUnknownFields()
	}
	d.input.Reset(data)
	if err = d.Decode(state); err == nil {
		c.decoders.Put(d)
		return "", nil
	}
	quoted, isUnknown := strings.CutPrefix(err.Error(), "json: unknown field ")
	if !isUnknown {
		return "", err
	}
	unknown, _ = strconv.Unquote(quoted)
	*state = *new(S)
	return unknown, json.Unmarshal(data, state) // the first error hides any other
}

// load reads a call's stored state. No error of its own is permanent: the event is sound, and a
// mended build can still apply it.
func (c *codec[S]) load(call *handler.Call, state *S) error {
	data, err := c.def.Current(call.State)
	if err != nil {
		return err
	}
	if call.Unknown, err = c.decode(data, state); err != nil {
		return fmt.Errorf("the stored state does not fit %T; run a build that can read it: %w", *state, err)
	}
	return nil
}

func (c *codec[S]) encode(state *S) ([]byte, error) {
	data, err := marshal(state)
	if err != nil {
		return nil, fmt.Errorf("encode the state: %w", err)
	}
	if len(data) > handler.MaxStateSize {
		return nil, fmt.Errorf("a state of %d bytes is over the limit of %d", len(data), handler.MaxStateSize)
	}
	return handler.Stamp(c.def.Version, data), nil
}

// fit returns the stored form of a state that a person has written, if S holds all of it.
func (c *codec[S]) fit(data []byte) ([]byte, error) {
	var state S
	if unknown, err := c.decode(bytes.TrimSpace(data), &state); err != nil {
		return nil, fmt.Errorf("it does not fit %T: %w", state, err)
	} else if unknown != "" {
		return nil, fmt.Errorf("%T has no field %q", state, unknown)
	}
	return c.encode(&state)
}
