package commit

import (
	"slices"

	"github.com/millrace/millrace/internal/pipeline/gap"
	"github.com/millrace/millrace/internal/record"
)

// FileResult is one of the Parts messages in which an attempt at a bundle
// announces its temp objects. With no files it is an empty marker.
type FileResult struct {
	V           int    `json:"v"`
	Bundle      int64  `json:"bundle"`
	Attempt     string `json:"attempt"`
	Part        int    `json:"part"`
	Parts       int    `json:"parts"`
	Destination string `json:"destination"`
	Files       []File `json:"files"`

	// Cut is the bundle as it was cut, the same in every part. It is there
	// exactly when the pipeline has a source.
	Cut *Bundle `json:"cut,omitempty"`
	// CutSeq is the cut's own sequence in the writers' log, which is trimmed by it.
	CutSeq uint64 `json:"cut_seq,omitempty"`
	// Window is there when the pipeline is windowed and Files is not empty.
	Window *Window `json:"window,omitempty"`
	// Tally counts what the bundle held that is in no file. It rides on one part.
	record.Tally
	// Passed is what the bundle lacks of its range of the source. It rides on one part.
	Passed gap.Record `json:"passed,omitzero"`
	// DeadLetters may ride on any part, whatever its destination.
	DeadLetters []DeadLetterFile `json:"dead_letters,omitempty"`
}

// Window is the window of all the files of a FileResult.
type Window struct {
	Start Millis `json:"start"`
	// Latest is the greatest event time in those files.
	Latest Millis `json:"latest"`
}

// File is a temp object.
type File struct {
	// Temp is the object's key, relative to the target and under TempDir.
	Temp    string `json:"temp"`
	Size    int64  `json:"size"`
	Records int64  `json:"records"`
	// SHA256 is the checksum of the stored bytes, in hexadecimal.
	SHA256 string `json:"sha256"`
	// Shard is there exactly when the pipeline has a fixed number of shards,
	// and never on a dead-letter file.
	Shard *int `json:"shard,omitempty"`
	// Schema is that of the file's cut. The finalizer fills it in.
	Schema int `json:"schema,omitempty"`
}

// DeadLetterFile is a temp object of dead letters, as uncompressed JSON Lines.
type DeadLetterFile struct {
	File
	// Causes counts the file's records by cause.
	Causes map[string]int64 `json:"causes,omitempty"`
	// Settled, if not 0, says that the file has no letters, but the IDs of so many that its bundle settles.
	Settled int64 `json:"settled,omitempty"`
}

// Encode returns the FileResult's message, in the current version.
func (r FileResult) Encode() []byte {
	r.V = r.Cut.version()
	if r.Files == nil {
		r.Files = []File{}
	}
	return marshal(r)
}

// Announce turns what an attempt wrote into its messages. Each element of
// written needs only Destination, Window, Files and DeadLetters. Long lists are
// split, the parts are numbered, and an attempt that wrote nothing gets its
// empty marker.
func Announce(cut Bundle, cutSeq uint64, attempt string, written []FileResult) []FileResult {
	// A temp name holds a pipeline's name and the attempt, so it is short.
	const filesPerPart = maxResultBytes / 512

	var parts []FileResult
	for _, r := range written {
		for len(r.Files) > filesPerPart {
			parts = append(parts, FileResult{Destination: r.Destination, Window: r.Window, Files: r.Files[:filesPerPart]})
			r.Files = r.Files[filesPerPart:]
		}
		parts = append(parts, r)
	}
	if len(parts) == 0 {
		parts = []FileResult{{}}
	}
	cut.V = cut.version()
	for i := range parts {
		r := &parts[i]
		r.V, r.Bundle, r.Attempt, r.Part, r.Parts = cut.V, cut.Number, attempt, i, len(parts)
		r.Cut, r.CutSeq = &cut, cutSeq
	}
	return parts
}

// Fit splits what an attempt wrote further, for a server whose messages hold only
// room bytes. Announce alone is enough for the usual limit.
func Fit(written []FileResult, room int) (fitted []FileResult) {
	const headerBytes = 12 << 10 // the cut, the destination and the gaps
	if room >= 2*maxResultBytes {
		return written
	}
	for _, r := range written {
		letters := r.DeadLetters
		if r.DeadLetters = nil; len(r.Files) == 0 && r.Destination != "" {
			fitted = append(fitted, r)
		}
		for files := range slices.Chunk(r.Files, max((room-headerBytes)/512, 1)) {
			r.Files = files
			fitted = append(fitted, r)
		}
		for one := range slices.Chunk(letters, 1) {
			fitted = append(fitted, FileResult{DeadLetters: one})
		}
	}
	return fitted
}
