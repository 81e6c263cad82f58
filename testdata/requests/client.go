//go:build ignore

// Client calls a model from many goroutines, streamed and not in turn: client URL COUNT [h2]. KEY is its credential.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
)

func main() {
	count, _ := strconv.Atoi(os.Args[2])
	key := os.Getenv("KEY")
	protocols := new(http.Protocols)
	protocols.SetHTTP1(len(os.Args) == 3)
	protocols.SetHTTP2(len(os.Args) > 3)
	client := http.Client{Transport: &http.Transport{Protocols: protocols, MaxConnsPerHost: 4}}
	url := strings.Replace(os.Args[1], "://", "://me:"+key+"@", 1)
	var calls sync.WaitGroup
	for i := range count {
		calls.Go(func() {
			path := []string{"/v1/messages", "/v1/stream"}[i%2]
			response, err := client.Post(url+path+"?key="+key, "application/json", strings.NewReader(`{"api_key":"`+key+`","prompt":"ahoy there"}`))
			if err == nil {
				_, err = io.Copy(io.Discard, response.Body)
			}
			if err != nil {
				log.Fatal(err)
			}
		})
	}
	calls.Wait()
}
