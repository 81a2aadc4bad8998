// One operation of each feature, or of what a Go programmer would use instead.

package main

import (
	"context"
	"net"
	"os"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

func init() {
	for name, run := range map[string]func(n int) float64{
		"join": join, "yield_alone": yieldAlone, "blocking": shortSyscall, "round_trip": roundTrip,
		"buffered": buffered, "select_ready": selectReady, "select_list": selectList,
		"scope": waitGroup, "err_group": errGroupOfTen, "wait_group": waitGroup,
		"mutex_free": mutexFree, "rwlock_read": rwlockRead, "rwlock_write": rwlockWrite,
		"condvar": condvar, "semaphore": semaphore, "barrier": barrier, "once": once,
		"timer": timer, "after_func": afterFunc, "ticker": ticker, "context": contextTimeout,
		"tcp": tcp, "udp": udp, "unix": unix, "block_on": roundTrip, "spawn_async": join,
	} {
		workloads[name] = workload{run, "ns/op"}
		workloads[name+"_thread"] = workload{func(n int) float64 {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			return run(n)
		}, "ns/op"}
	}
}

// timeCount times a loop that must count to n. The loop is the caller's, so that no operation pays for a call.
func timeCount(n int, loop func() int) float64 {
	start := time.Now()
	check(loop(), n)
	return elapsedNsPer(start, n)
}

func roundTrip(n int) float64 { return ring(2, 0, n) }

func join(n int) float64 {
	return timeCount(n, func() (count int) {
		for range n {
			var wg sync.WaitGroup
			wg.Go(func() { count++ })
			wg.Wait()
		}
		return count
	})
}

func yieldAlone(n int) float64 {
	return timeCount(n, func() (count int) {
		for range n {
			runtime.Gosched()
			count++
		}
		return count
	})
}

func buffered(n int) float64 {
	c := make(chan int, 1)
	return timeCount(n, func() (count int) {
		for range n {
			c <- 1
			count += <-c
		}
		return count
	})
}

func selectReady(n int) float64 {
	c := [2]chan int{make(chan int, 1), make(chan int, 1)}
	return timeCount(n, func() (count int) {
		for i := range n {
			c[i%2] <- 1
			select {
			case v := <-c[0]:
				count += v
			case v := <-c[1]:
				count += v
			}
		}
		return count
	})
}

func selectList(n int) float64 {
	var c [8]chan int
	cases := make([]reflect.SelectCase, len(c))
	for i := range c {
		c[i] = make(chan int, 1)
		cases[i] = reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c[i])}
	}
	return timeCount(n, func() (count int) {
		for i := range n {
			c[i%8] <- 1
			_, v, _ := reflect.Select(cases)
			count += int(v.Int())
		}
		return count
	})
}

func mutexFree(n int) float64 {
	var mu sync.Mutex
	return timeCount(n, func() (count int) {
		for range n {
			mu.Lock()
			count++
			mu.Unlock()
		}
		return count
	})
}

func rwlockRead(n int) float64 {
	var mu sync.RWMutex
	return timeCount(n, func() (count int) {
		for range n {
			mu.RLock()
			count++
			mu.RUnlock()
		}
		return count
	})
}

func rwlockWrite(n int) float64 {
	var mu sync.RWMutex
	return timeCount(n, func() (count int) {
		for range n {
			mu.Lock()
			count++
			mu.Unlock()
		}
		return count
	})
}

func semaphore(n int) float64 {
	slots := make(chan struct{}, 4)
	return timeCount(n, func() (count int) {
		for range n {
			slots <- struct{}{}
			count++
			<-slots
		}
		return count
	})
}

func once(n int) float64 {
	var once sync.Once
	value := 0
	return timeCount(n, func() (count int) {
		for range n {
			once.Do(func() { value++ })
			count += value
		}
		return count
	})
}

func timer(n int) float64 {
	return timeCount(n, func() (count int) {
		for range n {
			if time.NewTimer(longTimeout).Stop() {
				count++
			}
		}
		return count
	})
}

