// The /items route of the service example on the standard library, with a minimal
// Redis client in a pool of the same size. It reads the same environment variables.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/bits"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	redisPoolSize      = 32
	maxIdleConnections = 16384
)

type redisConnection struct {
	net.Conn
	input *bufio.Reader
}

type service struct {
	redis          chan redisConnection
	backendURL     string
	client         http.Client
	requestTimeout time.Duration
	// By the binary logarithm of the milliseconds.
	durations [64]atomic.Uint64
}

func main() {
	s := &service{
		redis:          make(chan redisConnection, redisPoolSize),
		backendURL:     os.Getenv("BACKEND_URL"),
		client:         http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxIdleConnections}},
		requestTimeout: exitOnError(time.ParseDuration(os.Getenv("REQUEST_TIMEOUT_MS") + "ms")),
	}
	for range redisPoolSize {
		c := exitOnError(net.Dial("unix", strings.TrimPrefix(os.Getenv("REDIS_URL"), "redis+unix://")))
		s.redis <- redisConnection{c, bufio.NewReader(c)}
	}
	listener := exitOnError(net.Listen("tcp", os.Getenv("ADDRESS")))
	fmt.Println("listening on", listener.Addr())
	http.HandleFunc("GET /items/{id}", s.getItem)
	server := http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 120 * time.Second}
	log.Fatal(server.Serve(listener))
}

func exitOnError[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func (s *service) getItem(w http.ResponseWriter, r *http.Request) {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 64)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	start := time.Now()
	ctx, cancel := context.WithTimeout(r.Context(), s.requestTimeout)
	defer cancel()
	if description, err := s.describeItem(ctx, id); err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	} else {
		io.WriteString(w, description)
	}
	slog.Debug("answered", "id", id)
	s.durations[bits.Len64(uint64(time.Since(start).Milliseconds()))].Add(1)
}

func (s *service) describeItem(ctx context.Context, id uint64) (string, error) {
	viewCount, err := s.countView(ctx, id)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, "GET", fmt.Sprintf("%s/items/%d", s.backendURL, id), nil)
	if err != nil {
		return "", err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	description, err := io.ReadAll(response.Body)
	return fmt.Sprintf("item %d, view %d: %s", id, viewCount, description), err
}

// A failed command fails the benchmark, so its connection is not replaced.
func (s *service) countView(ctx context.Context, id uint64) (int, error) {
	var c redisConnection
	select {
	case c = <-s.redis:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	defer func() { s.redis <- c }()
	deadline, _ := ctx.Deadline()
	c.SetDeadline(deadline)
	key := fmt.Sprintf("views:%d", id)
	if _, err := fmt.Fprintf(c, "*3\r\n$6\r\nINCRBY\r\n$%d\r\n%s\r\n$1\r\n1\r\n", len(key), key); err != nil {
		return 0, err
	}
	line, err := c.input.ReadString('\n')
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.Trim(line, ":\r\n"))
}
