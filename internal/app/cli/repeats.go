package cli

import (
	"cmp"
	"context"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace/millrace/internal/pipeline/spec"
)

// warnOfRepeats names each flag of which a later value has replaced an earlier one.
// It shows no value, since one may be a secret.
func warnOfRepeats(cmd *cobra.Command, args []string) {
	again := pflag.NewFlagSet("", pflag.ContinueOnError)
	again.AddFlagSet(cmd.Flags())
	first, warned := map[string]string{}, map[string]bool{}
	_ = again.ParseAll(args, func(f *pflag.Flag, value string) error { // They have been parsed once.
		_, list := f.Value.(pflag.SliceValue)
		if was, seen := first[f.Name]; !seen {
			first[f.Name] = value
		} else if was != value && !list && !spec.AddsUp(f.Name) && !warned[f.Name] {
			warned[f.Name] = true
			zerolog.Ctx(cmd.Context()).Warn().Msgf("--%s is given more than once, and only the last counts", f.Name)
		}
		return nil
	})
}

// settleRepeats returns the list flags that add up. Where their values clash, as when the last
// names a column again, the last replaces the others.
func (s *specFlags) settleRepeats(ctx context.Context) spec.Repeats {
	repeats := spec.RepeatsIn(s.flags)
	sum := s.spec
	sum.Name = cmp.Or(sum.Name, "run")
	last := sum
	if repeats.KeepLast(&last); len(repeats) == 0 || sum.Normalize() == nil || last.Normalize() != nil {
		return repeats
	}
	for name := range repeats {
		zerolog.Ctx(ctx).Warn().Msgf("the values of --%s do not add up to a valid list, so only the last counts", name)
	}
	repeats.KeepLast(&s.spec)
	return nil
}
