package commit

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/versioned"
)

const (
	// maxResultParts is the most FileResult messages in one attempt at a bundle.
	maxResultParts = 1_000_000
	// maxResultFiles is the most files, dead-letter files included, in one FileResult.
	maxResultFiles = 10_000
	// maxAttemptLength is the longest name of an attempt, in bytes.
	maxAttemptLength = 64
	// maxFileCount bounds the size and the record count that a FileResult may claim
	// for one file, so that sums do not overflow.
	maxFileCount = 1 << 43
	// maxCauseBytes is the longest cause that a FileResult may give.
	maxCauseBytes = 512
)

// wireResult tells a field that is missing from one that is zero: a misspelt
// "files" must not pass for an empty marker.
type wireResult struct {
	FileResult
	Files []wireFile `json:"files"`
}

type wireFile struct {
	File
	Size    *int64 `json:"size"`
	Records *int64 `json:"records"`
}

// ParseResult reads and checks a FileResult. An error is the reason for its
// dead letter.
func (c *Config) ParseResult(data []byte) (*FileResult, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("the FileResult is not UTF-8")
	}
	w := wireResult{FileResult: FileResult{Bundle: -1, Part: -1}, Files: make([]wireFile, 1)}
	newest := cutVersion
	if c.External {
		newest = Version
	}
	switch err := versioned.Unmarshal(data, &w, &w.V, newest); {
	case versioned.IsNewer(err):
		return nil, &FormatError{What: "FileResult", Err: err}
	case errors.Is(err, versioned.ErrMissing):
		return nil, fmt.Errorf(`the FileResult lacks "v":%d`, Version)
	case err != nil:
		return nil, fmt.Errorf("the message is not a FileResult: %w", err)
	case len(w.Files)+len(w.DeadLetters) > maxResultFiles:
		return nil, fmt.Errorf("the FileResult has more than %d files; split it into parts", maxResultFiles)
	}
	r := new(w.FileResult)
	r.Files = make([]File, len(w.Files))
	for i, f := range w.Files {
		if f.Size == nil || f.Records == nil {
			return nil, errors.New(`"files" must be a list, empty or of objects with temp, size, records and sha256`)
		}
		r.Files[i] = f.File
		r.Files[i].Size, r.Files[i].Records = *f.Size, *f.Records
		if r.Files[i].Schema = 0; r.Cut != nil {
			r.Files[i].Schema = r.Cut.Schema
		}
	}
	for _, check := range []func(*FileResult) error{c.checkAttempt, c.checkCut, c.checkWindow, c.checkFiles} {
		if err := check(r); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (c *Config) checkAttempt(r *FileResult) error {
	mostParts := max(maxResultParts, c.MaxFiles+1)
	switch {
	case r.Bundle < 0 || r.Bundle > MaxBundleNumber:
		return fmt.Errorf("bundle is missing or not between 0 and %d", int64(MaxBundleNumber))
	case r.Attempt == "" || len(r.Attempt) > maxAttemptLength:
		return fmt.Errorf("attempt is missing or longer than %d bytes", maxAttemptLength)
	case slices.ContainsFunc(r.Fields(), func(n *int64) bool { return *n < 0 || *n > maxFileCount }):
		return errors.New("filtered, exploded, empty or duplicates is out of range")
	case r.Parts < 1 || r.Parts > mostParts:
		return fmt.Errorf("parts is missing or not between 1 and %d", mostParts)
	case r.Part < 0 || r.Part >= r.Parts:
		return errors.New("part is missing or not between 0 and one less than parts")
	}
	if err := naming.CheckDestination(r.Destination); err != nil {
		return fmt.Errorf("bad destination: %w", err)
	}
	return nil
}

func (c *Config) checkCut(r *FileResult) error {
	switch {
	case c.External && (r.Cut != nil || r.CutSeq != 0 || !r.Passed.IsZero()):
		return errors.New("the FileResult has a cut, but the pipeline has no source")
	case c.External:
		return nil
	case r.Cut == nil:
		return errors.New("the FileResult has no cut; only a pipeline made with --external takes other programs' results")
	case r.Cut.Number != r.Bundle:
		return errors.New("the cut is that of another bundle")
	case !r.Cut.Time.sane():
		return errors.New("the cut's time is out of range")
	}
	for _, g := range r.Passed.Gaps {
		if g.First < r.Cut.Source.First || g.Last > r.Cut.Source.Last || g.First > g.Last {
			return errors.New("a gap lies outside the cut")
		}
	}
	return r.Cut.validate()
}

// sane reports whether sums and differences of m and any duration are exact.
func (m Millis) sane() bool { return -1<<53 < m && m < 1<<53 }

func (c *Config) checkWindow(r *FileResult) error {
	switch w := r.Window; {
	case w == nil && c.windowed() && len(r.Files) > 0:
		return errors.New("the FileResult has no window, but the pipeline is windowed")
	case w == nil:
	case !c.windowed():
		return errors.New("the FileResult has a window, but the pipeline is not windowed")
	case !w.Latest.sane() || w.Latest.WindowStart(c.Window) != w.Start:
		return errors.New("the latest event time is not in the window")
	}
	return nil
}

func (c *Config) checkFiles(r *FileResult) error {
	for i := range r.Files {
		if err := c.checkFile(&r.Files[i], c.Shards); err != nil {
			return err
		}
	}
	for i := range r.DeadLetters {
		d := &r.DeadLetters[i]
		if c.External {
			d.Settled = 0 // another program's own field
		}
		if err := cmp.Or(checkCauses(d.Causes), c.checkFile(&d.File, 0)); err != nil {
			return fmt.Errorf("dead_letters: %w", err)
		}
	}
	return nil
}

// checkCauses guards the progress report, which holds them and is one message.
func checkCauses(causes map[string]int64) error {
	for cause, n := range causes {
		if len(cause) > maxCauseBytes || n < 0 || n > maxFileCount {
			return fmt.Errorf("a cause is longer than %d bytes, or its count is out of range", maxCauseBytes)
		}
	}
	return nil
}

func (c *Config) checkFile(f *File, shards int) error {
	f.SHA256 = strings.ToLower(f.SHA256)
	if err := naming.CheckPath(f.Temp); err != nil {
		return fmt.Errorf("bad temp: %w", err)
	}
	switch sum, err := hex.DecodeString(f.SHA256); {
	case !strings.HasPrefix(f.Temp, c.TempPrefix()):
		return fmt.Errorf("temp %q is not under %s", f.Temp, c.TempPrefix())
	case f.Size < 0 || f.Size > maxFileCount || f.Records < 0 || f.Records > maxFileCount:
		return fmt.Errorf("the size or the records of %q are out of range", f.Temp)
	case err != nil || len(sum) != sha256.Size:
		return fmt.Errorf("the sha256 of %q is not 64 hexadecimal digits", f.Temp)
	case shards == 0 && f.Shard != nil:
		return fmt.Errorf("%q has a shard, but the pipeline has no --shards", f.Temp)
	case shards > 0 && (f.Shard == nil || *f.Shard < 0 || *f.Shard >= shards):
		return fmt.Errorf("the shard of %q is missing or not between 0 and %d", f.Temp, shards-1)
	}
	return nil
}
