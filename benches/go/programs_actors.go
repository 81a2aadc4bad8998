// Programs of many tasks that each own a mailbox.

package main

import (
	"bytes"
	"log"
	"time"
)

const (
	messageCount     = 16
	relaySize        = 500
	storeClientCount = 200
)

func countMessages(n int) int        { return messageCount * splitCount(n, messageCount) }
func countRelayedMessages(n int) int { return min(n, relaySize) * splitCount(n, min(n, relaySize)) }

// countActors returns the number of actors for n messages.
func countActors(n int) int { return max(n/200, 4) }

func gossip(n int) int {
	type message struct{ seed, hopCount int }
	mailboxes, closeAll := createMailboxes[message](countActors(n), messageCount)
	finished := make(chan struct{}, messageCount)
	actors := spawnTasks(len(mailboxes), func(i int) (count int) {
		for m := range mailboxes[i] {
			seed := computeDigest(m.seed+m.hopCount, 1)
			if m.hopCount == 1 {
				finished <- struct{}{}
			} else {
				mailboxes[seed%len(mailboxes)] <- message{seed, m.hopCount - 1}
			}
			count++
		}
		return count
	})
	for seed := range messageCount {
		mailboxes[0] <- message{seed, splitCount(n, messageCount)}
	}
	for range messageCount {
		<-finished
	}
	closeAll()
	return actors()
}

func accounts(n int) int {
	return runClients(n, func(mailbox chan chan int) (balance int) {
		for reply := range mailbox {
			balance++
			reply <- balance
		}
		return balance
	})
}

func sessions(n int) int {
	return runClients(n, func(mailbox chan chan int) int {
		return serveUntilIdle(mailbox, func() <-chan time.Time { return time.After(longTimeout) })
	})
}

func watchdogs(n int) int {
	return runClients(n, func(mailbox chan chan int) int {
		timer := time.NewTimer(longTimeout)
		return serveUntilIdle(mailbox, func() <-chan time.Time {
			timer.Reset(longTimeout)
			return timer.C
		})
	})
}

func serveUntilIdle(mailbox chan chan int, startTimeout func() <-chan time.Time) (requestCount int) {
	for ; ; requestCount++ {
		select {
		case reply, isOpen := <-mailbox:
			if !isOpen {
				return requestCount
			}
			reply <- requestCount
		case <-startTimeout():
			log.Fatal("timed out")
		}
	}
}

func runClients(n int, actor func(mailbox chan chan int) int) int {
	mailboxes, closeAll := createMailboxes[chan int](countActors(n), messageCount)
	actors := spawnTasks(len(mailboxes), func(i int) int { return actor(mailboxes[i]) })
	spawnTasks(messageCount, func(client int) int {
		reply := make(chan int, 1)
		for request := range splitCount(n, messageCount) {
			mailboxes[computeDigest(client*n+request, 1)%len(mailboxes)] <- reply
			<-reply
		}
		return 0
	})()
	closeAll()
	return actors()
}

func relay(n int) int {
	actorCount := min(n, relaySize)
	mailboxes, _ := createMailboxes[int](actorCount, messageCount)
	return spawnTasks(actorCount, func(i int) (sum int) {
		mailbox, next := mailboxes[i], mailboxes[(i+1)%actorCount]
		for range splitCount(n, actorCount) {
			next <- 1
			sum += <-mailbox
		}
		return sum
	})()
}

// A select has no timeout of its own, so each monitor resets one timer, which is cheaper than time.After.
func heartbeats(n int) int {
	stopped := make(chan struct{})
	beats := make([]chan int, 64)
	for i := range beats {
		beats[i] = make(chan int)
	}
	monitors := spawnTasks(64, func(i int) (sum int) {
		for timer := time.NewTimer(longTimeout); ; timer.Reset(longTimeout) {
			select {
			case v := <-beats[i]:
				sum += v
			case <-stopped:
				return sum
			case <-timer.C:
				log.Fatal("timed out")
			}
		}
	})
	spawnTasks(64, func(i int) int {
		for v := range splitCount(n, 64) {
			beats[i] <- v
		}
		return 0
	})()
	close(stopped)
	return monitors()
}

func computeDocumentLength(digest int) int { return 32 + digest%224 }

func documentStore(n int) int {
	const (
		put = iota
		get
		remove
	)
	type message struct {
		kind, key int
		body      []byte
		reply     chan []byte
	}
	clientCount, documentCount := splitOperations(n, storeClientCount)
	mailboxes, closeAll := createMailboxes[message]((clientCount+3)/4, messageCount)
	actors := spawnTasks(len(mailboxes), func(index int) int {
		documents := make([][]byte, clientCount)
		for m := range mailboxes[index] {
			switch m.kind {
			case put:
				documents[m.key] = m.body
			case get:
				m.reply <- bytes.Clone(documents[m.key])
			case remove:
				documents[m.key] = nil
			}
		}
		return 0
	})
	checksum := spawnTasks(clientCount, func(key int) (sum int) {
		reply := make(chan []byte, 1)
		for index := range documentCount {
			digest := computeDigest(key*documentCount+index, 1)
			mailbox := mailboxes[digest%len(mailboxes)]
			body := make([]byte, computeDocumentLength(digest))
			body[0] = byte(index)
			mailbox <- message{kind: put, key: key, body: body}
			if index%4 == 0 {
				mailbox <- message{kind: get, key: key, reply: reply}
				body := <-reply
				sum += len(body) + int(body[0])
				mailbox <- message{kind: remove, key: key}
			}
		}
		return sum
	})()
	closeAll()
	actors()
	return checksum
}

func sumReadDocuments(n int) int {
	clientCount, documentCount := splitOperations(n, storeClientCount)
	return sumOf(clientCount, func(key int) (sum int) {
		for index := 0; index < documentCount; index += 4 {
			sum += computeDocumentLength(computeDigest(key*documentCount+index, 1)) + index%256
		}
		return sum
	})
}