func afterFunc(n int) float64 {
	fired := make(chan int, 1)
	return timeCount(n, func() (count int) {
		for range n {
			time.AfterFunc(0, func() { fired <- 1 })
			count += <-fired
		}
		return count
	})
}

func ticker(n int) float64 {
	return timeCount(n, func() (count int) {
		for range n {
			t := time.NewTicker(longTimeout)
			select {
			case <-t.C:
			default:
				count++
			}
			t.Stop()
		}
		return count
	})
}

func contextTimeout(n int) float64 {
	parent, cancel := context.WithCancel(context.Background())
	defer cancel()
	return timeCount(n, func() (count int) {
		for range n {
			child, cancel := context.WithTimeout(parent, longTimeout)
			cancel()
			if child.Err() != nil {
				count++
			}
		}
		return count
	})
}

// timeBatches times batches of ten goroutines, each of which must increment the counter.
func timeBatches(n int, batch func(count *atomic.Int64)) float64 {
	var count atomic.Int64
	return timeCount(splitCount(n, 10)*10, func() int {
		for range splitCount(n, 10) {
			batch(&count)
		}
		return int(count.Load())
	})
}

func waitGroup(n int) float64 {
	return timeBatches(n, func(count *atomic.Int64) {
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { count.Add(1) })
		}
		wg.Wait()
	})
}

func errGroupOfTen(n int) float64 {
	return timeBatches(n, func(count *atomic.Int64) {
		group := newErrGroup(0)
		for range 10 {
			group.Go(func() error {
				count.Add(1)
				return nil
			})
		}
		must(0, group.Wait())
	})
}

func condvar(n int) float64 {
	changed := sync.NewCond(new(sync.Mutex))
	step := 0
	play := func(side int) int {
		changed.L.Lock()
		defer changed.L.Unlock()
		for range n {
			for step%2 != side {
				changed.Wait()
			}
			step++
			changed.Signal()
		}
		return 0
	}
	return timeCount(n, func() int {
		partner := spawnTasks(1, func(int) int { return play(1) })
		play(0)
		partner()
		return step / 2
	})
}

// Go has no barrier; this is the usual one.
type cyclicBarrier struct {
	passed                         *sync.Cond
	size, arrivalCount, generation int
}

func newCyclicBarrier(size int) *cyclicBarrier {
	return &cyclicBarrier{passed: sync.NewCond(new(sync.Mutex)), size: size}
}

// Wait returns true in the last goroutine to arrive.
func (b *cyclicBarrier) Wait() (isLeader bool) {
	b.passed.L.Lock()
	b.arrivalCount++
	if isLeader = b.arrivalCount == b.size; isLeader {
		b.arrivalCount = 0
		b.generation++
		b.passed.Broadcast()
	} else {
		for own := b.generation; own == b.generation; {
			b.passed.Wait()
		}
	}
	b.passed.L.Unlock()
	return isLeader
}

func barrier(n int) float64 {
	roundEnd := newCyclicBarrier(4)
	party := func(int) (led int) {
		for range n {
			if roundEnd.Wait() {
				led++
			}
		}
		return led
	}
	return timeCount(n, func() int {
		others := spawnTasks(3, party)
		return party(0) + others()
	})
}

func timeEcho(n int, client net.Conn) float64 {
	defer client.Close()
	return timeCount(n, func() int { return echoClient(client, n) })
}

func tcp(n int) float64 {
	listener := listen()
	defer listener.Close()
	return timeEcho(n, connectToEcho(listener))
}

func udp(n int) float64 {
	server := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	client := must(net.Dial("udp", server.LocalAddr().String()))
	go func() {
		defer server.Close()
		var buf [256]byte
		for range n {
			length, from, err := server.ReadFromUDPAddrPort(buf[:])
			must(server.WriteToUDPAddrPort(buf[:must(length, err)], from))
		}
	}()
	return timeEcho(n, client)
}

func unix(n int) float64 {
	var ends [2]net.Conn
	for i, fd := range must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)) {
		file := os.NewFile(uintptr(fd), "pair")
		ends[i] = must(net.FileConn(file))
		file.Close()
	}
	go echoServer(ends[1])
	return timeEcho(n, ends[0])
}
