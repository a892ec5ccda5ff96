package dashboard

import (
	"errors"
	"net/http"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/state/wire"
)

// AllowLookUps lets whoever sees the page read any key's state. Call it before Handler.
func (d *Dashboard) AllowLookUps() { d.lookUps = true }

// serveLookUp answers with the state as text, which the page does not parse: it would round large numbers.
func (d *Dashboard) serveLookUp(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	registry := d.registry
	d.mu.Unlock()
	if registry == nil {
		http.Error(w, "connecting to NATS", http.StatusServiceUnavailable)
		return
	}
	query := r.URL.Query()
	answer, err := wire.LookUp(r.Context(), registry.JetStream().Conn(), query.Get("pipeline"), query.Get("key"))
	if _, wrong := errors.AsType[*spec.Error](err); wrong {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer.State) // fails only if the browser has gone
	}
}
