package control

import (
	"encoding/json"
	"slices"

	"github.com/millrace/millrace/internal/pipeline/spans"
)

// encode returns the report in at most room bytes, if it can. With very many key
// groups it shortens the workers' lists, and then leaves out the load.
func (p Progress) encode(room int) ([]byte, error) {
	data, err := json.Marshal(p)
	if err != nil || len(data) <= room {
		return data, err
	}
	p.Workers = slices.Clone(p.Workers)
	for i := range p.Workers {
		w := &p.Workers[i]
		w.Groups, w.Spans = nil, spans.Of(w.Groups)
	}
	if data, err = json.Marshal(p); err != nil || len(data) <= room {
		return data, err
	}
	p.Load = nil
	return json.Marshal(p)
}
