// Programs whose tasks contend for a few resources.

package main

import (
	"context"
	"log"
	"runtime"
	"sync"
)

const (
	philosopherCount   = 25
	lookupClientCount  = 500
	poolClientCount    = 256
	clientsPerResource = 16
)

func countResources(clientCount int) int {
	return (clientCount + clientsPerResource - 1) / clientsPerResource
}

func philosophers(n int) int {
	taskCount, roundCount := splitOperations(n, philosopherCount)
	forks := make([]struct {
		sync.Mutex
		useCount int
	}, taskCount)
	spawnTasks(taskCount, func(index int) int {
		next := (index + 1) % taskCount
		first, second := &forks[min(index, next)], &forks[max(index, next)]
		for range roundCount {
			first.Lock()
			second.Lock()
			first.useCount++
			second.useCount++
			runtime.Gosched()
			second.Unlock()
			first.Unlock()
			runtime.Gosched()
		}
		return 0
	})()
	return sumOf(taskCount, func(index int) int { return forks[index].useCount })
}

func countForkUses(n int) int {
	taskCount, roundCount := splitOperations(n, philosopherCount)
	return 2 * taskCount * roundCount
}

func chooseKey(lookupIndex, keyCount int) int { return computeDigest(lookupIndex, 1) % keyCount }

func singleFlight(n int) int {
	type call struct {
		done  sync.WaitGroup
		value int
	}
	type request struct {
		key   int
		reply chan int
	}
	clientCount, lookupCount := splitOperations(n, lookupClientCount)
	keyCount := countResources(clientCount)
	var mu sync.Mutex
	calls := make([]*call, keyCount)
	backend := make(chan request)
	defer close(backend)
	go func() {
		for r := range backend {
			r.reply <- computeDigest(r.key, 1)
		}
	}()
	getValue := func(key int) int {
		mu.Lock()
		if c := calls[key]; c != nil {
			mu.Unlock()
			c.done.Wait()
			return c.value
		}
		c := new(call)
		c.done.Add(1)
		calls[key] = c
		mu.Unlock()
		reply := make(chan int, 1)
		backend <- request{key, reply}
		c.value = <-reply
		mu.Lock()
		calls[key] = nil
		mu.Unlock()
		c.done.Done()
		return c.value
	}
	return spawnTasks(clientCount, func(client int) int {
		return sumOf(lookupCount, func(index int) int { return getValue(chooseKey(client*lookupCount+index, keyCount)) })
	})()
}

func sumLookups(n int) int {
	clientCount, lookupCount := splitOperations(n, lookupClientCount)
	keyCount := countResources(clientCount)
	return sumOf(clientCount*lookupCount, func(index int) int { return computeDigest(chooseKey(index, keyCount), 1) })
}

func connectionPool(n int) int {
	type connection struct {
		requests, responses chan int
		useCount            int
	}
	clientCount, queryCount := splitOperations(n, poolClientCount)
	connectionCount := countResources(clientCount)
	pool := make(chan *connection, connectionCount)
	for range connectionCount {
		requests, responses := make(chan int, 1), make(chan int, 1)
		defer close(requests)
		go func() {
			for query := range requests {
				responses <- computeDigest(query, 1)
			}
		}()
		pool <- &connection{requests, responses, 0}
	}
	runQuery := func(query int) (response int) {
		ctx, cancel := context.WithTimeout(context.Background(), longTimeout)
		defer cancel()
		var c *connection
		select {
		case c = <-pool:
		case <-ctx.Done():
			log.Fatalf("query %d timed out waiting for a connection", query)
		}
		c.requests <- query
		select {
		case response = <-c.responses:
		case <-ctx.Done():
			log.Fatalf("query %d timed out", query)
		}
		c.useCount++
		pool <- c
		return response
	}
	responseSum := spawnTasks(clientCount, func(int) int { return sumOf(queryCount, runQuery) })()
	return responseSum + sumOf(connectionCount, func(int) int { return (<-pool).useCount })
}

func computePoolChecksum(n int) int {
	clientCount, queryCount := splitOperations(n, poolClientCount)
	return clientCount * sumOf(queryCount, func(query int) int { return computeDigest(query, 1) + 1 })
}
