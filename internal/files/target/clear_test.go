package target_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/millrace/millrace/internal/files/commit"
	"github.com/millrace/millrace/internal/files/format"
	"github.com/millrace/millrace/internal/files/target"
	"github.com/millrace/millrace/internal/testkit/faults"
	"github.com/millrace/millrace/internal/testkit/storetest"
	"github.com/millrace/millrace/objstore"
)

func TestATargetHasOneOwner(t *testing.T) {
	ctx, o := t.Context(), newOutput(t)
	changed := orders()
	changed.Inputs = "other input"
	wantOwner := func(want target.Owner) {
		t.Helper()
		if got, err := target.ReadOwner(ctx, o); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("the owner is %+v (%v), want %+v", got, err, want)
		}
	}
	must(t, target.Claim(ctx, o, changed))
	wantOwner(orders())

	namesake := target.Owner{Pipeline: "orders", ID: "id2"}
	refused := []error{target.Claim(ctx, o, namesake)}
	o.remove(commit.OwnerKey)
	for _, err := range append(refused, target.Claim(ctx, o, namesake)) {
		if owned, ok := errors.AsType[*target.OwnedError](err); !ok || owned.Owner.ID != "id1" {
			t.Errorf("got %v, want an OwnedError", err)
		}
		wantMessage(t, err, "another pipeline")
	}

	o.put(commit.OwnerKey, "{")
	wantMessage(t, target.Claim(ctx, o, orders()), "_millrace/owner: the owner file is damaged")
}

func TestAClaimThatLosesARaceNamesTheWinner(t *testing.T) {
	store, in := emptyTarget(t), faults.New()
	reached, release := in.Block(faults.On(faults.Create, commit.OwnerKey))
	defer release()
	lost := make(chan error, 1)
	go func() { lost <- target.Claim(t.Context(), in.Store(store), target.Owner{Pipeline: "slow", ID: "id2"}) }()
	<-reached
	must(t, target.Claim(t.Context(), store, orders()))
	release()
	wantMessage(t, <-lost, "(orders, ID id1)")
}

func TestFinishedNeedsTheLastCommitAndTheMarker(t *testing.T) {
	for _, gone := range []string{"nothing", commit.Success, commit.ManifestKey(2)} {
		o := newOutput(t)
		o.remove(gone)
		if got, err := target.Finished(t.Context(), o); err != nil || got != (gone == "nothing") {
			t.Errorf("with %s gone: got %t, %v", gone, got, err)
		}
	}
}

func TestClearGoesOnAfterAFaultAtAnyPoint(t *testing.T) {
	foreign := []string{"README", "day=1/hour=0/theirs.jsonl", "day=2/_SUCCESS", "day=1/hour=1/_SUCCESS"}
	for _, interrupted := range []bool{false, true} {
		for n, more := 1, true; more; n++ {
			for _, mode := range []faults.Mode{faults.FailBefore, faults.LoseReply} {
				o, in := newOutput(t), faults.New()
				if interrupted {
					o.interrupt()
				}
				for _, key := range foreign {
					o.put(key, "theirs")
				}
				before := len(storetest.Keys(t, o, ""))
				in.At(n, mode)
				err := target.Clear(t.Context(), in.Store(o), jsonLines(t))
				if more = len(in.Fired()) > 0; more != (err != nil) {
					t.Fatalf("after %v: %v", in.Fired(), err)
				}
				if left := len(storetest.Keys(t, o, "")); left < before && left > len(foreign) {
					wantMessage(t, target.Claim(t.Context(), o, orders()), "was being cleared")
				}
				must(t, target.Clear(t.Context(), o, jsonLines(t)))
				storetest.WantKeys(t, o, "", foreign...)
			}
		}
	}
}

func TestClearTouchesNothingThatItCannotAccountFor(t *testing.T) {
	for key, data := range map[string]string{commit.ManifestKey(1): "{", commit.PlanKey("id1", 0): `{"v":99}`, commit.OwnerKey: `{"v":99}`} {
		o := newOutput(t)
		o.put(key, data)
		before := storetest.Keys(t, o, "")
		wantMessage(t, target.Clear(t.Context(), o, jsonLines(t)), key)
		storetest.WantKeys(t, o, "", before...)
	}

	store := emptyTarget(t)
	storetest.Put(t, store, commit.Success, "")
	must(t, target.Clear(t.Context(), store, jsonLines(t)))
	storetest.WantKeys(t, store, "", commit.Success)
	if _, err := target.ReadOwner(t.Context(), store); !errors.Is(err, objstore.ErrNotFound) {
		t.Errorf("got %v, want no owner", err)
	}
}

func jsonLines(t *testing.T) *format.Format {
	f, err := format.New(format.Config{})
	must(t, err)
	return f
}

func TestClearSparesAForeignFileUnderAPlannedName(t *testing.T) {
	o := newOutput(t)
	temp := func(name, data string) commit.File {
		o.put(commit.TempDir+name, data)
		return commit.File{Temp: commit.TempDir + name, Size: int64(len(data)), SHA256: commit.Checksum([]byte(data))}
	}
	a, b := temp("a", "1\n"), temp("b", "2\n")
	var planned commit.PlannedCommit
	for name, f := range map[string]struct {
		from         []commit.File
		ours, theirs string
	}{"copy": {[]commit.File{a}, "1\n", "9\n"}, "join": {[]commit.File{a, b}, "1\n2\n", "2\n1\n"}, "empty": {nil, "", "9\n"}} {
		o.put("our-"+name, f.ours)
		o.put("their-"+name, f.theirs)
		planned.Files = append(planned.Files, commit.PlannedFile{Name: "our-" + name, From: f.from}, commit.PlannedFile{Name: "their-" + name, From: f.from})
	}
	o.put(commit.PlanKey("id1", 3), string((&commit.Plan{V: commit.Version, Commits: []commit.PlannedCommit{planned}}).Encode()))
	must(t, target.Clear(t.Context(), o, jsonLines(t)))
	storetest.WantKeys(t, o, "", "their-copy", "their-empty", "their-join")
}
