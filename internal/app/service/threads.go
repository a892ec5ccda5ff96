package service

import (
	"os"
	"runtime"
)

// spareThreads is about how many more goroutines than cores a keyed worker keeps busy under a backlog.
const spareThreads = 6

// FavourRequests lets Go run more goroutines at once than there are cores, unless GOMAXPROCS is set.
//
// While every one of its threads is busy, Go reads the network only each 10 ms, and a look-up waits
// for that twice. The kernel runs a thread that wakes almost at once. Where Go has chosen fewer
// threads than cores, for a CPU quota, more would only use that up sooner, and its choice stands.
func FavourRequests() {
	if cores := runtime.NumCPU(); os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) == cores {
		runtime.GOMAXPROCS(cores + spareThreads)
	}
}
