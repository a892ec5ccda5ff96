package table

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"github.com/millrace/millrace/objstore"
)

const (
	metadataDir = "metadata/"
	hintKey     = metadataDir + "version-hint.text"
	// versionsKept leaves a reader time between the hint and the file that it names.
	versionsKept = 20
	// versionsProperty lists the latest versions that Millrace wrote, and so may delete.
	versionsProperty = "millrace.versions"
)

var versionKey = regexp.MustCompile(`^metadata/v(\d{1,18})(\.gz)?\.metadata\.json(\.gz)?$`)

func keyOfVersion(n int64) string { return fmt.Sprintf("%sv%d.metadata.json", metadataDir, n) }

// standalone is a catalog of nothing but create-if-absent. The head is the greatest
// version that is listed; the hint is for readers.
type standalone struct {
	store    objstore.Store
	location string
	written  *metadata // the last version made here, which need not be read again
}

func (s *standalone) versions(ctx context.Context) (versions []int64, err error) {
	keys, err := listKeys(ctx, s.store, metadataDir+"v")
	for _, key := range keys {
		if match := versionKey.FindStringSubmatch(key); match != nil {
			if match[2]+match[3] != "" {
				return nil, &Error{key + " is compressed, and Millrace reads only plain metadata", "unpack it" + update}
			}
			n, _ := strconv.ParseInt(match[1], 10, 64) // 18 digits fit
			versions = append(versions, n)
		}
	}
	slices.Sort(versions)
	return versions, err
}

func (s *standalone) load(ctx context.Context) (*metadata, error) {
	versions, err := s.versions(ctx)
	if err != nil {
		return nil, err
	}
	if len(versions) == 0 {
		s.written = nil
		return nil, errNoTable
	}
	head := slices.Max(versions)
	if s.written != nil && s.written.version == head {
		if stands, err := s.stands(ctx, s.written); err != nil {
			return nil, err
		} else if stands {
			return s.written, nil
		}
	}
	s.written = nil
	data, err := objstore.ReadAll(ctx, s.store, keyOfVersion(head))
	if err != nil {
		return nil, err
	}
	m, err := decodeMetadata(data, s.location+"/"+keyOfVersion(head))
	if err != nil {
		return nil, &Error{err.Error(), "restore that file" + rebuild + update}
	}
	m.version, m.opening = head, openingOf(data)
	return m, nil
}

// openingOf returns enough of a metadata file to tell it from that of another table, whose UUID is among the first fields.
func openingOf(data []byte) string { return string(data[:min(len(data), 1024)]) }

// stands reports whether a version's file is still that version. A table that was made anew has the same names.
func (s *standalone) stands(ctx context.Context, m *metadata) (bool, error) {
	found := make([]byte, len(m.opening))
	object, err := s.store.Open(ctx, keyOfVersion(m.version))
	if err == nil {
		defer object.Close()
		_, err = object.ReadAt(found, 0)
	}
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, objstore.ErrNotFound) {
		return false, err
	}
	return string(found) == m.opening, nil
}

func (s *standalone) create(ctx context.Context, location string, schema *iceberg.Schema, spec partitionSpec, properties map[string]string) error {
	none := &metadata{FormatVersion: formatVersion, UUID: uuid.NewString(), Location: location, LastPartitionID: lastReservedPartitionID, unknown: map[string]json.RawMessage{
		"sort-orders": json.RawMessage(`[{"order-id":0,"fields":[]}]`), "default-sort-order-id": json.RawMessage("0"),
	}}
	_, err := s.commit(ctx, none, change{schema: schema, spec: &spec, properties: properties})
	return err
}

func (s *standalone) commit(ctx context.Context, base *metadata, c change) (*metadata, error) {
	// Asked again after the write. But a version of a table that is gone is the head until it is
	// deleted, and stays so if this process fails in between.
	if base.version > 0 {
		if stands, err := s.stands(ctx, base); err != nil || !stands {
			return nil, cmp.Or(err, errConflict)
		}
	}
	next := base.after(c, time.Now().UnixMilli())
	next.version = base.version + 1
	key := keyOfVersion(next.version)
	next.file, next.MetadataLog = s.location+"/"+key, orEmpty(base.MetadataLog)
	if base.version > 0 {
		next.MetadataLog = last(append(slices.Clip(base.MetadataLog), wholeOf(earlierFile{base.file, base.Updated})), versionsKept-1)
	}
	// Twice as many are listed as kept, so that a delete which failed is made again.
	ours := last(append(strings.Fields(base.Properties[versionsProperty]), fmt.Sprint(next.version)), 2*versionsKept)
	next.Properties[versionsProperty] = strings.Join(ours, " ")

	data := next.encode()
	next.opening = openingOf(data)
	if err := s.store.Create(ctx, key, data); errors.Is(err, objstore.ErrExists) {
		return nil, errConflict
	} else if err != nil {
		return nil, err
	}
	// A free name proves nothing once old versions are deleted.
	versions, err := s.versions(ctx)
	if err != nil {
		return nil, err
	}
	follows := len(versions) > 0 && slices.Max(versions) == next.version
	if follows && base.version > 0 {
		if follows, err = s.stands(ctx, base); err != nil {
			return nil, err
		}
	}
	if !follows {
		return nil, errors.Join(errConflict, s.void(ctx, next))
	}
	if err := s.point(ctx, next.version); err != nil {
		return nil, err
	}
	s.written = next
	var old []string
	for _, n := range versions {
		if n <= next.version-versionsKept && slices.Contains(ours, fmt.Sprint(n)) {
			old = append(old, keyOfVersion(n))
		}
	}
	if len(old) > 0 {
		_ = s.store.Delete(ctx, old) // the next commit tries again
	}
	return next, nil
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

// void deletes a version that is not the head, or has no version before it, unless the head follows from it.
func (s *standalone) void(ctx context.Context, made *metadata) error {
	head, err := s.load(ctx)
	if err != nil || slices.ContainsFunc(head.MetadataLog, func(f whole[earlierFile]) bool { return canonical(f.known.File) == made.file }) {
		return err
	}
	return s.store.Delete(ctx, []string{keyOfVersion(made.version)})
}

func (s *standalone) publish(ctx context.Context, head *metadata) error {
	hint, err := objstore.ReadAll(ctx, s.store, hintKey)
	if err != nil && !errors.Is(err, objstore.ErrNotFound) || string(hint) == fmt.Sprint(head.version) {
		return err
	}
	return s.point(ctx, head.version)
}

// point writes the hint, and again if it may have replaced that of a later version.
func (s *standalone) point(ctx context.Context, version int64) error {
	for {
		hint := fmt.Sprint(version)
		if err := s.store.Put(ctx, hintKey, strings.NewReader(hint), int64(len(hint))); err != nil {
			return err
		}
		versions, err := s.versions(ctx)
		if err != nil || len(versions) == 0 || slices.Max(versions) == version {
			return err
		}
		version = slices.Max(versions)
	}
}

// drop goes from the oldest version up, so that no earlier one becomes the head.
func (s *standalone) drop(ctx context.Context) error {
	versions, err := s.versions(ctx)
	if err == nil {
		err = s.store.Delete(ctx, []string{hintKey})
	}
	for i := 0; err == nil && i < len(versions); i++ {
		err = s.store.Delete(ctx, []string{keyOfVersion(versions[i])})
	}
	return err
}
