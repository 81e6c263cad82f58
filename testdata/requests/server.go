//go:build ignore

// Server streams five events, 40 ms apart, to each request of HTTP/1 or HTTP/2 on a loopback port, which it prints.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"time"
)

func stream(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for range 5 {
		time.Sleep(40 * time.Millisecond)
		fmt.Fprint(w, "data: x\n\n")
		w.(http.Flusher).Flush()
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Handler: http.HandlerFunc(stream), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	fmt.Printf("ready\n%d\n", listener.Addr().(*net.TCPAddr).Port)
	log.Fatal(server.Serve(listener))
}
