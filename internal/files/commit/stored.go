package commit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/versioned"
)

const (
	// Version is the version of every format in this package, but for:
	Version = 1
	// cutVersion is that of a cut which builds of version 1 would misread, and of
	// the FileResults and checkpoints that hold one.
	cutVersion = 2
)

// FormatError says that something stored is damaged or was written by a newer
// Millrace. Trying again does not help.
type FormatError struct {
	// What is the kind of thing: "plan", "manifest", ...
	What string
	Err  error
}

func (e *FormatError) Error() string {
	if newer, ok := errors.AsType[*versioned.NewerError](e.Err); ok {
		return newer.Of("the " + e.What)
	}
	return fmt.Sprintf("the %s is damaged: %v", e.What, e.Err)
}

func (e *FormatError) Unwrap() error { return e.Err }

func damaged(what string, err error) error { return &FormatError{What: what, Err: err} }

// checkVersion looks at the version alone, since a newer format may give any
// other field another type.
func checkVersion(what string, data []byte, newest int) error {
	var head struct {
		V int `json:"v"`
	}
	if err := versioned.Unmarshal(data, &head, &head.V, newest); err != nil {
		return damaged(what, err)
	}
	return nil
}

// marshal encodes one of this package's types. They hold only strings,
// integers and booleans, so a failure is a bug.
func marshal[T any](v T) []byte {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		panic(fmt.Sprintf("encoding a %T: %v", v, err))
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
}

const checksumField = `,"checksum":"`

// seal encodes v as a JSON object whose last member is the SHA-256 of all the
// bytes before that member.
func seal[T any](v T) []byte {
	data := marshal(v)
	data = data[:len(data)-1]
	return append(data, checksumField+Checksum(data)+"\"}\n"...)
}

// unseal is the inverse of seal.
func unseal[T any](what string, data []byte, newest int) (*T, error) {
	if err := checkVersion(what, data, newest); err != nil {
		return nil, err
	}
	at := bytes.LastIndex(data, []byte(checksumField))
	if at < 0 || string(bytes.TrimSpace(data[at:])) != checksumField+Checksum(data[:at])+`"}` {
		return nil, damaged(what, errors.New("its checksum does not match its content"))
	}
	v := new(T)
	if err := json.Unmarshal(data, v); err != nil {
		return nil, damaged(what, err)
	}
	return v, nil
}

// Checksum returns the SHA-256 of data as FileResults and manifests spell it.
func Checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
