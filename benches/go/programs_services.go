// Programs that serve requests.

package main

import (
	"context"
	"log"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

func requestReply(n int) int {
	requests := make(chan chan<- int, 16)
	defer close(requests)
	go func() {
		id := 0
		for reply := range requests {
			reply <- id
			id++
		}
	}()
	return spawnTasks(16, func(int) (sum int) {
		for range splitCount(n, 16) {
			reply := make(chan int, 1)
			requests <- reply
			sum += <-reply
		}
		return sum
	})()
}

func selectTimeout(n int) int {
	events, cancel := make(chan int), make(chan struct{})
	consumers := spawnTasks(8, func(int) (sum int) {
		for {
			select {
			case v := <-events:
				sum += v
			case <-time.After(longTimeout):
				log.Fatal("timed out")
			case <-cancel:
				return sum
			}
		}
	})
	spawnTasks(8, func(int) int { return produce(events, splitCount(n, 8)) })()
	close(cancel)
	return consumers()
}

func hedgedRequest(server context.Context, v int) (answer int) {
	request, cancel := context.WithTimeout(server, longTimeout)
	answers := make(chan int, 1)
	var replicas sync.WaitGroup
	for replica := range 3 {
		replicas.Go(func() {
			call, cancel := context.WithTimeout(request, longTimeout/2)
			defer cancel()
			if replica == v%3 {
				answers <- v
			} else {
				<-call.Done()
			}
		})
	}
	select {
	case answer = <-answers:
	case <-request.Done():
		log.Fatal("timed out")
	}
	cancel()
	replicas.Wait()
	return answer
}

func contextTree(n int) int {
	server, cancel := context.WithCancel(context.Background())
	defer cancel()
	return spawnTasks(8, func(int) int {
		return sumOf(splitCount(n, 8), func(v int) int { return hedgedRequest(server, v) })
	})()
}

func connChurn(n int) int {
	listener := listen()
	defer listener.Close()
	each := splitCount(n, 8)
	var servers sync.WaitGroup
	defer servers.Wait()
	servers.Go(func() {
		for range 8 * each {
			c := must(listener.Accept())
			servers.Go(func() { echoServer(c) })
		}
	})
	return spawnTasks(8, func(int) (correctCount int) {
		for range each {
			c := dial(listener)
			correctCount += echoClient(c, 1)
			must(0, c.SetLinger(0))
			c.Close()
		}
		return correctCount
	})()
}

func threadBridge(n int) int {
	type call struct {
		v     int
		reply chan<- int
	}
	calls := make(chan call, 8)
	var threads sync.WaitGroup
	for range 2 {
		threads.Go(func() {
			runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
			for c := range calls {
				c.reply <- runJob(c.v)
			}
		})
	}
	defer threads.Wait()
	defer close(calls)
	return spawnTasks(8, func(int) int {
		reply := make(chan int, 1)
		return sumOf(splitCount(n, 8), func(v int) int {
			calls <- call{v, reply}
			return <-reply
		})
	})()
}

func splitCancellations(n int) (roundCount, groupCount, groupSize int) {
	taskCount := min(n, 1000)
	groupCount = (taskCount + 49) / 50
	return n / taskCount, groupCount, taskCount / groupCount
}

func cancellationStorm(n int) int {
	roundCount, groupCount, groupSize := splitCancellations(n)
	return sumOf(roundCount, func(int) int {
		root, cancelRoot := context.WithCancel(context.Background())
		var started, finished sync.WaitGroup
		var cancelCount atomic.Int64
		jobs := make(chan int)
		started.Add(groupCount * groupSize)
		for range groupCount {
			parent, cancelParent := context.WithTimeout(root, longTimeout)
			defer cancelParent()
			for range groupSize {
				finished.Go(func() {
					ctx, cancel := context.WithCancel(parent)
					defer cancel()
					started.Done()
					select {
					case job := <-jobs:
						log.Fatalf("unexpected job %d", job)
					case <-ctx.Done():
					}
					if ctx.Err() != nil {
						cancelCount.Add(1)
					}
				})
			}
		}
		started.Wait()
		cancelRoot()
		finished.Wait()
		return int(cancelCount.Load())
	})
}

func countCancellations(n int) int {
	roundCount, groupCount, groupSize := splitCancellations(n)
	return roundCount * groupCount * groupSize
}

const sharingPairCount = 200

func sharedContext(n int) int {
	pairCount := min(n, sharingPairCount)
	valueCount := splitCount(n, pairCount)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return spawnTasks(pairCount, func(int) (sum int) {
		values := make(chan int)
		go func() {
			for range valueCount {
				select {
				case values <- 1:
				case <-ctx.Done():
					return
				}
			}
		}()
		for range valueCount {
			select {
			case value := <-values:
				sum += value
			case <-ctx.Done():
				log.Fatal("cancelled")
			}
		}
		return sum
	})()
}

func countSharedContextValues(n int) int {
	return min(n, sharingPairCount) * splitCount(n, min(n, sharingPairCount))
}
