// Round trips on loopback TCP.

package main

import (
	"context"
	"io"
	"net"
	"net/netip"
	"runtime"
	"time"
)

func echoServer(c net.Conn) {
	defer c.Close()
	var buf [256]byte
	for {
		n, err := c.Read(buf[:])
		if err != nil {
			return
		}
		must(c.Write(buf[:n]))
	}
}

func echoClient(c net.Conn, trips int) (correctCount int) {
	var request [64]byte
	var reply [256]byte
	for i := range trips {
		request[0], request[63] = byte(i), byte(i)
		must(c.Write(request[:]))
		n := must(io.ReadAtLeast(c, reply[:], 64))
		if string(reply[:n]) == string(request[:]) {
			correctCount++
		}
	}
	return correctCount
}

// listen turns off the keep-alive probes that Rust's sockets do not set up either.
func listen() net.Listener {
	config := net.ListenConfig{KeepAlive: -1}
	return must(config.Listen(context.Background(), "tcp", "127.0.0.1:0"))
}

// dial leaves TCP_NODELAY on, which is Go's default.
func dial(listener net.Listener) *net.TCPConn {
	dialer := net.Dialer{KeepAlive: -1}
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	return must(dialer.DialTCP(context.Background(), "tcp", netip.AddrPort{}, address))
}

func connectToEcho(listener net.Listener) net.Conn { return connectToServer(listener, echoServer) }

func connectToServer(listener net.Listener, serve func(net.Conn)) net.Conn {
	client := dial(listener)
	go serve(must(listener.Accept()))
	return client
}

func echo(n int) float64 {
	each := splitCount(n, 100)
	listener := listen()
	defer listener.Close()
	var clients [100]net.Conn
	for i := range clients {
		clients[i] = connectToEcho(listener)
		defer clients[i].Close()
	}
	start := time.Now()
	check(spawnTasks(100, func(i int) int { return echoClient(clients[i], each) })(), each*100)
	return elapsedNsPer(start, each*100)
}

func echoYielding(n int) float64 {
	listener := listen()
	defer listener.Close()
	client := connectToEcho(listener)
	defer client.Close()
	return p99us(sampleUnderLoad(n, 4, runtime.Gosched, func() time.Duration { return timeRoundTrip(client) }))
}

func fanOut(n int) float64 {
	const connectionCount = 400
	serve := func(c net.Conn) {
		defer c.Close()
		var request [256]byte
		for {
			length, err := c.Read(request[:])
			if err != nil {
				return
			}
			spawnTasks(4, func(int) int { return repeatUntil(time.Now().Add(10*time.Microsecond), func() {}) })()
			must(c.Write(request[:length]))
		}
	}
	listener, tripCount := listen(), splitCount(n, connectionCount)
	defer listener.Close()
	var clients [connectionCount]net.Conn
	for i := range clients {
		clients[i] = connectToServer(listener, serve)
		defer clients[i].Close()
	}
	latencies := make([]time.Duration, connectionCount*tripCount)
	spawnTasks(connectionCount, func(i int) int {
		for trip := range tripCount {
			latencies[i*tripCount+trip] = timeRoundTrip(clients[i])
		}
		return 0
	})()
	return p99us(latencies)
}

func timeRoundTrip(client net.Conn) time.Duration {
	start := time.Now()
	check(echoClient(client, 1), 1)
	return time.Since(start)
}
