package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// profiledSides are the work that the compiler is to favour.
var profiledSides = []string{
	"shuffle/millrace", "packs/millrace", "windows-flink/millrace", "parquet/zstd", "file-files/base", "stream-files/millrace", "shaping/file-shaped",
}

// renewProfile runs profiledSides, and merges their CPU profiles into a file.
func (s *suite) renewProfile(file string) (err error) {
	if s.profiles, err = os.MkdirTemp("", "millrace-profiles-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.profiles)
	s.runs = 1
	if err := s.run(profiledSides); err != nil {
		return err
	}
	profiles, err := filepath.Glob(filepath.Join(s.profiles, "*.cpu.pprof"))
	if err != nil {
		return err
	}
	merge := exec.Command("go", append([]string{"tool", "pprof", "-proto", "-symbolize=none", "-output", file}, profiles...)...)
	if output, err := merge.CombinedOutput(); err != nil {
		return fmt.Errorf("merging the profiles: %w\n%s", err, output)
	}
	return nil
}
