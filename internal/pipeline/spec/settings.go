package spec

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// The values of the tags change and list.
const (
	tunable   = "tunable"   // it holds at once
	revisable = "revisable" // it holds from a source sequence
	repeated  = "repeat"
)

// setting is a field of Spec, as its tags describe it.
type setting struct {
	name, help   string
	change, list string
	needs        []string
	requires     Requirement
	index        []int
}

var settings = describe(reflect.TypeFor[Spec]())

func describe(spec reflect.Type) (all []setting) {
	for _, field := range reflect.VisibleFields(spec) {
		tag := field.Tag.Get
		if tag("help") == "" {
			continue
		}
		one := setting{help: tag("help"), change: tag("change"), list: tag("list"), index: field.Index}
		one.name, _, _ = strings.Cut(tag("json"), ",")
		if word := tag("value"); word != "" {
			one.help = strings.Replace(one.help, word, "`"+word+"`", 1)
		}
		if needs := cmp.Or(tag("needs"), spec.Field(field.Index[0]).Tag.Get("needs")); needs != "" {
			one.needs = strings.Split(needs, ",")
		}
		if requires := cmp.Or(tag("requires"), one.name); requires != "-" && !slices.Contains(firstSettings, one.name) {
			one.requires = Requirement(requires)
		}
		all = append(all, one)
	}
	return all
}

// lookup returns the named setting, which is zero if there is none.
func lookup(name string) setting {
	if i := slices.IndexFunc(settings, func(one setting) bool { return one.name == name }); i >= 0 {
		return settings[i]
	}
	return setting{}
}

func (one setting) in(s *Spec) reflect.Value {
	return reflect.ValueOf(s).Elem().FieldByIndex(one.index)
}

func (one setting) isSet(s *Spec) bool {
	value := one.in(s)
	return !value.IsZero() && (value.Kind() != reflect.Slice || value.Len() > 0)
}

func (one setting) differs(a, b *Spec) bool {
	return (one.isSet(a) || one.isSet(b)) && !reflect.DeepEqual(one.in(a).Interface(), one.in(b).Interface())
}

// IsSet reports whether the named setting has a value.
func (s *Spec) IsSet(name string) bool {
	one := lookup(name)
	return one.name != "" && one.isSet(s)
}

// Tunable reports whether the named setting may change at any time, and hold at once.
func Tunable(name string) bool { return lookup(name).change == tunable }

// Revisable reports whether the named setting may change from a source sequence on.
func Revisable(name string) bool { return lookup(name).change == revisable }

// Flags returns every setting of s by name. Setting a flag changes s.
func (s *Spec) Flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("spec", pflag.ContinueOnError)
	f.SortFlags = false
	for _, one := range settings {
		switch p := one.in(s).Addr().Interface().(type) {
		case pflag.Value:
			f.Var(p, one.name, one.help)
		case *string:
			if one.list == "" {
				f.StringVar(p, one.name, *p, one.help)
			} else {
				f.Var(&commaList{text: p}, one.name, one.help)
			}
		case *bool:
			f.BoolVar(p, one.name, *p, one.help)
		case *int:
			f.Var((*count)(p), one.name, one.help)
		case *time.Duration:
			f.Var((*duration)(p), one.name, one.help)
		case *float64:
			f.Var((*percent)(p), one.name, one.help)
		case *[]string:
			if one.list == repeated {
				f.StringArrayVar(p, one.name, *p, one.help)
			} else {
				f.StringSliceVar(p, one.name, *p, one.help)
			}
		default:
			panic("spec: --" + one.name + " has a type that no flag takes")
		}
	}
	return f
}

// Apply copies to s the settings that are set in another spec's flags. An empty
// value takes a repeated setting away.
func (s *Spec) Apply(from *pflag.FlagSet) (err error) {
	s.Flags().VisitAll(func(to *pflag.Flag) {
		f := from.Lookup(to.Name)
		if list, ok := f.Value.(pflag.SliceValue); ok && f.Changed {
			items := slices.DeleteFunc(slices.Clone(list.GetSlice()), func(item string) bool { return item == "" })
			err = errors.Join(err, to.Value.(pflag.SliceValue).Replace(items))
		} else if f.Changed {
			err = errors.Join(err, to.Value.Set(f.Value.String()))
		}
	})
	return err
}

// AddsUp reports whether the values of a repeated flag of that name all count.
func AddsUp(name string) bool { return lookup(name).list != "" }
