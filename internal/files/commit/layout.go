package commit

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

// What Millrace keeps in a target, as keys relative to it. No key under Dir has
// the suffix of a data file, so that no glob for the data matches one.
const (
	Dir           = "_millrace/"
	OwnerKey      = Dir + "owner"
	ManifestDir   = Dir + "manifests/"
	PlanDir       = Dir + "plans/"
	DeadLetterDir = Dir + "dead-letters/"
	TempDir       = Dir + "temp/"
	StateDir      = Dir + "states/"
	// UnclaimedDir keeps what a takeover found in no commit, and could not be sure to read again.
	UnclaimedDir = Dir + "unclaimed/"

	// Success is the name of the empty object that marks the finished target,
	// and each finished destination that is named by time.
	Success = "_SUCCESS"
)

// ManifestKey is where the manifest of a commit stands. Keys sort as commits do.
func ManifestKey(commit int64) string { return fmt.Sprintf("%s%010d.manifest", ManifestDir, commit) }

// PlanKey is where the plan stands whose first commit is the given one.
func PlanKey(pipelineID string, commit int64) string {
	return fmt.Sprintf("%s%010d.plan", PlanPrefix(pipelineID), commit)
}

// PlanPrefix is the folder of a pipeline's plans.
func PlanPrefix(pipelineID string) string { return PlanDir + pipelineID + "/" }

// StateKey is where a copy of a pipeline's state stands, from after an update. Keys sort as revisions do.
func StateKey(pipelineID string, revision int) string {
	return fmt.Sprintf("%s%s/%010d.state", StateDir, pipelineID, revision)
}

// SuccessKey is the marker of a destination; that of "" marks the whole target.
func SuccessKey(destination string) string { return path.Join(destination, Success) }

// deadLetterKey is the final name of a winner's dead-letter file. Keys sort in
// source order.
func deadLetterKey(bundle int64, index int) string {
	return fmt.Sprintf("%sbundle-%010d-%06d.dead", DeadLetterDir, bundle, index)
}

// SettledSuffix ends the name of a file in DeadLetterDir that holds the IDs of settled letters.
const SettledSuffix = ".settled"

func settledKey(bundle int64) string {
	return fmt.Sprintf("%sbundle-%010d%s", DeadLetterDir, bundle, SettledSuffix)
}

// RejectedKey is the dead-letter file of the invalid FileResult at a sequence
// of the results stream.
func RejectedKey(seq uint64) string { return fmt.Sprintf("%sresult-%020d.dead", DeadLetterDir, seq) }

// TempPrefix is the folder in which Millrace's own writers put a pipeline's temp
// objects. The ID keeps a deleted pipeline's clean-up away from its namesake's.
func TempPrefix(pipeline, pipelineID string) string {
	return TempDir + pipeline + "/" + pipelineID + "/"
}

// TempName names a temp object under a TempPrefix. Names sort by bundle and
// then by index, so the order of the winners' files does not depend on the
// attempts. An index must therefore depend on the bundle's content alone.
func TempName(prefix string, bundle int64, attempt string, index int) string {
	return fmt.Sprintf("%s%010d-%s-%07d", prefix, bundle, attempt, index)
}

// TempBundle returns the bundle in a name that TempName made.
func TempBundle(key string) (bundle int64, ok bool) {
	digits, _, found := strings.Cut(path.Base(key), "-")
	n, err := strconv.ParseUint(digits, 10, 63)
	return int64(n), found && err == nil && len(digits) == 10
}

// Token is the last token of the subject on which a destination's FileResults
// travel: the first 16 hexadecimal digits of its SHA-256.
func Token(destination string) string { return Checksum([]byte(destination))[:16] }
