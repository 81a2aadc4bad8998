// Trees of tasks that report over channels.

package main

import (
	"log"
	"time"
)

const nodeCount = 341

func countAggregatedNodes(n int) int { return nodeCount * splitCount(n, nodeCount) }

func reportTree(n int) int { return sumSubtree(0, n) }

func sumSubtree(first, size int) int {
	if size == 1 {
		return first
	}
	reports := make(chan int, 4)
	step := (size + 3) / 4
	for offset := 0; offset < size; offset += step {
		go func() { reports <- sumSubtree(first+offset, min(step, size-offset)) }()
	}
	return sumOf((size+step-1)/step, func(int) int { return <-reports })
}

func startNode(size int, report chan<- int) chan<- struct{} {
	queries := make(chan struct{})
	go func() {
		reports := make(chan int)
		children := make([]chan<- struct{}, min(4, size-1))
		for i := range children {
			children[i] = startNode(size/4, reports)
			defer close(children[i])
		}
		for range queries {
			for _, child := range children {
				child <- struct{}{}
			}
			report <- 1 + sumOf(len(children), func(int) int { return <-reports })
		}
	}()
	return queries
}

func aggregation(n int) int {
	reports := make(chan int)
	root := startNode(nodeCount, reports)
	defer close(root)
	return sumOf(splitCount(n, nodeCount), func(int) int {
		root <- struct{}{}
		return <-reports
	})
}

func bisection(n int) int { return sumHalves(0, n) }

func sumHalves(first, size int) int {
	if size == 1 {
		return first
	}
	answers := make(chan int)
	go func() { answers <- sumHalves(first, size/2) }()
	return sumHalves(first+size/2, size-size/2) + <-answers
}

func scatterGather(n int) int {
	runQuery := func(int) (sum int) {
		answers, deadline := make(chan int, 8), time.After(longTimeout)
		for range 8 {
			go func() { answers <- 1 }()
		}
		for range 8 {
			select {
			case v := <-answers:
				sum += v
			case <-deadline:
				log.Fatal("timed out")
			}
		}
		return sum
	}
	return spawnTasks(8, func(int) int { return sumOf(splitCount(n, 64), runQuery) })()
}
