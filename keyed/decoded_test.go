package keyed

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

func TestOnlyTypesThatJSONGivesBackStayDecoded(t *testing.T) {
	type (
		item struct {
			Name string
			At   time.Time
		}
		list   struct{ Next *list }
		cached struct {
			N int `json:"-"`
		}
	)
	for want, values := range map[bool][]any{
		true: {0, map[string]struct{}{}, []item{}, map[int][2]item{}, struct {
			Seen *map[string]bool
			At   *time.Time
		}{}},
		false: {list{}, cached{}, []cached{}, []*item{}, map[string][]string{}, map[string]any{}, json.RawMessage{}, map[time.Time]int{}, [2][]int{}},
	} {
		for _, v := range values {
			if keepable(reflect.TypeOf(v), false) != want {
				t.Errorf("keepable(%T) is %t", v, !want)
			}
		}
	}
}
