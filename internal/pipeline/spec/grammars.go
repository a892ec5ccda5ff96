package spec

import (
	"cmp"
	"fmt"

	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/naming"
	"github.com/millrace/millrace/internal/record"
)

// checkGrammars has each setting that is a small language read by its own parser.
func (s *Spec) checkGrammars() error {
	if _, err := record.NewTimeParser(s.TimeFormat, s.Timezone); err != nil {
		return err
	}
	for _, field := range []struct{ flag, path string }{{"time", s.Time}, {"key", s.Key}} {
		if field.path != "" {
			if _, err := record.NewScanner(field.path); err != nil {
				return fmt.Errorf("--%s: %w", field.flag, err)
			}
		}
	}
	if s.HasFiles() {
		return s.checkFiles()
	}
	return nil
}

func (s *Spec) checkFiles() error {
	if err := s.normalizeFolders(); err != nil {
		return err
	}
	s.Suffix = cmp.Or(s.Suffix, format.Suffix(s.Format, s.Compression))
	name, err := naming.ParseFileName(s.Prefix, s.ShardTemplate, s.Suffix, s.Windowed())
	if err == nil && !name.Numbered() && s.Shards != 1 {
		return fmt.Errorf("--shard-template %q would give every file of a destination one name: add S for the shard, or --shards 1", s.ShardTemplate)
	}
	return err
}
