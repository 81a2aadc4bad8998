// Go's implementation of the workloads. Usage: go_peer WORKLOAD PROCS N
//
// Prints one line, WORKLOAD VALUE UNIT; lower is better. Each workload has a
// equivalent in ../src, whose comments say what it measures.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

type workload struct {
	run  func(n int) float64
	unit string
}

// The programs and the features add themselves.
var workloads = map[string]workload{
	"spawn":         {spawn, "ns/task"},
	"skynet":        {skynet, "ms"},
	"yield":         {yield, "ns/yield"},
	"pingpong":      {func(n int) float64 { return ring(2, 0, n) }, "ns/roundtrip"},
	"ring":          {func(n int) float64 { return ring(1000, 1, splitCount(n, 1000)) / 1000 }, "ns/hop"},
	"mpmc":          {mpmc, "ns/msg"},
	"select":        {selectFour, "ns/msg"},
	"mutex":         {mutex, "ns/lock"},
	"sleep":         {sleep, "us_p99"},
	"parked_mem":    {parkedMem, "bytes/task"},
	"parked_time":   {parkedTime, "ns/task"},
	"echo":          {echo, "ns/roundtrip"},
	"pairs_latency": {func(n int) float64 { return sleepUnderLoad(n, 100, func() { ring(2, 0, 10_000) }) }, "us_p99"},
	"hog_latency":   {func(n int) float64 { return sleepUnderLoad(n, 2, spin) }, "us_p99"},
	"block_latency": {func(n int) float64 { return sleepUnderLoad(n, 4, block) }, "us_p99"},
	"short_syscall": {shortSyscall, "ns/call"},
	"fib":           {fibs, "ms"},
	"echo_yielding": {echoYielding, "us_p99"},
	"fan_out":       {fanOut, "us_p99"},
	"short_sleep":   {shortSleep, "us_median"},
	"sleepers_cpu":  {sleepersCPU, "cpu_percent"},
	"tickers":       {tickers, "cpu_ns/tick"},
	"spinners":      {spinners, "cores"},
	// Go declares every call that its library makes, so one workload stands for both.
	"behind_declared":   {behindBlocking, "us_median"},
	"behind_undeclared": {behindBlocking, "us_median"},
	"behind_waker":      {behindWaker, "us_median"},
}

// Go has one kind of task, so its channel stands for the other crates' primitives.
func init() {
	workloads["std_condvar"] = workloads["pingpong"]
	workloads["std_mpsc"] = workloads["pingpong"]
	workloads["std_echo"] = workloads["echo"]
	for _, name := range []string{"declared_loop", "undeclared_loop"} {
		workloads[name] = workload{func(n int) float64 { elapsed, _ := loopOverCalls(n); return elapsed }, "ns/call"}
		workloads[name+"_cpu"] = workload{func(n int) float64 { _, cpu := loopOverCalls(n); return cpu }, "cpu_ns/call"}
	}
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: go_peer WORKLOAD PROCS N")
	}
	name, procs, n := os.Args[1], must(strconv.Atoi(os.Args[2])), must(strconv.Atoi(os.Args[3]))
	w, ok := workloads[name]
	if !ok || procs < 1 || n < 1 {
		log.Fatal("unknown workload, or PROCS or N below 1")
	}
	runtime.GOMAXPROCS(procs)
	switch name {
	case "parked_mem", "parked_time": // cold: a warm-up would leave stacks to reuse
	case "sleep": // short at any N
		w.run(n)
	case "fib":
		w.run(max(n-5, 1))
	default:
		w.run(splitCount(n, 10))
	}
	fmt.Printf("%s %.3f %s\n", name, w.run(n), w.unit)
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func check(actual, expected int) {
	if actual != expected {
		log.Fatalf("wrong result: got %d, expected %d", actual, expected)
	}
}

func splitCount(n, parts int) int                 { return max(n/parts, 1) }
func sumRange(n int) int                          { return n * (n - 1) / 2 }
func elapsedNsPer(start time.Time, n int) float64 { return float64(time.Since(start)) / float64(n) }
func elapsedMs(start time.Time) float64           { return elapsedNsPer(start, 1e6) }

func percentileUs(delays []time.Duration, percent int) float64 {
	slices.Sort(delays)
	if delays[0] < 0 {
		log.Fatal("a sleep ended early")
	}
	return float64(delays[(len(delays)*percent+99)/100-1]) / 1e3
}

func p99us(delays []time.Duration) float64    { return percentileUs(delays, 99) }
func medianUs(delays []time.Duration) float64 { return percentileUs(delays, 50) }

// computeDigest returns a 32-bit digest of value.
//
//go:noinline
func computeDigest(value, rounds int) int {
	x := uint64(value+1) * 0x9e3779b97f4a7c15
	for range rounds {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return int(x >> 32)
}

// spawnTasks starts f(0) to f(k-1) as goroutines; join waits and sums their results.
func spawnTasks(k int, f func(i int) int) (join func() int) {
	var wg sync.WaitGroup
	var sum atomic.Int64
	for i := range k {
		wg.Go(func() { sum.Add(int64(f(i))) })
	}
	return func() int {
		wg.Wait()
		return int(sum.Load())
	}
}
