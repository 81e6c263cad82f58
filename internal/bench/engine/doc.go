// Command engine measures the engine's hooks against bpftrace's, in one run, and prints the tables of
// docs/performance.md. Run it as root from the repository's root: go run ./internal/bench/engine
package main
