// How late goroutines run, and how much CPU waiting and spinning take.

package main

import (
	"log"
	"runtime"
	"sync"
	"syscall"
	"time"
)

func measureSleepDelay(d time.Duration) time.Duration {
	start := time.Now()
	time.Sleep(d)
	return time.Since(start) - d
}

func sleep(n int) float64 {
	late := make([]time.Duration, n*10)
	check(spawnTasks(n, func(i int) int {
		for j := range 10 {
			late[i*10+j] = measureSleepDelay(time.Duration(i%10+1) * time.Millisecond)
		}
		return 1
	})(), n)
	return p99us(late)
}

func shortSleep(n int) float64 {
	late := make([]time.Duration, n)
	for i := range late {
		late[i] = measureSleepDelay(50 * time.Microsecond)
	}
	return medianUs(late)
}

func spin()  { computeDigest(1, 100_000) }
func block() { kernelSleep(20 * time.Millisecond) }

func kernelSleep(d time.Duration) {
	left := syscall.NsecToTimespec(int64(d))
	for syscall.Nanosleep(&left, &left) == syscall.EINTR {
	}
}

func deadlineAfterMs(n int) time.Time { return time.Now().Add(time.Duration(n) * time.Millisecond) }

func repeatUntil(end time.Time, backgroundLoad func()) int {
	for time.Until(end) > 0 {
		backgroundLoad()
	}
	return 1
}

func sampleUnderLoad(n, perProc int, backgroundLoad func(), sample func() time.Duration) []time.Duration {
	tasks := perProc * runtime.GOMAXPROCS(0)
	end := deadlineAfterMs(n)
	join := spawnTasks(tasks, func(int) int { return repeatUntil(end, backgroundLoad) })
	samples := make([]time.Duration, 0, n)
	for len(samples) == 0 || time.Until(end) > 0 {
		samples = append(samples, sample())
	}
	check(join(), tasks)
	return samples
}

func sleepUnderLoad(n, perProc int, backgroundLoad func()) float64 {
	return p99us(sampleUnderLoad(n, perProc, backgroundLoad, func() time.Duration { return measureSleepDelay(time.Millisecond) }))
}

func getCPUTimeNs() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}

func measureCoresUsed(n, tasks int, task func(i int, end time.Time) int) float64 {
	start, end, cpuBefore := time.Now(), deadlineAfterMs(n), getCPUTimeNs()
	check(spawnTasks(tasks, func(i int) int { return task(i, end) })(), tasks)
	return (getCPUTimeNs() - cpuBefore) / float64(time.Since(start))
}

func spinners(n int) float64 {
	return measureCoresUsed(n, 8, func(_ int, end time.Time) int { return repeatUntil(end, spin) })
}

func sleepersCPU(n int) float64 {
	return 100 * measureCoresUsed(n, 50, func(i int, end time.Time) int {
		time.Sleep(time.Duration(i) * 200 * time.Microsecond)
		return repeatUntil(end, func() { time.Sleep(10 * time.Millisecond) })
	})
}

func loopOverCalls(n int) (elapsedNs, cpuNs float64) {
	const callerCount = 64
	start, cpuBefore, countPerCaller := time.Now(), getCPUTimeNs(), splitCount(n, callerCount)
	callCount := spawnTasks(callerCount, func(int) int {
		for range countPerCaller {
			kernelSleep(300 * time.Microsecond)
		}
		return countPerCaller
	})()
	return elapsedNsPer(start, callCount), (getCPUTimeNs() - cpuBefore) / float64(callCount)
}

func tickers(n int) float64 {
	earliestEnd, cpuBefore := deadlineAfterMs(n), getCPUTimeNs()
	check(spawnTasks(1000, func(int) (ticks int) {
		ticker := time.NewTicker(time.Millisecond)
		defer ticker.Stop()
		for ; ticks < n; ticks++ {
			<-ticker.C
		}
		return ticks
	})(), 1000*n)
	if time.Until(earliestEnd) > 0 {
		log.Fatal("ticks came early")
	}
	return (getCPUTimeNs() - cpuBefore) / float64(1000*n)
}

func behindBlocking(n int) float64 {
	delays := make([]time.Duration, n)
	for i := range delays {
		var wg sync.WaitGroup
		start := time.Now()
		wg.Go(func() { delays[i] = time.Since(start) })
		kernelSleep(5 * time.Millisecond)
		wg.Wait()
	}
	return medianUs(delays)
}

func behindWaker(n int) float64 {
	c := make(chan time.Time)
	var delays []time.Duration
	var wg sync.WaitGroup
	wg.Go(func() {
		for sent := range c {
			delays = append(delays, time.Since(sent))
		}
	})
	for range n {
		time.Sleep(time.Millisecond)
		c <- time.Now()
		repeatUntil(deadlineAfterMs(1), func() {})
	}
	close(c)
	wg.Wait()
	check(len(delays), n)
	return medianUs(delays)
}
