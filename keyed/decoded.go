package keyed

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"time"
)

// A decoded is a state that may go from one call to the next without being encoded.
//
// Encoding also cuts a state loose from whatever the handler has put in it: an event's bytes, a map
// that other keys have too, the same slice in two fields. So a state is kept only while each of its
// maps, slices and pointers is the one that decoding made, and only if that is quick to check.
type decoded[S any] struct {
	state  S
	codec  *codec[S]
	owned  []reference
	latest []reference // scratch
}

// A reference tells a map, a pointer or a slice's array from any other.
type reference struct {
	at    uintptr
	empty bool // JSON may make it nil
}

func (d *decoded[S]) Encode() ([]byte, error) { return d.codec.encode(&d.state) }

func (d *decoded[S]) references(dst []reference) []reference {
	return appendReferences(dst, reflect.ValueOf(&d.state).Elem())
}

// intact reports whether the state holds no memory but that which decoding gave it.
func (d *decoded[S]) intact() bool {
	d.latest = d.references(d.latest[:0])
	return slices.Equal(d.latest, d.owned)
}

func appendReferences(dst []reference, v reflect.Value) []reference {
	switch v.Kind() {
	case reflect.Map:
		return append(dst, reference{v.Pointer(), v.Len() == 0})
	case reflect.Slice: // by its array's end, which stays when the front is cut off
		return append(dst, reference{v.Pointer() + uintptr(v.Cap())*v.Type().Elem().Size(), v.Len() == 0})
	case reflect.Pointer:
		return appendReferences(append(dst, reference{at: v.Pointer()}), v.Elem())
	case reflect.Struct:
		for i := 0; i < v.NumField() && v.Type() != reflect.TypeFor[time.Time](); i++ {
			dst = appendReferences(dst, v.Field(i))
		}
	}
	return dst
}

// keepable reports whether a value of a type is the same after it has been encoded and decoded, as
// long as its references are. Within a collection there must be none, since they are too many to check.
func keepable(t reflect.Type, inCollection bool, outer ...reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() {
		return true
	} else if slices.Contains(outer, t) || encodesItself(t) {
		return false
	}
	switch outer = append(outer, t); t.Kind() {
	case reflect.Map:
		return !inCollection && !encodesItself(t.Key()) && keepable(t.Elem(), true)
	case reflect.Slice:
		return !inCollection && keepable(t.Elem(), true)
	case reflect.Array:
		return keepable(t.Elem(), true)
	case reflect.Pointer:
		return !inCollection && keepable(t.Elem(), false, outer...)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Tag.Get("json") == "-" || !keepable(f.Type, inCollection, outer...) {
				return false
			}
		}
	}
	return t.Kind() != reflect.Interface
}

func encodesItself(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}, reflect.PointerTo(t).Implements)
}
