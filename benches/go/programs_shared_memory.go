// Programs that share memory.

package main

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

func generateUnsorted(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = computeDigest(i, 1)
	}
	return values
}

func orderChecksum(values []int) (sum int) {
	for _, v := range values {
		sum = sum*31 + v
	}
	return sum
}

func sortedChecksum(n int) int {
	values := generateUnsorted(n)
	slices.Sort(values)
	return orderChecksum(values)
}

func sortInParallel(values, scratch []int) {
	if len(values) <= 32 {
		for i := 1; i < len(values); i++ {
			for j := i; j > 0 && values[j-1] > values[j]; j-- {
				values[j-1], values[j] = values[j], values[j-1]
			}
		}
		return
	}
	middle := len(values) / 2
	var wg sync.WaitGroup
	wg.Go(func() { sortInParallel(values[:middle], scratch[:middle]) })
	sortInParallel(values[middle:], scratch[middle:])
	wg.Wait()
	copy(scratch, values)
	left, right := 0, middle
	for i := range values {
		if right == len(scratch) || (left < middle && scratch[left] <= scratch[right]) {
			values[i] = scratch[left]
			left++
		} else {
			values[i] = scratch[right]
			right++
		}
	}
}

func mergeSort(n int) int {
	values := generateUnsorted(n)
	sortInParallel(values, make([]int, n))
	return orderChecksum(values)
}

func crawler(n int) int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	var sum atomic.Int64
	seen := make([]bool, n)
	var visit func(page int)
	visit = func(page int) {
		mu.Lock()
		wasSeen := seen[page]
		seen[page] = true
		mu.Unlock()
		if wasSeen {
			return
		}
		wg.Go(func() {
			digest := runJob(page)
			sum.Add(int64(digest))
			for _, link := range [...]int{2*page + 1, 2*page + 2, digest} {
				visit(link % n)
			}
		})
	}
	visit(0)
	wg.Wait()
	return int(sum.Load())
}

func cacheKey(task, i int) int {
	if i%100 == 99 {
		return 256 + task*1000 + i
	}
	return (task + i*7) % 256
}

func load(key int) int { return computeDigest(key, 10) }

func cacheChecksum(n int) int {
	return sumOf(32, func(task int) int {
		return sumOf(splitCount(n, 32), func(i int) int { return load(cacheKey(task, i)) })
	})
}

func rwlockCache(n int) int {
	type entry struct {
		filled     bool
		key, value int
	}
	var mu sync.RWMutex
	cache := make([]entry, 1024)
	return spawnTasks(32, func(task int) (sum int) {
		for i := range splitCount(n, 32) {
			key := cacheKey(task, i)
			mu.RLock()
			e := cache[key%1024]
			mu.RUnlock()
			if !e.filled || e.key != key {
				e = entry{true, key, load(key)}
				mu.Lock()
				cache[key%1024] = e
				mu.Unlock()
			}
			sum += e.value
		}
		return sum
	})()
}

// errGroup replaces golang.org/x/sync/errgroup, so that this module needs no download.
type errGroup struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	slots  chan struct{}
	wg     sync.WaitGroup
}

// newErrGroup takes a limit of 0 as none.
func newErrGroup(limit int) *errGroup {
	g := new(errGroup)
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	if limit > 0 {
		g.slots = make(chan struct{}, limit)
	}
	return g
}

func (g *errGroup) Go(f func() error) {
	if g.slots != nil {
		g.slots <- struct{}{}
	}
	g.wg.Add(1)
	go func() {
		defer g.wg.Done()
		if err := f(); err != nil {
			g.cancel(err)
		}
		if g.slots != nil {
			<-g.slots
		}
	}()
}

func (g *errGroup) Wait() error {
	g.wg.Wait()
	defer g.cancel(nil)
	return context.Cause(g.ctx)
}

func limitedGroup(n int) int {
	var sum atomic.Int64
	group := newErrGroup(16)
	for v := range n {
		group.Go(func() error {
			runtime.Gosched()
			sum.Add(int64(runJob(v)))
			return group.ctx.Err()
		})
	}
	must(0, group.Wait())
	return int(sum.Load())
}

func condvarQueue(n int) int {
	var mu sync.Mutex
	notFull, notEmpty := sync.NewCond(&mu), sync.NewCond(&mu)
	var queue [32]int
	var head, length int
	each := splitCount(n, 4)
	producers := spawnTasks(4, func(int) int {
		for v := range each {
			mu.Lock()
			for length == len(queue) {
				notFull.Wait()
			}
			queue[(head+length)%len(queue)] = v
			length++
			mu.Unlock()
			notEmpty.Signal()
		}
		return 0
	})
	consumers := spawnTasks(4, func(int) (sum int) {
		for range each {
			mu.Lock()
			for length == 0 {
				notEmpty.Wait()
			}
			sum += queue[head]
			head, length = (head+1)%len(queue), length-1
			mu.Unlock()
			notFull.Signal()
		}
		return sum
	})
	return producers() + consumers()
}
