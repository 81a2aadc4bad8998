// The equivalent of service.rs, which describes the protocol.
package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"runtime"
	"time"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Print(err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go handleConnection(conn)
	}
}

func handleConnection(conn net.Conn) {
	defer conn.Close()
	var request [8]byte
	var reply [16]byte
	for {
		if _, err := io.ReadFull(conn, request[:]); err != nil {
			return
		}
		binary.LittleEndian.PutUint64(reply[:8], runRounds(binary.LittleEndian.Uint64(request[:])))
		binary.LittleEndian.PutUint64(reply[8:], uint64(runtime.GOMAXPROCS(0)))
		if _, err := conn.Write(reply[:]); err != nil {
			return
		}
	}
}

func runRounds(rounds uint64) uint64 {
	state := uint64(1)
	for range rounds {
		state ^= state << 13
		state ^= state >> 7
		state ^= state << 17
	}
	return state
}
