package handler

import (
	"reflect"
	"sync"
)

// byType has the handlers that the program has defined, by their state's type and then by version.
// A type and its version belong to a build, so this is the whole process's, as with gob.Register.
var byType sync.Map

type typeVersion struct {
	state   reflect.Type
	version int
}

// latest stands for the greatest version.
const latest = -1

// Register notes that a handler's states have a type. One with no name, such as int, is nobody's own.
func Register(state reflect.Type, h *Handler) {
	if state.PkgPath() == "" {
		return
	}
	byType.Store(typeVersion{state, h.Version}, h)
	if other, ok := byType.LoadOrStore(typeVersion{state, latest}, h); ok && other.(*Handler).Version <= h.Version {
		byType.Store(typeVersion{state, latest}, h)
	}
}

// Readable returns a state's JSON in the version that a type has in this program. A type that no
// handler has takes any.
func Readable(state reflect.Type, version int, data []byte) ([]byte, error) {
	h, known := byType.Load(typeVersion{state, latest})
	if _, fits := byType.Load(typeVersion{state, version}); fits || !known {
		return data, nil
	}
	return h.(*Handler).Current(Stamp(version, data))
}
