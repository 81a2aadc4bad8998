// Programs that pass streams of values.

package main

import (
	"sync"
)

func generate(first, end, capacity int) <-chan int {
	out := make(chan int, capacity)
	go func() {
		for v := first; v < end; v++ {
			out <- v
		}
		close(out)
	}()
	return out
}

func drain(c <-chan int) (sum int) {
	for v := range c {
		sum += v
	}
	return sum
}

func runStage(v int) int { return computeDigest(v, 1000) }

func pipeline(n int) int {
	tail := generate(0, n, 16)
	for range 3 {
		in, out := tail, make(chan int, 16)
		go func() {
			for v := range in {
				out <- runStage(v)
			}
			close(out)
		}()
		tail = out
	}
	return drain(tail)
}

func workerPool(n int) int {
	jobs, results := generate(0, n, 64), make(chan int, 64)
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for v := range jobs {
				results <- runJob(v)
			}
		})
	}
	go func() {
		workers.Wait()
		close(results)
	}()
	return drain(results)
}

func pubsub(n int) int {
	var subscriberSenders [32]chan int
	for i := range subscriberSenders {
		subscriberSenders[i] = make(chan int, 16)
	}
	subscribers := spawnTasks(32, func(i int) int { return drain(subscriberSenders[i]) })
	for v := range generate(0, n, 16) {
		for _, receiver := range subscriberSenders {
			receiver <- v
		}
	}
	for _, receiver := range subscriberSenders {
		close(receiver)
	}
	return subscribers()
}

func sieve(n int) (sum int) {
	tail := generate(2, n, 0)
	for {
		prime, ok := <-tail
		if !ok {
			return sum
		}
		sum += prime
		in, out := tail, make(chan int)
		go func() {
			for v := range in {
				if v%prime != 0 {
					out <- v
				}
			}
			close(out)
		}()
		tail = out
	}
}

func sumOfPrimes(n int) (sum int) {
	composite := make([]bool, n)
	for v := 2; v < n; v++ {
		if !composite[v] {
			sum += v
			for multiple := v * v; multiple < n; multiple += v {
				composite[multiple] = true
			}
		}
	}
	return sum
}
