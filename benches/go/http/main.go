// The http_server example on net/http, with the same timeouts for a head and for an
// idle connection. Usage: go_http ADDRESS
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: go_http ADDRESS")
	}
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", listener.Addr())
	greet := func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "Hello, world!\n") }
	server := http.Server{Handler: http.HandlerFunc(greet), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 120 * time.Second}
	log.Fatal(server.Serve(listener))
}
