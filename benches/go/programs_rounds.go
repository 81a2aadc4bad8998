// Programs whose tasks advance in synchronized rounds.

package main

import (
	"math"
	"sync/atomic"
)

const barrierSize = 200

func computeSquareRoot(n int) int { return int(math.Sqrt(float64(n))) }

func sumWeighted(count int, getValue func(index int) int) int {
	return sumOf(count, func(index int) int { return getValue(index) * (index + 1) })
}

func barrierPhases(n int) int {
	taskCount, phaseCount := splitOperations(n, barrierSize)
	phaseEnd := newCyclicBarrier(taskCount)
	values := [2][]atomic.Int64{make([]atomic.Int64, taskCount), make([]atomic.Int64, taskCount)}
	for index := range taskCount {
		values[0][index].Store(int64(index))
	}
	spawnTasks(taskCount, func(index int) int {
		next := (index + 1) % taskCount
		for phase := range phaseCount {
			values[(phase+1)%2][index].Store(values[phase%2][next].Load() + 1)
			phaseEnd.Wait()
		}
		return 0
	})()
	return sumWeighted(taskCount, func(index int) int { return int(values[phaseCount%2][index].Load()) })
}

func computePhaseChecksum(n int) int {
	taskCount, phaseCount := splitOperations(n, barrierSize)
	return sumWeighted(taskCount, func(index int) int { return (index+phaseCount)%taskCount + phaseCount })
}

type roundMessage struct{ round, value int }

type roundReceiver struct {
	mailbox      <-chan roundMessage
	counts, sums [2]int
}

func (r *roundReceiver) receiveSum(round, count int) int {
	for r.counts[round%2] < count {
		m := <-r.mailbox
		r.counts[m.round%2]++
		r.sums[m.round%2] += m.value
	}
	sum := r.sums[round%2]
	r.counts[round%2], r.sums[round%2] = 0, 0
	return sum
}

func splitGrid(n int) (side, roundCount int) {
	side = min(max(computeSquareRoot(n/4), 1), 100)
	return side, splitCount(n, 4*side*side)
}

func findNeighbours(index, side int) [4]int {
	x, y := index%side, index/side
	getIndex := func(x, y int) int { return y%side*side + x%side }
	return [4]int{getIndex(x+1, y), getIndex(x+side-1, y), getIndex(x, y+1), getIndex(x, y+side-1)}
}

func grid(n int) int {
	side, roundCount := splitGrid(n)
	mailboxes, _ := createMailboxes[roundMessage](side*side, 8)
	results := make(chan int)
	for index, mailbox := range mailboxes {
		neighbours := findNeighbours(index, side)
		go func() {
			receiver, value := roundReceiver{mailbox: mailbox}, index
			for round := range roundCount {
				share := value / 5
				for _, neighbour := range neighbours {
					mailboxes[neighbour] <- roundMessage{round, share}
				}
				value += receiver.receiveSum(round, 4) - 4*share
			}
			results <- value * (index + 1)
		}()
	}
	return sumOf(side*side, func(int) int { return <-results })
}

func computeGridChecksum(n int) int {
	side, roundCount := splitGrid(n)
	values := make([]int, side*side)
	for index := range values {
		values[index] = index
	}
	for range roundCount {
		next := make([]int, len(values))
		for index, value := range values {
			next[index] = value - 4*(value/5)
			for _, neighbour := range findNeighbours(index, side) {
				next[index] += values[neighbour] / 5
			}
		}
		values = next
	}
	return sumWeighted(len(values), func(index int) int { return values[index] })
}

func splitVotes(n int) (actorCount, roundCount int) {
	actorCount = min(max(computeSquareRoot(n), 2), 128)
	return actorCount, splitCount(n, actorCount*(actorCount-1))
}

func allToAll(n int) int {
	actorCount, roundCount := splitVotes(n)
	mailboxes, _ := createMailboxes[roundMessage](actorCount, 2*actorCount)
	return spawnTasks(actorCount, func(index int) (sum int) {
		receiver := roundReceiver{mailbox: mailboxes[index]}
		for round := range roundCount {
			for peer, mailbox := range mailboxes {
				if peer != index {
					mailbox <- roundMessage{round, index}
				}
			}
			sum += receiver.receiveSum(round, actorCount-1)
		}
		return sum
	})()
}

func sumVotes(n int) int {
	actorCount, roundCount := splitVotes(n)
	return roundCount * (actorCount - 1) * sumRange(actorCount)
}
