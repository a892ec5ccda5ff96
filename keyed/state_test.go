package keyed_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/event"
	"github.com/millrace/millrace/keyed"
	"github.com/millrace/millrace/keyed/keyedtest"
)

type (
	oldTotal struct{ Visits int }
	newTotal struct{ Seen int }
)

func oldBuild() keyed.Definition {
	return keyed.Define("h", keyed.Func(func(_ *keyed.Context, s *oldTotal, _ event.Event) error { s.Visits++; return nil }))
}

func newBuild(options ...keyed.Option) keyed.Definition {
	return keyed.Define("h", keyed.Func(func(_ *keyed.Context, s *newTotal, _ event.Event) error { s.Seen++; return nil }), options...)
}

func TestARenamedFieldIsReported(t *testing.T) {
	p := keyedtest.New(t, oldBuild(), keyedtest.Config{Key: "k"})
	p.Send(`{"k":"a"}`, `{"k":"b"}`)
	p.Upgrade(newBuild())
	p.Send(`{"k":"a"}`, `{"k":"b"}`)
	p.Restart()
	if lost := p.UnknownFields(); !slices.Equal(lost, []string{"Visits"}) {
		t.Errorf("the unknown fields are %q", lost)
	}
}

func TestAMigrationKeepsARenamedField(t *testing.T) {
	p := keyedtest.New(t, oldBuild(), keyedtest.Config{Key: "k"})
	p.Send(`{"k":"a"}`, `{"k":"idle"}`)
	p.Upgrade(newBuild(keyed.Migrate(2, func(from int, state json.RawMessage) (json.RawMessage, error) {
		if from != 0 {
			return nil, errors.New("migrated twice")
		}
		return bytes.Replace(state, []byte("Visits"), []byte("Seen"), 1), nil
	})))
	p.Send(`{"k":"a"}`, `{"k":"a"}`)
	for key, want := range map[string]int{"a": 3, "idle": 1} {
		if got, _ := keyedtest.State[newTotal](p, key); got.Seen != want || len(p.UnknownFields()) > 0 {
			t.Errorf("%s has %+v, and %q are unknown", key, got, p.UnknownFields())
		}
	}
	p.Upgrade(oldBuild())
	if err := p.Try(`{"k":"a"}`); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("an older build read newer state: %v", err)
	}
	if newBuild(keyed.Migrate(0, nil)).Err() == nil {
		t.Error("a migration to version 0 is taken")
	}
}

func TestMaxAttemptsMakesADeadLetter(t *testing.T) {
	failing := keyed.Define("h", keyed.Func(func(*keyed.Context, *int, event.Event) error { return errors.New("refused") }))
	p := keyedtest.New(t, failing, keyedtest.Config{Key: "k", MaxAttempts: 2})
	p.Send(`{"k":"a"}`)
	if dead := p.DeadLetters(); len(dead) != 1 || dead[0].Reason != "--max-attempts 2 reached: refused" {
		t.Errorf("the dead letters are %+v", dead)
	}
}
