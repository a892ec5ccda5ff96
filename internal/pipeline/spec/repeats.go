package spec

import "github.com/spf13/pflag"

// Repeats holds the last value of each list flag that was given several. They add up, but the
// first release kept only the last, and its commands must go on working.
type Repeats map[string]string

// RepeatsIn finds those among the flags that Spec.Flags returned.
func RepeatsIn(flags *pflag.FlagSet) Repeats {
	r := Repeats{}
	flags.VisitAll(func(f *pflag.Flag) {
		if l, ok := f.Value.(*commaList); ok && f.Changed && l.last != *l.text {
			r[f.Name] = l.last
		}
	})
	return r
}

// KeepLast gives s the last values alone.
func (r Repeats) KeepLast(s *Spec) {
	for name, last := range r {
		lookup(name).in(s).SetString(last)
	}
}
