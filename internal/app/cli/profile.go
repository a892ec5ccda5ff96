package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime/metrics"
	"runtime/pprof"
	"time"
)

// profiler writes the profiles of a whole command, which --pprof cannot do for
// one that is over in a second. Its flag is hidden: it is for the benchmarks.
type profiler struct {
	prefix string
	quit   chan struct{}
	done   chan error
}

// start begins PREFIX.cpu.pprof; PREFIX.heap.pprof, from near the largest live
// heap; and PREFIX.allocs.pprof, from the end.
func (p *profiler) start() error {
	if p.prefix == "" {
		return nil
	}
	cpu, err := os.Create(p.prefix + ".cpu.pprof")
	if err != nil {
		return fmt.Errorf("--pprof-to: %w", err)
	}
	if err := pprof.StartCPUProfile(cpu); err != nil {
		return errors.Join(err, cpu.Close())
	}
	p.quit, p.done = make(chan struct{}), make(chan error)
	go func() {
		err := p.followHeap()
		pprof.StopCPUProfile()
		p.done <- errors.Join(err, cpu.Close(), p.write("allocs"))
	}()
	return nil
}

func (p *profiler) followHeap() (err error) {
	live, largest := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
	for {
		select {
		case <-p.quit:
			return err
		case <-time.After(100 * time.Millisecond):
		}
		if metrics.Read(live); err == nil && live[0].Value.Uint64() > largest+largest/8 {
			largest, err = live[0].Value.Uint64(), p.write("heap")
		}
	}
}

func (p *profiler) write(kind string) error {
	file, err := os.Create(p.prefix + "." + kind + ".pprof")
	if err != nil {
		return err
	}
	return errors.Join(pprof.Lookup(kind).WriteTo(file, 0), file.Close())
}

func (p *profiler) stop() error {
	if p.quit == nil {
		return nil
	}
	close(p.quit)
	return <-p.done
}
