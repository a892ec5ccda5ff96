//go:build integration

package chaos

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testkit/proctest"
)

var (
	lastingFaults   = flag.Int("lasting-faults", 1, "faults in each of the four phases of TestStateThatLasts")
	lastingClusters = flag.Bool("lasting-clusters", false, "give TestStateThatLasts two clusters, and not two lone servers")
)

const customers = 300

// An order's ID is its number among all, from which its other fields follow.
func order(id int) (customer string, number int, points int64) {
	return "c" + strconv.Itoa(id%customers), id/customers + 1, int64(id%97 + 1)
}

type account struct {
	Orders    int
	Available int64
	Held      map[string]int64
}

// A site is a NATS, and the copies of examples/points that run on it.
type site struct {
	t         *testing.T
	shell     proctest.Shell
	url       string
	js        jetstream.JetStream
	addresses []string
	services  *fleet
}

func newSite(t *testing.T) *site {
	start := proctest.StartNATS
	if *lastingClusters {
		start = proctest.StartCluster
	}
	server := start(t)
	return &site{t: t, shell: proctest.NewShell(t, "NATS_URL="+server.URL()), url: server.URL(), js: server.JetStream(), addresses: []string{proctest.Address(t), proctest.Address(t)}}
}

func (s *site) serve() {
	s.services = startFleet(s.t, "points service", len(s.addresses), func(i int) *proctest.Process {
		return s.shell.Start("points", "-server", s.url, "-http", s.addresses[i], "-hold", "5s")
	})
}

func (s *site) account(ctx context.Context, service int, customer string) (a account, ok bool) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.addresses[service%len(s.addresses)]+"/accounts/"+customer, nil)
	response, err := (&http.Client{Timeout: 2 * time.Second}).Do(request)
	if err != nil {
		return a, false
	}
	defer response.Body.Close()
	return a, response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(&a) == nil
}

// use publishes orders and looks accounts up, until stop. No answer may be older than an earlier one.
func (s *site) use(orders *int, seen map[string]int) (stop func()) {
	stopOrders := background(s.t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(4 * time.Millisecond) {
			customer, _, points := order(*orders)
			patient, cancel := context.WithTimeout(context.Background(), proctest.Deadline)
			_, err := s.js.Publish(patient, "millrace.points.in", fmt.Appendf(nil, `{"id":"%d","customer":%q,"points":%d}`, *orders, customer, points))
			if cancel(); err != nil {
				s.t.Errorf("publishing: %v", err)
				return
			}
			*orders++
		}
	})
	stopLookUps := background(s.t, func(ctx context.Context) {
		for i := 0; ctx.Err() == nil; i++ {
			customer, _, _ := order(i % 7)
			if a, ok := s.account(ctx, i, customer); ok && a.Orders < seen[customer] {
				s.t.Errorf("%s has %d orders, after an answer with %d", customer, a.Orders, seen[customer])
			} else if ok {
				seen[customer] = a.Orders
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	return func() { stopOrders(); stopLookUps() }
}

// suffer has faults strike from the moment that a change is stored, and returns when that is in force.
func (s *site) suffer(update ...string) {
	if len(update) > 0 {
		s.shell.Run("millrace", append([]string{"update", "points"}, update...)...)
	}
	faults := []fault{s.services.kill()}
	if *lastingFaults > 1 {
		faults = append(faults, s.services.pause())
	}
	storm(s.t, func(struck int) bool { return struck >= *lastingFaults }, lane{leaseTime / 10, faults})
	s.shell.Run("millrace", "wait", "points")
}

func TestStateThatLasts(t *testing.T) {
	t.Parallel()
	first, second := newSite(t), newSite(t)
	orders, seen := 0, map[string]int{}
	first.serve()
	stop := first.use(&orders, seen)
	first.suffer()
	first.suffer("--key-groups", "256")
	first.suffer("--key-groups", "5")
	stop()
	first.shell.Run("millrace", "pause", "points")
	file := first.shell.Dir + "/points.state"
	t.Log(first.shell.Run("millrace", "export", "points", file))
	first.services.resize(0)

	second.shell.Run("millrace", "create", "points", "--restore", file, "--key-groups", "12", "--partitioner", "kafka")
	second.serve()
	stop = second.use(&orders, seen)
	second.suffer()
	stop()
	second.shell.Run("millrace", "wait", "points")

	// Every order's timer has fired once, wherever it was set.
	want := map[string]account{}
	for id := range orders {
		customer, number, points := order(id)
		want[customer] = account{Orders: number, Available: want[customer].Available + points}
	}
	for customer, wanted := range want {
		var got account
		proctest.Eventually(t, "the timers of "+customer, func() (ok bool) {
			got, ok = second.account(t.Context(), wanted.Orders, customer)
			return ok && len(got.Held) == 0
		})
		if got.Orders != wanted.Orders || got.Available != wanted.Available {
			t.Errorf("%s has %+v, want %+v", customer, got, wanted)
		}
	}
	// Every order has one receipt, in its customer's order, across both sites.
	receipts := map[string]int{}
	for _, s := range []*site{first, second} {
		for data := range stored(t, s.js, "millrace.points.out.0") {
			var r struct {
				ID     int `json:"id,string"`
				Number int
			}
			must(t, json.Unmarshal(data, &r))
			customer, number, _ := order(r.ID)
			if receipts[customer]++; r.Number != number || receipts[customer] != number {
				t.Fatalf("receipt %d of %s is %s", receipts[customer], customer, data)
			}
		}
	}
	for customer, wanted := range want {
		if receipts[customer] != wanted.Orders {
			t.Errorf("%s has %d receipts for %d orders", customer, receipts[customer], wanted.Orders)
		}
	}
	t.Logf("%d orders", orders)
	second.services.resize(0)
}
