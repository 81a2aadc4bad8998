// The scheduler's basic operations.

package main

import (
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func spawn(n int) float64 {
	var wg sync.WaitGroup
	var count atomic.Int64
	task := func() {
		count.Add(1)
		wg.Done()
	}
	waves := splitCount(n, 1000)
	start := time.Now()
	for range waves {
		wg.Add(1000)
		for range 1000 {
			go task()
		}
		wg.Wait()
	}
	check(int(count.Load()), waves*1000)
	return elapsedNsPer(start, waves*1000)
}

// A WaitGroup and result slots are Go's join handles; they beat a channel of 10.
func skynetNode(out *int, parent *sync.WaitGroup, first, size int) {
	if size == 1 {
		*out = first
	} else {
		var children struct {
			wg   sync.WaitGroup
			sums [10]int
		}
		children.wg.Add(10)
		for i := range 10 {
			go skynetNode(&children.sums[i], &children.wg, first+i*(size/10), size/10)
		}
		children.wg.Wait()
		for _, sum := range children.sums[:] {
			*out += sum
		}
	}
	parent.Done()
}

func skynet(n int) float64 {
	if strings.TrimRight(strconv.Itoa(n), "0") != "1" {
		log.Fatal("N must be a power of 10")
	}
	var sum int
	var wg sync.WaitGroup
	wg.Add(1)
	start := time.Now()
	go skynetNode(&sum, &wg, 0, n)
	wg.Wait()
	check(sum, sumRange(n))
	return elapsedMs(start)
}

func yield(n int) float64 {
	each := splitCount(n, 100)
	start := time.Now()
	check(spawnTasks(100, func(int) (done int) {
		for range each {
			runtime.Gosched()
			done++
		}
		return done
	})(), each*100)
	return elapsedNsPer(start, each*100)
}

// ring passes one token around size tasks, the caller among them; ns per lap.
func ring(size, capacity, laps int) float64 {
	head := make(chan int, capacity)
	tail := head
	for range size - 1 {
		in, out := tail, make(chan int, capacity)
		go func() {
			for v := range in {
				out <- v + 1
			}
			close(out)
		}()
		tail = out
	}
	token := 0
	start := time.Now()
	for range laps {
		head <- token + 1
		token = <-tail
	}
	result := elapsedNsPer(start, laps)
	close(head)
	<-tail
	check(token, laps*size)
	return result
}

func produce(c chan<- int, n int) int {
	for v := range n {
		c <- v
	}
	return n
}

func mpmc(n int) float64 {
	each := splitCount(n, 4)
	c := make(chan int, 128)
	start := time.Now()
	producers := spawnTasks(4, func(int) int { return produce(c, each) })
	consumers := spawnTasks(4, func(int) (sum int) {
		for v := range c {
			sum += v
		}
		return sum
	})
	producers()
	close(c)
	check(consumers(), 4*sumRange(each))
	return elapsedNsPer(start, each*4)
}

func selectFour(n int) float64 {
	each := splitCount(n, 4)
	var c [4]chan int
	for i := range c {
		c[i] = make(chan int, 16)
	}
	start := time.Now()
	producers := spawnTasks(4, func(i int) int { return produce(c[i], each) })
	sum := 0
	for range each * 4 {
		select {
		case v := <-c[0]:
			sum += v
		case v := <-c[1]:
			sum += v
		case v := <-c[2]:
			sum += v
		case v := <-c[3]:
			sum += v
		}
	}
	producers()
	check(sum, 4*sumRange(each))
	return elapsedNsPer(start, each*4)
}

func mutex(n int) float64 {
	each := splitCount(n, 100)
	var shared struct {
		sync.Mutex
		count int
	}
	start := time.Now()
	spawnTasks(100, func(int) int {
		for range each {
			shared.Lock()
			shared.count++
			shared.Unlock()
		}
		return 0
	})()
	check(shared.count, each*100)
	return elapsedNsPer(start, each*100)
}

// parkTasks starts n tasks that wait on one channel; release wakes and joins them.
func parkTasks(n int) (release func()) {
	var started, finished sync.WaitGroup
	var count atomic.Int64
	releaseSignal := make(chan struct{})
	task := func() {
		started.Done()
		<-releaseSignal
		count.Add(1)
		finished.Done()
	}
	started.Add(n)
	finished.Add(n)
	for range n {
		go task()
	}
	started.Wait()
	return func() {
		check(int(count.Load()), 0)
		close(releaseSignal)
		finished.Wait()
		check(int(count.Load()), n)
	}
}

// getMemoryBytes returns VmRSS + VmPTE in bytes.
func getMemoryBytes() (bytes int) {
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/status")))) {
		if f := strings.Fields(line); f[0] == "VmRSS:" || f[0] == "VmPTE:" {
			bytes += must(strconv.Atoi(f[1])) * 1024
		}
	}
	return bytes
}

func parkedMem(n int) float64 {
	before := getMemoryBytes()
	release := parkTasks(n)
	grown := getMemoryBytes() - before
	release()
	return float64(grown) / float64(n)
}

func parkedTime(n int) float64 {
	start := time.Now()
	parkTasks(n)()
	return elapsedNsPer(start, n)
}

func shortSyscall(n int) float64 {
	parent, sum := os.Getppid(), 0
	start := time.Now()
	for range n {
		pid, _, _ := syscall.Syscall(syscall.SYS_GETPPID, 0, 0, 0)
		sum += int(pid)
	}
	check(sum, parent*n)
	return elapsedNsPer(start, n)
}

func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

func fibs(n int) float64 {
	expected, next := 0, 1
	for range n {
		expected, next = next, expected+next
	}
	start := time.Now()
	check(spawnTasks(64, func(int) int { return fib(n) })(), 64*expected)
	return elapsedMs(start)
}
