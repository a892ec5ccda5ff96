package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/pipeline/control"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/partition"
)

// sourceStream is the stream that a source fills, on the subjects events.GROUP.
const sourceStream = "EVENTS"

// syncing says whether a server syncs each write before it acknowledges it.
type syncing bool

const synced, unsynced syncing = true, false

// A cluster is one nats-server process, or several.
type cluster struct {
	t       *trial
	nodes   []*process
	configs []string
	url     string
	js      jetstream.JetStream
}

func (t *trial) startNATS(nodes int, sync syncing) *cluster {
	c := &cluster{t: t}
	var urls, listens, routes []string
	for range nodes {
		listens = append(listens, t.freeAddress())
		routes = append(routes, strconv.Quote("nats://"+listens[len(listens)-1]))
	}
	for i := range nodes {
		address := t.freeAddress()
		config := fmt.Sprintf("server_name: n%d\nlisten: %q\n", i, address)
		if nodes > 1 {
			config += fmt.Sprintf("cluster {name: bench, listen: %q, routes: [%s]}\n", listens[i], strings.Join(routes, ","))
		}
		c.configs = append(c.configs, config+fmt.Sprintf("jetstream {\nstore_dir: %q\n", t.path("nats")))
		urls = append(urls, "nats://"+address)
	}
	c.url = strings.Join(urls, ",")
	c.boot(sync)
	return c
}

func (c *cluster) boot(sync syncing) {
	t, end := c.t, "}\n"
	if sync {
		end = "sync_interval: always\n}\n"
	}
	c.nodes = nil
	for _, config := range c.configs {
		c.nodes = append(c.nodes, t.start(t.nats, "-c", t.writeFile(t.path("config"), config+end)))
	}
	t.servers = append(t.servers, c.nodes...)
	conn, err := nats.Connect(c.url, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1),
		nats.ReconnectWait(20*time.Millisecond), nats.ReconnectJitter(0, 0))
	t.must(err)
	t.cleanup(conn.Close)
	c.js, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*loadBatch))
	t.must(err)
	t.await("JetStream to place a stream", func() bool {
		ctx, cancel := context.WithTimeout(t.ctx, time.Second)
		defer cancel()
		if !conn.IsConnected() {
			return false
		}
		_, err := c.js.CreateStream(ctx, jetstream.StreamConfig{Name: "READY", Replicas: len(c.nodes)})
		return err == nil
	})
}

// startSyncing restarts the servers. Set-up that takes many messages is done
// before this, as it would take minutes with a sync for each.
func (c *cluster) startSyncing() {
	c.js.Conn().Close()
	for _, node := range c.nodes {
		node.stop()
	}
	c.boot(synced)
}

func (c *cluster) flags() []string { return []string{"--server", c.url} }

func (c *cluster) pipeline(name string) *control.Pipeline {
	registry, err := control.NewRegistry(c.js)
	c.t.must(err)
	c.t.cleanup(registry.Close)
	p, err := registry.Get(c.t.ctx, name)
	c.t.must(err)
	return p
}

// loadBatch is how many messages a loader leaves unacknowledged.
const loadBatch = 2000

// load publishes all the messages that produce sends, and checks every ack.
func (c *cluster) load(produce func(send func(*nats.Msg))) {
	var acks []jetstream.PubAckFuture
	settle := func() {
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				c.t.must(fmt.Errorf("publishing to %s: %w", ack.Msg().Subject, err))
			case <-c.t.ctx.Done():
				c.t.must(c.t.ctx.Err())
			}
		}
		acks = acks[:0]
	}
	produce(func(m *nats.Msg) {
		ack, err := c.js.PublishMsgAsync(m)
		c.t.must(err)
		if acks = append(acks, ack); len(acks) == loadBatch {
			settle()
		}
	})
	settle()
}

// A source is a workload in a stream, partitioned as a default pipeline would have it.
type source struct {
	workload
	pack int // events in a message
}

func defaultScheme() partition.Scheme {
	return partition.Scheme{Partitioner: partition.Flink, KeyType: partition.String, Groups: 128}
}

// message carries lines of JSON: one as it is, and more as a pack.
func message(subject string, lines []byte, pack bool) *nats.Msg {
	if pack {
		return &nats.Msg{Subject: subject, Data: lines, Header: nats.Header{"Content-Type": {record.ContentTypePack}}}
	}
	return &nats.Msg{Subject: subject, Data: lines[:len(lines)-1]}
}

// source returns a syncing server that holds the events in sourceStream.
func (t *trial) source(s source) *cluster {
	s.shaped = false
	if c := t.job.sources[s]; c != nil {
		return c
	}
	c := t.job.owner.startNATS(1, unsynced)
	_, err := c.js.CreateStream(t.ctx, jetstream.StreamConfig{Name: sourceStream, Subjects: []string{"events.*"}})
	t.must(err)
	c.load(func(send func(*nats.Msg)) {
		scheme := defaultScheme()
		lines, counts := make([][]byte, scheme.Groups), make([]int, scheme.Groups)
		flush := func(group int) {
			if counts[group] > 0 {
				send(message("events."+strconv.Itoa(group), lines[group], s.pack > 1))
				lines[group], counts[group] = nil, 0
			}
		}
		for i := range s.events {
			group := scheme.GroupOfBytes(appendKey(nil, s.key(i)))
			lines[group] = append(s.appendJSON(lines[group], i), '\n')
			if counts[group]++; counts[group] == s.pack {
				flush(group)
			}
		}
		for group := range lines {
			flush(group)
		}
	})
	c.startSyncing()
	t.job.sources[s] = c
	return c
}
