// Command persist measures what keeping maps adds to a hit, and how long they take to save and to recover. It prints
// the tables of docs/performance.md. Run it from the repository's root: go run ./internal/bench/persist
package main
