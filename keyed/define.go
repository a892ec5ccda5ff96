package keyed

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/internal/state/handler"
)

// A Definition is a handler with a name, ready for millrace.Main or keyedtest.New.
type Definition handler.Ref

// Define gives a handler the name by which --handler chooses it. The handler may also be a
// [TimerHandler], an [AssignmentHandler] or a [MisalignedHandler].
func Define[S any](name string, h Handler[S], options ...Option) Definition {
	def := &handler.Handler{Name: name}
	for _, o := range options {
		o.apply(def)
	}
	states := &codec[S]{def: def, keepable: keepable(reflect.TypeFor[S](), false)}
	def.Fit = states.fit
	timers, hasTimers := h.(TimerHandler[S])
	def.Event = func(c *handler.Call, e event.Event) error {
		return withState(c, states, hasTimers, func(c *Context, state *S) error { return h.Handle(c, state, e) })
	}
	if hasTimers {
		def.Timer = func(c *handler.Call, name string) error {
			return withState(c, states, true, func(c *Context, state *S) error { return timers.HandleTimer(c, state, name) })
		}
	}
	if m, ok := h.(MisalignedHandler); ok {
		def.Misaligned = func(c *handler.Call, s handler.Misaligned, e event.Event) error {
			return m.HandleMisaligned(&Output{c}, Misaligned(s), e)
		}
	}
	if a, ok := h.(AssignmentHandler); ok {
		def.Assigned = func(share handler.Assignment) { a.HandleAssignment(Assignment(share)) }
	}
	if err := check(def, reflect.TypeOf(h), reflect.TypeFor[S]()); err != nil {
		def.Invalid = fmt.Errorf("handler %q: %w", name, err)
	} else if def.Invalid == nil {
		handler.Register(reflect.TypeFor[S](), def)
	}
	return Definition(handler.NewRef(def))
}

// Name returns the name given to [Define].
func (d Definition) Name() string {
	if h := handler.Ref(d).Handler(); h != nil {
		return h.Name
	}
	return ""
}

// Err reports why the definition cannot be used, such as a state that JSON would not keep whole.
func (d Definition) Err() error { return handler.Ref(d).Err() }

// withState runs a call on its key's state. That is decoded for it and encoded after it, unless the
// engine keeps it decoded and the handler cannot tell.
func withState[S any](call *handler.Call, states *codec[S], hasTimers bool, run func(*Context, *S) error) error {
	d, wasKept := call.Decoded.(*decoded[S])
	keep := call.Keep && states.keepable
	if call.Begun, call.Decoded = true, nil; !wasKept {
		if d = (&decoded[S]{codec: states}); call.State != nil {
			if err := states.load(call, &d.state); err != nil {
				return err
			}
		}
		if keep {
			d.owned = d.references(nil)
		}
	}
	reset := func() { d.state = *new(S) }
	if err := run(&Context{Output: Output{call}, hasTimers: hasTimers, reset: reset}, &d.state); err != nil {
		return err
	}
	switch {
	case call.Deleted && reflect.ValueOf(&d.state).Elem().IsZero():
		call.State = nil
	case keep && d.intact():
		call.Decoded = d
	default:
		data, err := d.Encode()
		if err != nil {
			return Permanent(err)
		}
		call.State = data
	}
	return nil
}

// check finds the mistakes that would otherwise pass in silence.
func check(def *handler.Handler, h, state reflect.Type) error {
	switch {
	case def.Name == "":
		return errors.New("the name is empty")
	case h == nil:
		return errors.New("the handler is nil")
	case def.TTL < 0:
		return fmt.Errorf("the TTL %s is negative", def.TTL)
	}
	if h.Kind() != reflect.Pointer {
		h = reflect.PointerTo(h)
	}
	for _, m := range []struct {
		name  string
		bound bool
	}{{"HandleTimer", def.Timer != nil}, {"HandleMisaligned", def.Misaligned != nil}, {"HandleAssignment", def.Assigned != nil}} {
		if _, declared := h.MethodByName(m.name); declared && !m.bound {
			return fmt.Errorf("its %s would never be called: check the signature, and pass a pointer if the method has a pointer receiver", m.name)
		}
	}
	return checkState(state, map[reflect.Type]bool{})
}

// checkState refuses a type with parts that encoding/json would leave out or fail on.
func checkState(t reflect.Type, seen map[reflect.Type]bool) error {
	ptr := reflect.PointerTo(t)
	if seen[t] || ptr.Implements(reflect.TypeFor[json.Marshaler]()) || ptr.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Map:
		if !isObjectKey(t.Key()) {
			return fmt.Errorf("its state holds a %s, whose keys JSON cannot store: use strings or integers", t)
		}
		return checkState(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return checkState(t.Elem(), seen)
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("its state holds the interface %s, which could not be read back from JSON: use a concrete type", t)
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("its state holds a %s, which JSON cannot store", t)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Name == "_" || f.Tag.Get("json") == "-" {
				continue
			}
			if !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
				return fmt.Errorf("field %s of %s would be lost between events: export it, or tag it `json:\"-\"`", f.Name, t)
			}
			if err := checkState(f.Type, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

func isObjectKey(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
