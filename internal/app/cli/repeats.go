package cli

import (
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
