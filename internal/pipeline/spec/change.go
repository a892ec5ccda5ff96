package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Revises reports whether next differs from s in a setting that holds from a source sequence on.
func (s Spec) Revises(next Spec) bool {
	return slices.ContainsFunc(settings, func(one setting) bool { return one.change == revisable && one.differs(&s, &next) })
}

// Rewrites reports whether next keeps the keyed state in another form than s.
func (s Spec) Rewrites(next Spec) bool {
	return s.KeyGroups != next.KeyGroups || s.Aggregate != next.Aggregate
}

// TunedAs returns s with the tuning of another spec.
func (s Spec) TunedAs(other Spec) Spec {
	for _, one := range settings {
		if one.change == tunable {
			one.in(&s).Set(one.in(&other))
		}
	}
	s.settle()
	return s
}

// CheckChange returns an *Error if a pipeline with the spec s cannot go on as next.
func (s Spec) CheckChange(next Spec) error {
	differences := Diff(s, next)
	// A fixed setting first, since others may differ only because it does.
	for _, d := range differences {
		if lookup(d.Name).change == "" {
			return Errorf("pipeline %s: %s, and that is fixed for good; %s", s.Name, d, s.instead(d))
		}
	}
	for _, d := range differences {
		var why string
		switch one := lookup(d.Name); {
		case one.change != revisable:
			continue
		case s.Batch:
			why = "a run without --follow treats all its input alike; run it again with the new settings and another --to and --name"
		case s.External:
			why = "an --external pipeline reads no records itself; create a new pipeline for the new settings"
		case d.Name == "key-groups" && s.SkipShuffle:
			why = fmt.Sprintf("with --skip-shuffle the publishers must change too; stop them, run `millrace wait %[1]s` and `millrace export %[1]s FILE`, "+
				"make a new pipeline with `millrace create NEW --restore FILE --key-groups %[2]d`, and start them with %[2]d groups", s.Name, next.KeyGroups)
		case s.Windowed() != next.Windowed():
			d, why = Difference{Name: "window", Was: (*duration)(&s.Window).String(), Now: (*duration)(&next.Window).String()},
				"a write stays windowed or unwindowed; create a new pipeline for that"
		case !s.Windowed() && reflect.TypeFor[Spec]().Field(one.index[0]).Type == reflect.TypeFor[Files]():
			why = "an unwindowed write commits all its files at once, and alike; end it, and create a new pipeline for the new settings"
		default:
			continue
		}
		return Errorf("pipeline %s: %s, but %s", s.Name, d, why)
	}
	return nil
}

// instead says what to do in place of changing a fixed setting.
func (s Spec) instead(d Difference) string {
	if d.Name == "partitioner" || d.Name == "skip-shuffle" {
		return "create a new pipeline for it with this one's state: `millrace pause " + s.Name + "`, `millrace export " + s.Name + " FILE`, and `millrace create NEW --restore FILE` with that setting"
	}
	if d.Name != "stream" && s.Stream != "" {
		return "create a new pipeline for it, with --start at the sequence after the one at which `millrace pause " + s.Name + "` stops this one"
	}
	return "create a new pipeline for it"
}

// Unset returns the named settings to their defaults.
func (s *Spec) Unset(names ...string) error {
	for _, name := range names {
		one := lookup(strings.TrimLeft(name, "- "))
		if one.name == "" {
			return fmt.Errorf("--unset %s: there is no such setting", name)
		}
		one.in(s).SetZero()
	}
	return nil
}

// Args returns the flags of the update that revises s to next, each after a space.
func (s Spec) Args(next Spec) string {
	was, now := s.minimal(adoption{settled: true}), next.minimal(adoption{settled: true})
	return now.args(func(one setting) bool {
		// Tuning stays as it is, but for the size that excludes --shards.
		return one.differs(&was, &now) && (one.change == revisable || one.name == "file-size" && s.Shards != next.Shards)
	})
}

// CreateArgs returns the flags that make a pipeline like s, but for its name, each after a space.
func (s Spec) CreateArgs() string {
	least := s.minimal(adoption{settled: true})
	return least.args(func(one setting) bool { return one.name != "name" && one.isSet(&least) })
}

// KeyedOnly returns the spec without its files stage.
func (s Spec) KeyedOnly() Spec {
	if s.Files, s.Window, s.Select, s.Drop = (Files{}), 0, nil, nil; !s.KeyedWindows() && s.Handler == "" {
		s.EventTime = EventTime{}
	}
	return s
}

func (s Spec) args(wanted func(setting) bool) (args string) {
	flags := s.Flags()
	for _, one := range settings {
		if !wanted(one) {
			continue
		}
		switch value := flags.Lookup(one.name).Value; {
		case !one.isSet(&s):
			args += " --unset " + one.name
		case value.Type() == "bool":
			args += " --" + one.name
		case one.list == repeated:
			for _, item := range value.(pflag.SliceValue).GetSlice() {
				args += " --" + one.name + " " + Quote(item)
			}
		default:
			args += " --" + one.name + " " + Quote(spell(value))
		}
	}
	return args
}

// spell writes a value as a person would: 1h, and not 1h0m0s.
func spell(value pflag.Value) string {
	text := value.String()
	if value.Type() == "duration" {
		if strings.HasSuffix(text, "m0s") {
			text = strings.TrimSuffix(text, "0s")
		}
		if strings.HasSuffix(text, "h0m") {
			text = strings.TrimSuffix(text, "0m")
		}
	}
	return text
}
