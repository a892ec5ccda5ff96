package worker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/pipeline/source"
	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/streams"
)

func TestShuffledRecordsOutliveThePacksWhoseMemoryIsUsedAgain(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]spec.Spec{"whole": echoSpec(), "digested": countSpec()} {
		t.Run(name, func(t *testing.T) {
			r, pad := newRig(t, s), strings.Repeat("x", 20_000)
			for pack := range 40 {
				m := streams.Message{Subject: r.p.Inputs().Subject("file", "0"), Header: map[string][]string{"Content-Type": {record.ContentTypePack}}}
				for i := range 20 {
					key := fmt.Sprint("key", pack+i)
					r.want[key]++
					m.Data = fmt.Appendf(m.Data, "{\"k\":%q,\"n\":%d,\"pad\":\"%s\"}\n", key, r.want[key], pad)
				}
				source.Compress(&m, nil)
				_, err := r.p.In().Publish(t.Context(), m)
				r.must(err)
			}
			r.startWith("a", echoHandler())
			r.wait()
			r.checkCounts()
		})
	}
}
