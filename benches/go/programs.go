// Whole programs. Each returns a checksum of its input.

package main

import (
	"time"
)

const (
	smallInput = 64
	// No timeout is meant to expire.
	longTimeout = time.Minute
)

func init() {
	for name, p := range map[string]struct{ run, expected func(n int) int }{
		"pipeline":           {pipeline, func(n int) int { return sumOf(n, func(v int) int { return runStage(runStage(runStage(v))) }) }},
		"worker_pool":        {workerPool, sumOfJobs},
		"request_reply":      {requestReply, func(n int) int { return sumRange(16 * splitCount(n, 16)) }},
		"select_timeout":     {selectTimeout, sumEightRanges},
		"context_tree":       {contextTree, sumEightRanges},
		"merge_sort":         {mergeSort, sortedChecksum},
		"crawler":            {crawler, sumOfJobs},
		"rwlock_cache":       {rwlockCache, cacheChecksum},
		"limited_group":      {limitedGroup, sumOfJobs},
		"condvar_queue":      {condvarQueue, func(n int) int { return 4 * sumRange(splitCount(n, 4)) }},
		"pubsub":             {pubsub, func(n int) int { return 32 * sumRange(n) }},
		"sieve":              {sieve, sumOfPrimes},
		"conn_churn":         {connChurn, func(n int) int { return 8 * splitCount(n, 8) }},
		"thread_bridge":      {threadBridge, func(n int) int { return 8 * sumOfJobs(splitCount(n, 8)) }},
		"gossip":             {gossip, countMessages},
		"accounts":           {accounts, countMessages},
		"sessions":           {sessions, countMessages},
		"watchdogs":          {watchdogs, countMessages},
		"report_tree":        {reportTree, sumRange},
		"aggregation":        {aggregation, countAggregatedNodes},
		"relay":              {relay, countRelayedMessages},
		"heartbeats":         {heartbeats, func(n int) int { return 64 * sumRange(splitCount(n, 64)) }},
		"bisection":          {bisection, sumRange},
		"scatter_gather":     {scatterGather, func(n int) int { return 64 * splitCount(n, 64) }},
		"philosophers":       {philosophers, countForkUses},
		"single_flight":      {singleFlight, sumLookups},
		"connection_pool":    {connectionPool, computePoolChecksum},
		"barrier_phases":     {barrierPhases, computePhaseChecksum},
		"grid":               {grid, computeGridChecksum},
		"all_to_all":         {allToAll, sumVotes},
		"document_store":     {documentStore, sumReadDocuments},
		"cancellation_storm": {cancellationStorm, countCancellations},
		"shared_context":     {sharedContext, countSharedContextValues},
	} {
		timeRuns := func(runs, input int) float64 {
			expected := p.expected(input)
			start := time.Now()
			for range runs {
				check(p.run(input), expected)
			}
			return elapsedNsPer(start, runs)
		}
		workloads[name] = workload{func(n int) float64 { return timeRuns(1, n) / 1e6 }, "ms"}
		workloads[name+"_small"] = workload{func(n int) float64 { return timeRuns(n, smallInput) / 1e3 }, "us/run"}
	}
}

// splitOperations returns a task count from 2 to maxTaskCount, and each task's share of n operations.
func splitOperations(n, maxTaskCount int) (taskCount, operationCount int) {
	taskCount = min(max(n/4, 2), maxTaskCount)
	return taskCount, splitCount(n, taskCount)
}

// createMailboxes also returns a function that closes the mailboxes.
func createMailboxes[T any](count, capacity int) ([]chan T, func()) {
	mailboxes := make([]chan T, count)
	for i := range mailboxes {
		mailboxes[i] = make(chan T, capacity)
	}
	return mailboxes, func() {
		for _, mailbox := range mailboxes {
			close(mailbox)
		}
	}
}

func sumOf(n int, f func(v int) int) (sum int) {
	for v := range n {
		sum += f(v)
	}
	return sum
}

func runJob(v int) int         { return computeDigest(v, 200) }
func sumOfJobs(n int) int      { return sumOf(n, runJob) }
func sumEightRanges(n int) int { return 8 * sumRange(splitCount(n, 8)) }
